"""Photos -> a decision for each patient and visit, or for each eye."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.patients import PERSONAL_TRAITS, place_in_visits
from retigrade.grades import EYES
from retigrade.screening.decision import Decision, Unit, decide
from retigrade.screening.result import EyeState, Result, deciding

# Seven-field photography of both eyes in stereo takes 28.
_MOST_PHOTOS = 40


@dataclass(frozen=True, slots=True)
class Visit:
    """One patient on one day, or one photo that could not be placed. Photos are most urgent first."""

    #: The same whatever the photos' order. None for a photo that could not be placed.
    key: str | None
    patient: str | None
    #: The date, or the user's own name for the visit.
    name: str | None
    photos: tuple[Result, ...]
    #: Photos filed elsewhere, or nowhere, that may be this patient's and keep them from being cleared.
    strays: tuple[Result, ...]
    left: EyeState
    right: EyeState
    decision: Decision = field(repr=False)

    @property
    def urgency(self) -> tuple[int, int, float]:
        """Sorts the most urgent first."""
        return self.decision.rank, *self.photos[0].urgency[1:]

    def as_result(self) -> Result:
        """The most urgent photo's row, with the decision on them all and each eye's own state."""
        row = _joined(self.photos, self.decision, self.patient, self.name)
        return replace(row, left=self.left, right=self.right)


def group_visits(results: Iterable[Result]) -> list[Visit]:
    """A visit for each patient and day, and one for each photo that gives no patient, in order of first appearance."""
    photos = list(results)
    visits = {
        group.members[0]: _visit(group.key, [photos[at] for at in group.members], [photos[at] for at in group.strays])
        for group in place_in_visits([photo.acquisition for photo in photos])
    }
    visits |= {at: _visit(None, [photo], []) for at, photo in enumerate(photos) if photo.patient is None}
    return [visits[at] for at in sorted(visits)]


def visit_rows(visits: Iterable[Visit], by: Literal["eye", "patient"]) -> list[Result]:
    """One row for each visit, or for each eye in it."""
    return [visit.as_result() for visit in visits] if by == "patient" else [r for v in visits for r in _eye_rows(v)]


def _eye_rows(visit: Visit) -> Iterator[Result]:
    unsided = [photo for photo in visit.photos if photo.eye is None]
    for eye, state in zip(EYES, (visit.left, visit.right), strict=True):
        if state.photos:
            strays = [stray for stray in (*visit.strays, *unsided) if stray.eye in (eye, None) and _matters(stray)]
            yield _joined(state.photos, _decide(state.photos, "eye", strays), visit.patient, visit.name)
    for photo in unsided:
        yield _joined([photo], _decide([photo], "eye", []), visit.patient, visit.name)


def _visit(key: str | None, photos: list[Result], strays: list[Result]) -> Visit:
    photos, strays = sorted(photos, key=_order), sorted(filter(_matters, strays), key=_order)
    left, right = (_eye_state([photo for photo in photos if photo.eye == eye]) for eye in EYES)
    return Visit(
        key=key,
        patient=max((photo.patient for photo in photos if photo.patient), key=_spelling, default=None),
        name=max((photo.visit for photo in photos if photo.visit), default=None),
        photos=tuple(photos),
        strays=tuple(strays),
        left=left,
        right=right,
        decision=_decide(photos, "patient" if key else "photo", strays),
    )


def _matters(stray: Result) -> bool:
    """A routine photo that has a patient of its own changes nothing, whoever's it is."""
    return stray.patient is None or stray.action != "routine"


def _order(photo: Result) -> tuple[object, ...]:
    return *photo.urgency, _name(photo), photo.acquisition.folder


def _spelling(patient: str) -> tuple[int, str]:
    return len(patient), patient


def _name(photo: Result) -> str:
    return os.path.basename(photo.file or "") or "a photo"


def _decide(photos: Sequence[Result], unit: Unit, strays: Sequence[Result]) -> Decision:
    seen = [(photo, photo.eye) for photo in photos]
    decision = decide(seen, unit, [(stray, _name(stray)) for stray in strays], list(_conflicts(photos, unit)))
    return replace(
        decision, reasons=(*decision.reasons, *dict.fromkeys(_notes([photo.acquisition for photo in photos])))
    )


def _conflicts(photos: Sequence[Result], unit: Unit) -> Iterator[str]:
    """Why these photos may not be one person's two eyes."""
    known = [photo.acquisition for photo in photos]
    if unit != "eye" and known[0].patient is None:
        yield "no patient is known for this photo"
    for what, trait in {"ids": lambda photo: photo.header_key, **PERSONAL_TRAITS}.items():
        if len(set(map(trait, known)) - {None}) > 1:
            yield f"these photos may be of two people, since their recorded {what} differ: check whose they are"
            break
    if len(photos) > _MOST_PHOTOS:
        yield f"{len(photos):,} photos are too many for one visit: check that the id is one patient's"
    seen = {photo.eye_seen for photo in photos if photo.eye_is_plain}
    if len(seen) < len(EYES) <= len({photo.eye for photo in known} - {None}):
        recorded = {photo.eye if photo.origins.get("eye") == "person" else photo.header.eye for photo in known}
        if len(recorded) == 1 and None not in recorded:
            yield f"DICOM says that every photo is of the {recorded.pop()} eye: check which eyes were taken"


def _notes(known: Sequence[Acquisition]) -> Iterator[str]:
    if len(spellings := sorted({photo.patient for photo in known if photo.patient})) > 1:
        yield f"{' and '.join(spellings)} are taken as one patient"
    for photo in known:
        for where, eye in (("DICOM", photo.header.eye), ("its name", photo.named.eye)):
            if eye and eye != photo.eye and photo.origins.get("eye") != "person":
                yield f"a photo is taken as {photo.eye}, but {where} says {eye}"


def _eye_state(photos: Sequence[Result]) -> EyeState:
    if not photos:
        return EyeState()
    decision = decide([(photo, photo.eye) for photo in photos], "eye")
    row = _joined(photos, decision, None, None)
    return EyeState(row.status, decision.action, row.grade, row.oedema, tuple(photos))


def _joined(photos: Sequence[Result], decision: Decision, patient: str | None, visit: str | None) -> Result:
    worst = deciding(photos)
    acquisition = replace(worst.acquisition, patient=patient, visit=visit)
    if worst.action == "routine" and decision.action != "routine":  # its grade would pass for the patient's
        return Result(
            **{name: getattr(worst, name) for name in ("file", "model", "quality")},
            status="incomplete",
            acquisition=acquisition,
            joint_decision=decision,
        )
    oedema = max((photo.oedema for photo in photos if photo.oedema is not None), default=None)
    p_oedema = max((photo.p_oedema for photo in photos if photo.p_oedema is not None), default=None)
    return replace(worst, acquisition=acquisition, joint_decision=decision, oedema=oedema, p_oedema=p_oedema)
