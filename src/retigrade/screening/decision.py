"""The one place where findings become an action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal

from retigrade.grades import EYES, FIRST_REFERABLE_GRADE, FIRST_SEVERE_GRADE, Action, Eye
from retigrade.grading.findings import Findings
from retigrade.photos.fingerprint import are_copies

Unit = Literal["photo", "eye", "patient"]
#: A photo's findings, and the eye that it is said to show.
Seen = tuple[Findings, Eye | None]

ACTIONS_BY_URGENCY: tuple[Action, ...] = ("refer", "retake", "routine")
_MOST_COMPARED = 40


@dataclass(frozen=True, slots=True)
class Decision:
    """What to do, how soon, and why."""

    action: Action
    urgent: bool
    #: All but a referable grade, which speaks for itself.
    reasons: tuple[str, ...]

    @property
    def reason(self) -> str | None:
        """The reasons as one text; None if there are none."""
        return "; ".join(self.reasons) or None

    @property
    def rank(self) -> int:
        """Sorts the most urgent first."""
        return -1 if self.urgent else ACTIONS_BY_URGENCY.index(self.action)


def decide(
    photos: Sequence[Seen],
    unit: Unit = "photo",
    strays: Sequence[tuple[Findings, str]] = (),
    conflicts: Sequence[str] = (),
) -> Decision:
    """Any sign of disease refers. Else whatever leaves the photo, the eye or the patient unassessed needs a retake.

    `strays` are other photos that may be this patient's, with their names, and `conflicts` are reasons to doubt
    whose `photos` are. With either, the answer is never `routine`.
    """
    found = [findings for findings, _ in photos if findings.chosen_action in (None, "refer")]
    worst = max((findings.grade or 0 for findings in found), default=0)
    urgent = any(findings.urgent for findings in found) or worst >= FIRST_SEVERE_GRADE
    signs = [sign for findings in found for sign in _signs(findings, worst)]
    doubts = list(conflicts)
    for findings, name in strays:
        alone = decide([(findings, None)])
        urgent |= alone.urgent
        if alone.action == "refer":
            signs.append(f"{name} is referable, and may be this patient's: check whose it is")
        else:
            doubts.append(f"{name} may be this patient's: check whose it is")
    action: Action = "refer"
    if not (signs or urgent or worst >= FIRST_REFERABLE_GRADE):
        signs = [*_faults(photos, unit), *_gaps(photos, unit)]
        action = "retake" if signs or doubts else "routine"
    doubts += [
        f"named {eye}, but it looks like a {findings.eye_seen} eye: check the name, unless the camera inverts pictures"
        for findings, eye in photos
        if eye and findings.eye_is_plain and findings.eye_seen != eye
    ]
    return Decision(action, urgent, tuple(dict.fromkeys(signs + doubts)))


def unsettled[Found: Findings](photos: Sequence[tuple[Found, Eye | None]]) -> list[tuple[Found, Eye | None]]:
    """All but the poor photos that a good one of the same eye and view has replaced.

    One too poor to show its view is replaced by a photo of the macula.
    """
    good = [(findings, eye) for findings, eye in photos if eye and not _needs_retake(findings)]
    views = {(eye, findings.view) for findings, eye in good}
    views |= {(eye, None) for findings, eye in good if findings.shows_macula is not False}
    return [(findings, eye) for findings, eye in photos if not (findings.replaceable and (eye, findings.view) in views)]


def _needs_retake(found: Findings) -> bool:
    return found.chosen_action == "retake" if found.chosen_action else found.status != "graded"


def _faults(photos: Sequence[Seen], unit: Unit) -> Iterator[str]:
    for findings, eye in unsettled(photos):
        if _needs_retake(findings):
            fault = findings.fault or ("a grader asks for a retake" if findings.chosen_action else "ungradable")
            yield f"{eye} eye: {fault}" if eye and unit == "patient" else fault


def _signs(found: Findings, worst_grade: int) -> Iterator[str]:
    if found.chosen_action and worst_grade < FIRST_REFERABLE_GRADE:
        yield "referred by a grader"
    if found.plain_disease:
        yield f"signs of retinopathy, in a photo that cannot be graded ({found.fault})"
    if found.urgent and worst_grade < FIRST_SEVERE_GRADE:
        yield "severe or proliferative disease suspected"
    if found.oedema:
        yield "macular oedema suspected"
    if found.laser_scars:
        yield "laser scars suspected: a treated eye can look quiet"
    if worst_grade < FIRST_REFERABLE_GRADE and found.reaches_threshold:
        yield (
            f"referred as a precaution: the chance of grade 2 or worse, {found.p_refer:.0%}, "
            f"reaches the threshold of {found.referral_threshold:.0%}"
        )


def _gaps(photos: Sequence[Seen], unit: Unit) -> Iterator[str]:
    if unit == "photo":
        return
    good = [(findings, eye) for findings, eye in photos if not _needs_retake(findings)]
    if unit == "patient":
        yield from _missing_eyes(photos, good)
    for eye in sorted({eye for _, eye in good} - {None} or {eye for _, eye in good}, key=str):
        if all(findings.shows_macula is False and not findings.chosen_action for findings, of in good if of == eye):
            yield f"no photo of the {f'{eye} ' if eye else ''}eye shows the macula: take one that is centred on it"


def _missing_eyes(photos: Sequence[Seen], good: Sequence[Seen]) -> Iterator[str]:
    eyes = {eye for _, eye in photos}
    if missing := [eye for eye in EYES if eye not in eyes]:
        if None in eyes:
            yield f"no photo is known to show the {' or '.join(missing)} eye"
        else:
            yield f"no photo of the {missing[0]} eye: take one"
        return
    left, right = ([findings for findings, of in good if of == eye][:_MOST_COMPARED] for eye in EYES)
    if any(are_copies(one.fingerprint, other.fingerprint) for one, other in product(left, right)):
        yield "the same photo is given for the left and the right eye: take one of the other eye"
    # A camera that inverts its pictures swaps both eyes, so there are still two.
    seen = {findings.eye_seen if findings.eye_is_plain else None for findings in (*left, *right)}
    if left and right and len(seen) == 1 and None not in seen:
        yield f"every photo looks like a {seen.pop()} eye: take one of the other"
