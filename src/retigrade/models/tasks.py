"""The things that a network can learn about a photo."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from retigrade.grades import GRADE_LABELS, LANDMARKS, LESIONS

Kind = Literal["ordinal", "yes_no", "mask", "point"]


class Task(BaseModel):
    """One output of a network. Its values are logits; those of masks and points are maps that span the photo."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Kind
    #: Its name in network.onnx.
    tensor: str
    channels: tuple[str, ...]

    @property
    def is_map(self) -> bool:
        """Whether it has a value for each cell of the photo."""
        return self.kind in ("mask", "point")


TASKS = {
    "grade": Task(kind="ordinal", tensor="logits", channels=GRADE_LABELS),
    "gradable": Task(kind="yes_no", tensor="gradable", channels=("gradable",)),
    "oedema": Task(kind="yes_no", tensor="oedema", channels=("oedema",)),
    "other_disease": Task(kind="yes_no", tensor="other_disease", channels=("other_disease",)),
    "eye": Task(kind="yes_no", tensor="eye", channels=("right",)),
    "lesions": Task(kind="mask", tensor="lesions", channels=LESIONS),
    "landmarks": Task(kind="point", tensor="landmarks", channels=LANDMARKS),
}
