"""A site's side of the protocol: what it agrees to send, masked how, and to whom."""

import json
import secrets
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from retigrade.errors import RetigradeError
from retigrade.federation.aggregation import Weights
from retigrade.federation.masking import NO_SEED, Credentials, Masks, add_mask, to_integers
from retigrade.federation.protocol import (
    CAUSES,
    ORDERS,
    Answer,
    Cause,
    Count,
    Finish,
    Offer,
    Order,
    Receipt,
    Refusal,
    Release,
    Score,
    Seed,
    Train,
    Upload,
    Uploaded,
    pack,
    shared_terms,
    unpack,
)
from retigrade.files import is_there, write_text
from retigrade.models.folder import checksum
from retigrade.progress import log

SENT_FILE, GROUPS_FILE = "sent.jsonl", "groups.json"

#: How often each of a site's photos counts.
Copies = NDArray[np.int64]
#: Takes the share of the work that is done. Raises once the work is no longer wanted.
Progress = Callable[[float], None]


class RefusedError(RetigradeError):
    """The site leaves this sum. The coordinator hears only the `cause`."""

    def __init__(self, cause: Cause, detail: str = "") -> None:
        super().__init__(detail or CAUSES[cause])
        self.cause: Cause = cause


@dataclass(frozen=True)
class Term:
    """Numbers that a site adds to a sum."""

    length: int
    values: Callable[[Copies], NDArray[Any]]


@dataclass(frozen=True)
class Contribution:
    """A site's result, which nobody else ever sees."""

    terms: dict[str, Term]
    #: The length of the `Copies` that the terms take.
    photos: int
    labels: Sequence[str] = ()
    #: Called once, before the result can be read in a sum.
    charge: Callable[[], None] | None = None


class Worker(Protocol):
    """Does the work that needs the photos."""

    def contribute(self, order: Count | Train | Score, shared: Weights, progress: Progress) -> Contribution:
        """May raise RefusedError."""

    def finish(self, order: Finish, shared: Weights) -> None:
        """Save the model."""


class Groups(BaseModel):
    """The groups that a site has been summed with. Two sums that differ by one site would expose that site."""

    secret: str = Field(default_factory=lambda: secrets.token_hex(32))
    first: list[str] = []
    #: By the result that was summed. Work is repeatable, so each result goes to one group only.
    released: dict[str, list[str]] = {}

    def copies(self, group: Collection[str], photos: int) -> Copies:
        """Counts are the same in every round. So in any group but its first, a photo counts 0, 1 or 2 times.

        The draw is secret, and fixed for the group, so that repeating it averages nothing away.
        """
        if self.first in ([], sorted(group)):
            return np.ones(photos, np.int64)
        bits = np.zeros(photos, np.int64)
        add_mask(bits, bytes.fromhex(self.secret), " ".join(sorted(group)))
        return (bits & 1) + (bits >> 1 & 1)


@dataclass
class _Pending:
    order: Count | Train | Score
    contribution: Contribution
    offer: Offer
    key: X25519PrivateKey
    is_charged: bool = False
    #: Of the last upload: its order's digest, its group, and the seed of this site's own mask.
    upload: str = ""
    group: list[str] = field(default_factory=list)
    seed: bytes = NO_SEED

    @property
    def result(self) -> str | None:
        """Names a result that repeating the order would give again."""
        if isinstance(self.order, Count):
            return None
        return f"{self.order.round if isinstance(self.order, Train) else 'scores'} {self.order.weights}"


