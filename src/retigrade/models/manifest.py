"""manifest.json: what a model folder says about itself."""

from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field

from retigrade.grades import GRADE_LABELS, GradeRule

FORMAT: Final = 1
MANIFEST_FILE = "manifest.json"
NETWORK_FILE: Final = "network.onnx"
WEIGHTS_FILE = "weights.safetensors"
GATE_FILE = "gate.onnx"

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


class Manifest(_Part):
    format: Literal[1]
    preparation: Literal["field-square-1"]
    size: Size
    grades: tuple[str, str, str, str, str] = GRADE_LABELS
    grade_rule: GradeRule
    calibration: Calibration
    gate: Gate
    recipe: dict[str, Any]
    #: Counts and figures only: a manifest is shared, so it never names a photo or a patient.
    training: dict[str, Any]
    #: Why training failed to learn, if it did. With the gate on, such a model grades nothing.
    failure: str | None = None
    credit: str
    terms: str
    #: SHA-256 of every other file.
    checksums: dict[str, str]
