"""What grading says about one photo."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT, GRADE_LABELS, Eye
from retigrade.grading.decide import Floats
from retigrade.photos.prepare import Prepared

Status = Literal["graded", "ungradable", "unreadable"]
Action = Literal["refer", "retake", "routine"]
Cell = str | int | float | bool | None

PROBABILITY_COLUMNS = tuple(f"p{grade}" for grade in range(GRADE_COUNT))
COLUMNS = (
    *("file", "patient", "eye", "status", "action", "grade", "label"),
    *PROBABILITY_COLUMNS,
    *("p_refer", "refer", "quality", "reason", "model"),
)
ACTIONS_BY_URGENCY: tuple[Action, ...] = ("refer", "retake", "routine")


@dataclass(frozen=True, slots=True)
class Result:
    """Only a graded photo has a grade, probabilities and `refer`; the others have a `reason`."""

    file: str | None
    status: Status
    model: str
    patient: str | None = None
    eye: Eye | None = None
    grade: int | None = None
    probabilities: tuple[float, ...] | None = None
    refer: bool | None = None
    quality: float | None = None
    reason: str | None = None
    #: For an ensemble: each member's own probabilities.
    members: dict[str, tuple[float, ...]] = field(default_factory=dict, repr=False, compare=False)
    #: With `explain`: the photo as the network saw it.
    prepared: Prepared | None = field(default=None, repr=False, compare=False)
    #: With `explain`: evidence of retinopathy, on a coarse grid that spans `prepared`.
    heat_map: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)
    #: With `explain`, for an ensemble: each member's Grad-CAM of each grade, before its ReLU.
    class_maps: dict[str, Floats] = field(default_factory=dict, repr=False, compare=False)

    def without_pictures(self) -> Self:
        return replace(self, prepared=None, heat_map=None, class_maps={})

    @property
    def action(self) -> Action:
        if self.status != "graded":
            return "retake"
        return "refer" if self.refer else "routine"

    @property
    def label(self) -> str | None:
        return None if self.grade is None else GRADE_LABELS[self.grade]

    @property
    def p_refer(self) -> float | None:
        return sum(self.probabilities[FIRST_REFERABLE_GRADE:]) if self.probabilities else None

    @property
    def urgency(self) -> tuple[int, int, float]:
        """Sorts the most urgent first."""
        return ACTIONS_BY_URGENCY.index(self.action), -(self.grade or 0), -(self.p_refer or 0)

    def as_row(self) -> dict[str, Cell]:
        """The fields of a results file."""
        chances = dict(zip(PROBABILITY_COLUMNS, self.probabilities or [None] * GRADE_COUNT, strict=True))
        cells = {name: chances[name] if name in chances else getattr(self, name) for name in COLUMNS}
        return {name: round(cell, 4) if isinstance(cell, float) else cell for name, cell in cells.items()}