class Site:
    """Answers the coordinator's orders, one at a time."""

    def __init__(self, credentials: Credentials, worker: Worker, folder: Path, allow_unmasked: bool = False) -> None:
        """Its records go in `folder`."""
        self._credentials, self._worker, self._allow_unmasked = credentials, worker, allow_unmasked
        self._sent_file, self._groups_file = folder / SENT_FILE, folder / GROUPS_FILE
        is_resumed = is_there(self._groups_file)
        self._groups = Groups.model_validate_json(self._groups_file.read_bytes()) if is_resumed else Groups()
        self._holds = ""
        self._shared: Weights = {}
        self._pending: _Pending | None = None
        #: Set once the site has the model.
        self.is_finished = False
        #: Why the site cannot go on, once it cannot.
        self.failure: str | None = None

    def answer(self, text: str, weights: bytes = b"", progress: Progress = lambda _: None) -> tuple[str, bytes]:
        """The answer to an order, as JSON, and the arrays beside it. No error's text is ever part of it."""
        if weights:
            self._holds, self._shared = checksum(weights), unpack(weights)
        try:
            answer, payload = self._obey(_parsed(text), progress)
        except RefusedError as error:
            answer, payload = Refusal(cause=error.cause), b""
            if error.cause in ("unmasked", "spent"):
                self.failure = str(error)
            else:
                log.warning("This site is left out of a sum: %s", error)
        except Exception as error:
            answer, payload = Refusal(cause="failed"), b""
            self.failure = str(error) if isinstance(error, RetigradeError | OSError) else repr(error)
            log.debug("The order failed", exc_info=True)
        self._note(answer, payload)
        return answer.model_dump_json(), payload

    def _obey(self, order: Order, progress: Progress) -> tuple[Answer, bytes]:
        if isinstance(order, Train | Score | Finish) and order.weights != self._holds:
            raise RetigradeError("the coordinator's weights differ from their checksum")
        if isinstance(order, Finish):
            self._worker.finish(order, self._shared)
            self.is_finished = True
            return Receipt(), b""
        if isinstance(order, Count | Train | Score):
            return self._offer(order, progress), b""
        if self._pending is None:
            raise RefusedError("forgotten")
        if isinstance(order, Upload):
            return Uploaded(), self._upload(self._pending, order)
        return self._release(self._pending, order), b""

    def _offer(self, order: Count | Train | Score, progress: Progress) -> Offer:
        if not (order.masked or self._allow_unmasked):
            raise RefusedError(
                "unmasked", "the coordinator asks to see this site's own results. To agree, add --allow-unmasked."
            )
        if self._pending is None or self._pending.order != order:
            self._pending = None
            contribution, key = self._worker.contribute(order, self._shared, progress), X25519PrivateKey.generate()
            lengths = {name: term.length for name, term in contribution.terms.items()}
            offer = self._credentials.offer(order.digest, lengths, contribution.labels, key)
            self._pending = _Pending(order, contribution, offer, key)
        return self._pending.offer

    def _upload(self, pending: _Pending, order: Upload) -> bytes:
        if pending.offer not in order.offers:
            raise RefusedError("forgotten")
        group, is_masked = sorted(offer.site for offer in order.offers), pending.order.masked
        for offer in order.offers:
            if offer.work != pending.offer.work or group.count(offer.site) > 1:
                raise RetigradeError(f"the coordinator sent a key of {offer.site!r} that is not for this sum")
            if not self._credentials.is_genuine(offer):
                raise RetigradeError(f"the coordinator sent a key for {offer.site!r} that no such site signed")
        if pending.result and self._groups.released.get(pending.result, group) != group:
            raise RefusedError("released")
        seed = secrets.token_bytes(32) if is_masked else NO_SEED
        masks, arrays = Masks(pending.offer.site, pending.key, order, seed), {}
        for name in shared_terms(order.offers, is_masked) & pending.contribution.terms.keys():
            feeders, photos = [offer.site for offer in order.offers if name in offer.terms], pending.contribution.photos
            copies = self._groups.copies(feeders, photos) if is_masked else np.ones(photos, np.int64)
            try:
                arrays[name] = to_integers(name, pending.contribution.terms[name].values(copies), len(feeders))
            except OverflowError:
                raise RefusedError("diverged", f"its {name} holds NaN or values that are too large") from None
            if is_masked:
                masks.hide(name, arrays[name], feeders)
        pending.upload, pending.group, pending.seed = order.digest, group, seed
        if not is_masked:
            self._charge(pending)
        return pack(arrays)

    def _release(self, pending: _Pending, order: Release) -> Seed:
        """Each site holds back its own seed, so a sum opens only after all its sites have recorded their group."""
        if order.upload != pending.upload:
            raise RefusedError("forgotten")
        self._charge(pending)
        if pending.order.masked:
            self._groups.first = self._groups.first or pending.group
            self._groups.released |= {pending.result: pending.group} if pending.result else {}
            write_text(self._groups_file, self._groups.model_dump_json())
        return Seed(seed=pending.seed.hex())

    def _charge(self, pending: _Pending) -> None:
        if pending.contribution.charge and not pending.is_charged:
            pending.contribution.charge()
            pending.is_charged = True

    def _note(self, answer: Answer, payload: bytes) -> None:
        """The record is written first, so nothing can leave without a line in it."""
        line: dict[str, Any] = {"time": datetime.now(UTC).isoformat(timespec="seconds")}
        line |= answer.model_dump(exclude={"certificate", "signature", "seed"})
        if payload and (pending := self._pending):
            line |= {"work": pending.order.kind, "masked": pending.order.masked, "summed_with": pending.group}
            line |= {"bytes": len(payload), "sha256": checksum(payload)}
        with self._sent_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")


def _parsed(text: str) -> Order:
    try:
        return ORDERS.validate_json(text)
    except ValidationError:
        raise RetigradeError(
            "refused an order that is not to count, train, score or finish; both sides need the same Retigrade release"
        ) from None
