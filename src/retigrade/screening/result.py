"""What grading says about one photo, eye or patient."""

from dataclasses import dataclass, field

from retigrade.grades import GRADE_COUNT, Eye
from retigrade.grading.findings import Findings
from retigrade.screening.decision import Action, Decision, decide

Cell = str | int | float | bool | None

PROBABILITY_COLUMNS = tuple(f"p{grade}" for grade in range(GRADE_COUNT))
#: Every release's results begin with these.
FIRST_COLUMNS = (
    *("file", "patient", "eye", "status", "action", "grade", "label"),
    *PROBABILITY_COLUMNS,
    *("p_refer", "refer", "quality", "reason", "model"),
)
COLUMNS = (*FIRST_COLUMNS, "urgent", "p_urgent", "oedema", "p_oedema", "p_other_disease", "eye_seen", "view")


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(Findings):
    """A photo's findings, whose they are, and what to do."""

    file: str | None
    model: str
    patient: str | None = None
    eye: Eye | None = None
    #: Where this photo stands for an eye or a patient: the decision on all their photos.
    joint_decision: Decision | None = field(default=None, repr=False)

    @property
    def decision(self) -> Decision:
        return self.joint_decision or decide([(self, self.eye)])

    @property
    def action(self) -> Action:
        return self.decision.action

    @property
    def refer(self) -> bool | None:
        """None for a retake."""
        return {"refer": True, "routine": False}.get(self.action)

    @property
    def reason(self) -> str | None:
        return "; ".join(self.decision.reasons) or None

    @property
    def urgency(self) -> tuple[int, int, float]:
        """Sorts the most urgent first."""
        return self.decision.rank, -(self.grade or 0), -(self.p_refer or 0)

    def as_row(self) -> dict[str, Cell]:
        """The fields of a results file."""
        chances = dict(zip(PROBABILITY_COLUMNS, self.probabilities or [None] * GRADE_COUNT, strict=True))
        cells = {name: chances[name] if name in chances else getattr(self, name) for name in COLUMNS}
        return {name: round(cell, 4) if isinstance(cell, float) else cell for name, cell in cells.items()}
