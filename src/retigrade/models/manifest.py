"""manifest.json: what a model folder says about itself."""

from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field

from retigrade.grades import GRADE_LABELS, GradeRule

#: The latest that this release opens. A single network is format 1, and an ensemble 2.
FORMAT: Final = 2
MANIFEST_FILE = "manifest.json"
NETWORK_FILE: Final = "network.onnx"
WEIGHTS_FILE = "weights.safetensors"
GATE_FILE = "gate.onnx"
HEAT_FILE = "heat.onnx"
MEMBERS_FOLDER = "members"
MEMBER_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
MOST_MEMBERS = 16

Combination = Literal["mean", "vote"]
Size = Annotated[int, Field(ge=32, le=2048)]
Threshold = Annotated[float, Field(ge=0, le=1)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Gate(_Part):
    #: The network whose `quality` output is the gate: the grader itself, or a second one.
    file: Literal["network.onnx", "gate.onnx"]
    size: Size
    #: A photo whose chance of being gradable is below this is refused.
    threshold: Threshold


class Calibration(_Part):
    temperature: float = Field(gt=0)
    referral_threshold: Threshold
    #: How many photos the two were fitted on.
    photos: int


class Ensemble(_Part):
    combination: Combination
    #: By each member's name, which is also its folder's.
    weights: dict[Annotated[str, Field(pattern=f"^{MEMBER_NAME}$")], Annotated[float, Field(gt=0)]] = Field(
        min_length=2, max_length=MOST_MEMBERS
    )


class Manifest(_Part):
    format: Literal[1, 2]
    preparation: Literal["field-square-1"]
    size: Size
    grades: tuple[str, str, str, str, str] = GRADE_LABELS
    grade_rule: GradeRule
    calibration: Calibration
    gate: Gate
    #: An ensemble's size is its largest member's, and its gate's file is its first member's.
    ensemble: Ensemble | None = None
    recipe: dict[str, Any]
    #: Counts and figures only: a manifest is shared, so it never names a photo or a patient.
    training: dict[str, Any]
    #: Why training failed to learn, if it did. With the gate on, such a model grades nothing.
    failure: str | None = None
    credit: str
    terms: str
    #: SHA-256 of every other file.
    checksums: dict[str, str]

    @property
    def weights(self) -> list[float]:
        """Each network's share of the probabilities."""
        weights = list(self.ensemble.weights.values()) if self.ensemble else [1.0]
        return [weight / sum(weights) for weight in weights]

    @property
    def weights_checksum(self) -> str:
        """Names what was learned; calibrating leaves it as it is."""
        return "+".join(value for name, value in self.checksums.items() if name.endswith(WEIGHTS_FILE))

    def as_json(self) -> str:
        return self.model_dump_json(indent=2, exclude=None if self.ensemble else {"ensemble"}) + "\n"
