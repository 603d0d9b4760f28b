"""What a model, or a person, finds in one photo."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_LABELS, Action, Eye
from retigrade.grading.probabilities import Floats
from retigrade.photos.prepare import Prepared

#: `incomplete` is for an eye or a patient: no photo is at fault, but they do not settle the case.
Status = Literal["graded", "ungradable", "unreadable", "incomplete"]
View = Literal["macula", "disc", "other"]
Point = tuple[float, float]


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """Only a graded photo has a grade and probabilities. What the model cannot tell is None."""

    status: Status
    #: Why the photo is not graded, and what to do about it.
    fault: str | None = None
    #: A photo that is too poor to grade shows disease all the same.
    plain_disease: bool = False
    #: A refused photo shows no sign of disease, so a good one of the same eye and view can take its place.
    replaceable: bool = False
    #: What a person who saw the photo decided. It overrules all that is found in it.
    chosen_action: Action | None = None
    quality: float | None = None
    grade: int | None = None
    probabilities: tuple[float, ...] | None = None
    referral_threshold: float | None = None
    #: Severe or proliferative disease is suspected.
    urgent: bool | None = None
    p_urgent: float | None = None
    oedema: bool | None = None
    p_oedema: float | None = None
    laser_scars: bool | None = None
    p_other_disease: float | None = None
    eye_seen: Eye | None = None
    #: The picture leaves no doubt about `eye_seen`.
    eye_is_plain: bool = False
    #: A refused photo has one only if it shows through.
    view: View | None = None
    shows_macula: bool | None = None
    #: As shares of the upright photo's width and height.
    disc: Point | None = None
    fovea: Point | None = None
    #: Of the vessels' pattern, in hexadecimal, to tell a copy.
    fingerprint: str | None = None
    #: What the model's thresholds are compared with, by their names.
    strengths: dict[str, float] = field(default_factory=dict, repr=False, compare=False)
    #: For an ensemble: each member's own probabilities.
    members: dict[str, tuple[float, ...]] = field(default_factory=dict, repr=False, compare=False)
    #: With `embed`: the network's pooled features; for an ensemble, its members' end to end.
    embedding: Floats | None = field(default=None, repr=False, compare=False)
    #: With `explain`: the photo as the network saw it.
    prepared: Prepared | None = field(default=None, repr=False, compare=False)
    #: With `explain`: evidence of retinopathy, on a coarse grid that spans `prepared`.
    heat_map: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    #: With `explain`: each kind of lesion's probability, on a grid that spans `prepared`.
    lesions: dict[str, Floats] = field(default_factory=dict, repr=False, compare=False)
    #: With `explain`, for an ensemble: each member's Grad-CAM of each grade, before its ReLU.
    class_maps: dict[str, Floats] = field(default_factory=dict, repr=False, compare=False)

    def without_pictures(self) -> Self:
        """A copy that is small enough to keep."""
        return replace(self, prepared=None, heat_map=None, lesions={}, class_maps={})

    @property
    def label(self) -> str | None:
        """The grade's name."""
        return None if self.grade is None else GRADE_LABELS[self.grade]

    @property
    def p_refer(self) -> float | None:
        """The probability of grade 2 or worse."""
        return sum(self.probabilities[FIRST_REFERABLE_GRADE:]) if self.probabilities else None

    @property
    def reaches_threshold(self) -> bool:
        """Whether `p_refer` alone refers the photo."""
        p_refer, threshold = self.p_refer, self.referral_threshold
        return p_refer is not None and threshold is not None and p_refer >= threshold
