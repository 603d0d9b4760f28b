"""All that the coordinator and a site can say to each other. Arrays travel beside a message, as safetensors.

A sum takes three steps. Each site answers `Work` with an `Offer`, then `Upload` with its masked terms, and, once every
upload is in, `Release` with the seed of its own mask.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from safetensors import SafetensorError

from retigrade.federation.aggregation import Weights
from retigrade.models.manifest import Calibration

MOST_SITES = 100

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Cause = Literal["diverged", "misshapen", "released", "forgotten", "unmasked", "spent", "unwanted", "failed"]
#: A site sends only the word, so that no message of its own can leave it.
CAUSES: dict[Cause, str] = {
    "diverged": "its result holds NaN or other impossible values",
    "misshapen": "its result has the wrong shape",
    "released": "it has already given this result to a sum over other sites",
    "forgotten": "it was restarted",
    "unmasked": "its operator does not allow unmasked results",
    "spent": "its privacy budget is spent",
    "unwanted": "it stopped when the coordinator moved on",
    "failed": "it could not do the work; its own log says why",
}


class Message(BaseModel):
    """A strict set of plain values."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @property
    def digest(self) -> str:
        """The same for equal messages."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


class Offer(Message):
    """A site has its result ready. Signed, this tells the other sites with whom they would be summed."""

    kind: Literal["offer"] = "offer"
    site: str
    #: The digest of the order.
    work: Key
    #: The length of each term that it has to add.
    terms: dict[str, int] = Field(max_length=200)
    #: The tasks that it has labels for.
    labels: list[Annotated[str, Field(pattern=r"^\w{1,40}$")]] = Field(max_length=50)
    #: A fresh X25519 public key.
    key: Key
    certificate: str = Field(max_length=20_000)
    signature: str = Field(pattern=r"^([0-9a-f]{2}){0,1024}$")


class Uploaded(Message):
    """The masked terms travel beside it."""

    kind: Literal["uploaded"] = "uploaded"


class Seed(Message):
    """The seed of the site's own mask."""

    kind: Literal["seed"] = "seed"
    seed: Key


class Receipt(Message):
    """The site has saved the model."""

    kind: Literal["receipt"] = "receipt"


class Refusal(Message):
    """The site takes no part in this sum."""

    kind: Literal["refusal"] = "refusal"
    cause: Cause


class Work(Message):
    """Prepare terms for a sum."""

    #: Names the run, through all its restarts.
    run: Key
    recipe: dict[str, Any]
    masked: bool


class Count(Work):
    """Count the training photos."""

    kind: Literal["count"] = "count"


class Train(Work):
    """Train the shared model for one round."""

    kind: Literal["train"] = "train"
    #: The checksum of the weights to use.
    weights: Key
    round: int = Field(ge=1)
    #: The heads that enough sites have labels for.
    taught: list[str]
    #: About how many training photos all sites have. Changes are divided by it, to fit their integers.
    scale: float = Field(ge=1)


class Score(Work):
    """Score the shared model on the validation photos."""

    kind: Literal["score"] = "score"
    weights: Key
    #: The checksum of the best weights so far.
    best: Key
    temperature: float = Field(gt=0)
    #: Whether these weights are the run's result.
    is_final: bool


class Upload(Message):
    """Mask the terms for a sum over exactly these sites."""

    kind: Literal["upload"] = "upload"
    offers: list[Offer] = Field(min_length=1, max_length=MOST_SITES)


class Release(Message):
    """Every upload is in."""

    kind: Literal["release"] = "release"
    #: The digest of that order.
    upload: Key


class Finish(Message):
    """A site exports the finished weights itself, so that it never runs a graph from elsewhere."""

    kind: Literal["finish"] = "finish"
    recipe: dict[str, Any]
    weights: Key
    calibration: Calibration
    training: dict[str, Any]
    failure: str | None


Order = Count | Train | Score | Upload | Release | Finish
Answer = Offer | Uploaded | Seed | Receipt | Refusal
ORDERS: TypeAdapter[Order] = TypeAdapter(Annotated[Order, Field(discriminator="kind")])
ANSWERS: TypeAdapter[Answer] = TypeAdapter(Annotated[Answer, Field(discriminator="kind")])


def fewest_in_a_sum(masked: bool) -> int:
    """How many sites a term, a head or a round needs."""
    return 2 if masked else 1


def quorum_of(sites: int, share: float, masked: bool) -> int:
    """How many of so many sites must answer."""
    return max(fewest_in_a_sum(masked), math.ceil(share * sites - 1e-9))


def shared_terms(offers: Iterable[Offer], masked: bool) -> set[str]:
    """The terms that may be summed. One that a single site feeds would be that site's alone."""
    feeders = Counter(name for offer in offers for name in offer.terms)
    return {name for name, count in feeders.items() if count >= fewest_in_a_sum(masked)}


def pack(arrays: Weights) -> bytes:
    """As a safetensors file."""
    return safetensors.numpy.save(arrays)


def unpack(payload: bytes) -> Weights:
    """Empty where the payload is no safetensors file that NumPy can hold."""
    try:
        return safetensors.numpy.load(payload)
    except SafetensorError, KeyError:
        return {}
