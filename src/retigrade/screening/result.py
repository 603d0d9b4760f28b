"""What grading says about one photo, eye or patient."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from retigrade.datasets.acquisition import Acquisition
from retigrade.grades import EYES, GRADE_COUNT, Action, Eye
from retigrade.grading.findings import Findings, Status
from retigrade.screening.decision import Decision, decide, unsettled

Cell = str | int | float | bool | None

PROBABILITY_COLUMNS = tuple(f"p{grade}" for grade in range(GRADE_COUNT))
#: Every release's results begin with these.
FIRST_COLUMNS = (
    *("file", "patient", "eye", "status", "action", "grade", "label"),
    *PROBABILITY_COLUMNS,
    *("p_refer", "refer", "quality", "reason", "model"),
)
COLUMNS = (*FIRST_COLUMNS, "urgent", "p_urgent", "oedema", "p_oedema", "p_other_disease", "eye_seen", "view", "visit")
_EYE_PARTS = ("status", "action", "grade", "oedema")
PATIENT_COLUMNS = (*COLUMNS, *(f"{eye}_{part}" for eye in EYES for part in _EYE_PARTS))


@dataclass(frozen=True, slots=True)
class EyeState:
    """One eye at one visit, by its own photos, which are most urgent first."""

    status: Status | Literal["missing"] = "missing"
    action: Action = "retake"
    grade: int | None = None
    oedema: bool | None = None
    photos: tuple[Result, ...] = field(default=(), repr=False)

    @property
    def shown(self) -> Result | None:
        """The photo that decides: the most urgent one that no retake has replaced."""
        return deciding(self.photos) if self.photos else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Findings):
    """A photo's findings, whose they are, and what to do."""

    file: str | None
    model: str
    acquisition: Acquisition = field(default_factory=Acquisition, repr=False)
    #: Where this photo stands for an eye or a patient: the decision on all their photos.
    joint_decision: Decision | None = field(default=None, repr=False)
    #: Where it stands for a patient: each eye's own state.
    left: EyeState | None = field(default=None, repr=False)
    right: EyeState | None = field(default=None, repr=False)

    @property
    def patient(self) -> str | None:
        """As the table, the header or the name writes it; None if none does."""
        return self.acquisition.patient

    @property
    def eye(self) -> Eye | None:
        """The eye that it is said to show; `eye_seen` is what the picture shows."""
        return self.acquisition.eye

    @property
    def visit(self) -> str | None:
        """The date, or the user's own name for the visit."""
        return self.acquisition.visit

    @property
    def decision(self) -> Decision:
        """The action, its urgency and its reasons."""
        return self.joint_decision or decide([(self, self.eye)])

    @property
    def action(self) -> Action:
        """`refer`, `routine` or `retake`."""
        return self.decision.action

    @property
    def refer(self) -> bool | None:
        """None for a retake."""
        return {"refer": True, "routine": False}.get(self.action)

    @property
    def reason(self) -> str | None:
        """The decision's reasons as one text; None if there are none."""
        return self.decision.reason

    @property
    def urgency(self) -> tuple[int, int, float]:
        """Sorts the most urgent first."""
        return self.decision.rank, -(self.grade or 0), -(self.p_refer or 0)

    def as_row(self) -> dict[str, Cell]:
        """The fields of a results file."""
        probabilities = dict(zip(PROBABILITY_COLUMNS, self.probabilities or [None] * GRADE_COUNT, strict=True))
        cells = {name: probabilities[name] if name in probabilities else getattr(self, name) for name in COLUMNS}
        if self.left and self.right:
            cells |= eye_cells(self.left, self.right)
        return {name: round(cell, 4) if isinstance(cell, float) else cell for name, cell in cells.items()}


def eye_cells(left: EyeState, right: EyeState) -> dict[str, Cell]:
    """Each eye's own columns in a visit's row."""
    states = zip(EYES, (left, right), strict=True)
    return {f"{eye}_{part}": getattr(state, part) for eye, state in states for part in _EYE_PARTS}


def deciding(photos: Sequence[Result]) -> Result:
    """The first of `photos` that no retake has replaced."""
    return unsettled([(photo, photo.eye) for photo in photos])[0][0]
