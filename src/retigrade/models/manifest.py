"""manifest.json: what a model folder says about itself."""

from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from retigrade.grades import GRADE_LABELS, GradeRule
from retigrade.models.tasks import TASKS, Task

#: What this release writes, and the latest that it opens.
FORMAT: Final = 4
MANIFEST_FILE = "manifest.json"
NETWORK_FILE: Final = "network.onnx"
WEIGHTS_FILE = "weights.safetensors"
GATE_FILE = "gate.onnx"
HEAT_FILE = "heat.onnx"
MEMBERS_FOLDER = "members"
MEMBER_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
MOST_MEMBERS = 16

Combination = Literal["mean", "vote"]
Expansions = list[Annotated[int, Field(ge=2)]]
Size = Annotated[int, Field(ge=32, le=2048)]
Threshold = Annotated[float, Field(ge=0, le=1)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Architecture(_Part):
    """All that a network's weights depend on, besides its outputs. The defaults are those of earlier formats."""

    # A plain timm name: with a prefix such as "hf-hub:", timm would fetch or open whatever it names.
    backbone: str = Field(pattern=r"^\w+(\.[\w-]+)?$")
    transformer: Literal["none", "vit", "deit", "cait", "beit"] = "none"
    depth: int = Field(12, ge=1, le=64)
    width: int = Field(384, ge=8, le=2048)
    heads: int = Field(6, ge=1)
    patch: int = Field(16, ge=4)
    size: Size
    clahe: bool = False
    normalise: Literal["backbone", "local", "photo"] = "local"
    linear_head: bool = False
    decoder_width: int = Field(32, ge=8, le=512)
    #: The inner channels of each inverted residual block; empty for the backbone's own.
    expansions: Expansions = []


class Gate(_Part):
    """What refuses photos that cannot be graded."""

    #: The network whose `quality` output is the gate: the grader itself, or a second one.
    file: Literal["network.onnx", "gate.onnx"]
    size: Size
    #: A photo whose chance of being gradable is below this is refused.
    threshold: Threshold


class Calibration(_Part):
    """What turns logits into probabilities, and those into findings."""

    temperature: float = Field(gt=0)
    referral_threshold: Threshold
    #: How many photos the two were fitted on.
    photos: int
    #: For `urgent`, each kind of lesion and the other heads. An output that has none is not used.
    thresholds: dict[str, Threshold] = {}


class Ensemble(_Part):
    """How the members are combined."""

    combination: Combination
    #: By each member's name, which is also its folder's.
    weights: dict[Annotated[str, Field(pattern=f"^{MEMBER_NAME}$")], Annotated[float, Field(gt=0)]] = Field(
        min_length=2, max_length=MOST_MEMBERS
    )


class Manifest(_Part):
    """manifest.json, of any released format."""

    format: Literal[1, 2, 3, 4]
    preparation: Literal["field-square-1"]
    size: Size
    grades: tuple[str, str, str, str, str] = GRADE_LABELS
    #: An ensemble has none; its members do.
    architecture: Architecture | None = None
    #: By the task's name.
    outputs: dict[str, Task] = {"grade": TASKS["grade"]}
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

    @model_validator(mode="before")
    @classmethod
    def _with_architecture(cls, written: Any) -> Any:
        """Formats 1 and 2 hold it among the recipe's values."""
        if not isinstance(written, dict) or written.get("ensemble") or not isinstance(written.get("recipe"), dict):
            return written
        stated = {name: value for name, value in written["recipe"].items() if name in Architecture.model_fields}
        return written | {"architecture": written.get("architecture") or stated}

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
        """The file's text, in this release's format."""
        return (
            self.model_copy(update={"format": FORMAT}).model_dump_json(
                indent=2, exclude={"architecture" if self.ensemble else "ensemble"}
            )
            + "\n"
        )
