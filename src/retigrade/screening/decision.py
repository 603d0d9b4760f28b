"""The one place where findings become an action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from retigrade.grades import FIRST_REFERABLE_GRADE, FIRST_SEVERE_GRADE, Eye
from retigrade.grading.findings import Findings

Action = Literal["refer", "retake", "routine"]
Unit = Literal["photo", "eye", "patient"]
#: A photo's findings, and the eye that it is said to show.
Seen = tuple[Findings, Eye | None]

ACTIONS_BY_URGENCY: tuple[Action, ...] = ("refer", "retake", "routine")


@dataclass(frozen=True, slots=True)
class Decision:
    action: Action
    urgent: bool
    #: All but a referable grade, which speaks for itself.
    reasons: tuple[str, ...]

    @property
    def rank(self) -> int:
        """Sorts the most urgent first."""
        return -1 if self.urgent else ACTIONS_BY_URGENCY.index(self.action)


def decide(photos: Sequence[Seen], unit: Unit = "photo") -> Decision:
    """Any sign of disease refers. Else whatever leaves the photo, the eye or the patient unassessed needs a retake."""
    found = [findings for findings, _ in photos]
    worst = max(findings.grade or 0 for findings in found)
    urgent = any(findings.urgent for findings in found) or worst >= FIRST_SEVERE_GRADE
    signs = [sign for findings in found for sign in _signs(findings, worst)]
    doubts = [
        f"named {eye}, but it looks like a {findings.eye_seen} eye: check the name, unless the camera inverts pictures"
        for findings, eye in photos
        if eye and findings.eye_is_plain and findings.eye_seen != eye
    ]
    action: Action = "refer"
    if not (signs or urgent or worst >= FIRST_REFERABLE_GRADE):
        signs = [findings.fault or "ungradable" for findings in found if findings.status != "graded"]
        signs = signs or list(_gaps(photos, unit))
        action = "retake" if signs else "routine"
    return Decision(action, urgent, tuple(dict.fromkeys(signs + doubts)))


def _signs(found: Findings, worst_grade: int) -> Iterator[str]:
    if found.plain_disease:
        yield f"signs of retinopathy, in a photo that cannot be graded ({found.fault})"
    if found.urgent and worst_grade < FIRST_SEVERE_GRADE:
        yield "severe or proliferative disease suspected"
    if found.oedema:
        yield "macular oedema suspected"
    if found.laser_scars:
        yield "laser scars suspected: a treated eye can look quiet"
    p_refer, threshold = found.p_refer, found.referral_threshold
    if worst_grade < FIRST_REFERABLE_GRADE and p_refer is not None and threshold is not None and p_refer >= threshold:
        yield (
            f"referred as a precaution: the chance of grade 2 or worse, {p_refer:.0%}, "
            f"reaches the threshold of {threshold:.0%}"
        )


def _gaps(photos: Sequence[Seen], unit: Unit) -> Iterator[str]:
    if unit == "photo":
        return
    eyes = {eye for _, eye in photos}
    if unit == "patient" and (missing := [eye for eye in ("left", "right") if eye not in eyes]):
        if None in eyes:
            yield f"no photo is known to show the {' or '.join(missing)} eye: give each patient and eye with --ids"
        else:
            yield f"no photo of the {missing[0]} eye: take one"
        return
    # A camera that inverts its pictures swaps both eyes, so there are still two.
    seen = {findings.eye_seen if findings.eye_is_plain else None for findings, _ in photos}
    if unit == "patient" and len(seen) == 1 and None not in seen:
        yield f"every photo looks like a {seen.pop()} eye: take one of the other"
    for eye in sorted(eyes - {None} or eyes, key=str):
        if all(findings.shows_macula is False for findings, named in photos if named == eye):
            yield f"no photo of the {f'{eye} ' if eye else ''}eye shows the macula: take one that is centred on it"
