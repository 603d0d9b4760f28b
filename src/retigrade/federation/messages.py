"""All that the coordinator and a site can say to each other. Weights travel beside a message, as safetensors."""

from typing import Annotated, Any, Literal

import safetensors.numpy
from pydantic import Field, TypeAdapter
from safetensors import SafetensorError

from retigrade.federation.aggregation import Weights
from retigrade.federation.sums import Count, Sums
from retigrade.grades import GRADE_COUNT
from retigrade.models.manifest import Calibration
from retigrade.training.recipes.recipe import Share, Strict


class Ask(Strict):
    """A site wants work or, with a `job`, says how far it has come."""

    kind: Literal["ask"] = "ask"
    #: The checksum of the shared weights that it already has.
    holds: str = Field("", max_length=64)
    job: str = Field("", max_length=64)
    progress: Share = 0


class Update(Strict):
    kind: Literal["update"] = "update"
    job: str
    photos_by_grade: list[Count] = Field(min_length=GRADE_COUNT, max_length=GRADE_COUNT)
    #: None where it was not a number.
    loss: float | None


class Scores(Strict):
    kind: Literal["scores"] = "scores"
    job: str
    #: None where the model's outputs were not numbers.
    sums: Sums | None


class Receipt(Strict):
    kind: Literal["receipt"] = "receipt"
    job: str


class Wait(Strict):
    kind: Literal["wait"] = "wait"
    #: The job that is wanted from this site now, if any.
    job: str = ""
    note: str = Field("", max_length=1000)


class Work(Strict):
    job: str
    recipe: dict[str, Any]
    #: The checksum of the weights to use.
    weights: str


class Train(Work):
    kind: Literal["train"] = "train"
    round: int = Field(ge=1)


class Score(Work):
    kind: Literal["score"] = "score"
    temperature: float = Field(1, gt=0)


class Finish(Work):
    """A site exports the finished weights itself, so that it never runs a graph from elsewhere."""

    kind: Literal["finish"] = "finish"
    calibration: Calibration
    training: dict[str, Any]
    failure: str | None


Answer = Update | Scores | Receipt
Order = Train | Score | Finish
FROM_SITE: TypeAdapter[Ask | Answer] = TypeAdapter(Annotated[Ask | Answer, Field(discriminator="kind")])
FROM_COORDINATOR: TypeAdapter[Wait | Order] = TypeAdapter(Annotated[Wait | Order, Field(discriminator="kind")])


def pack(weights: Weights) -> bytes:
    return safetensors.numpy.save(weights)


def unpack(payload: bytes) -> Weights:
    """Empty where the payload is no safetensors file that NumPy can hold."""
    try:
        return safetensors.numpy.load(payload)
    except (SafetensorError, KeyError):
        return {}
