"""The coordinator's side of the protocol: get one sum from whichever sites are there."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from pydantic import ValidationError

from retigrade.errors import RetigradeError
from retigrade.federation.aggregation import Weights
from retigrade.federation.masking import NO_SEED, Integers, add_mask, integer_type, to_floats
from retigrade.federation.protocol import (
    ANSWERS,
    CAUSES,
    Answer,
    Count,
    Offer,
    Order,
    Refusal,
    Release,
    Score,
    Seed,
    Train,
    Upload,
    Uploaded,
    shared_terms,
    unpack,
)
from retigrade.progress import NowAndThen, log

#: Takes a site's answer and the arrays beside it, or says why it cannot.
Take = Callable[[str, Answer, bytes], str | None]

_MALFORMED = "its answer was malformed; does it run the same release of Retigrade?"


class NoQuorumError(RetigradeError):
    """Too many sites refused, or gave answers that cannot be used."""


class Sites(Protocol):
    """The sites, as an engine reaches them."""

    @property
    def names(self) -> Sequence[str]:
        """All that belong to the federation, whether they are there or not."""

    def present(self) -> Mapping[str, float]:
        """Those that are there, with the share of its work that each has done."""

    def send(self, site: str, order: Order, weights: bytes) -> None:
        """Give a site an order, and the weights that it names."""

    def withdraw(self, site: str, cause: str = "") -> None:
        """Ignore its answer to that order. With a `cause`, tell it so, and have it stop."""

    def receive(self) -> tuple[str, str, bytes] | None:
        """Wait a moment for a site's name, its answer and the arrays beside it."""

    def admit_newcomers(self) -> None:
        """Called where no work would be lost by it. The engine may raise, and resume the run with more sites."""


@dataclass
class Poll:
    """Asks sites for something, and remembers which of them it had to drop."""

    sites: Sites
    title: str
    #: Seconds for one answer.
    timeout: float
    #: By site: why.
    dropped: dict[str, str] = field(default_factory=dict)

    def ask(
        self, order: Order, weights: bytes, preferred: Sequence[str], wanted: int, needed: int, take: Take
    ) -> list[str]:
        """Ask the first `wanted` sites that are there, and another for each that drops out. Returns who answered.

        Waits until at least `needed` have, or raises NoQuorumError once they cannot.
        """
        done: list[str] = []
        asked: dict[str, float] = {}
        line = NowAndThen()
        while True:
            present = self.sites.present()
            for site, since in list(asked.items()):
                if site not in present:
                    del asked[site]
                    self.sites.withdraw(site)
                elif time.monotonic() - since > self.timeout:
                    del asked[site]
                    self._drop(site, f"it gave no answer in {self.timeout:g} s")
            busy = {*done, *asked, *self.dropped}
            for site in [site for site in preferred if site in present and site not in busy][
                : max(0, wanted - len(done) - len(asked))
            ]:
                asked[site] = time.monotonic()
                self.sites.send(site, order, weights)
            if not asked and len(done) >= needed:
                return sorted(done)
            if len(set(self.sites.names) - self.dropped.keys()) < needed:
                causes = "; ".join(f"{site}: {cause}" for site, cause in self.dropped.items())
                raise NoQuorumError(f"{self.title}: fewer than {needed} sites gave a usable answer ({causes})")
            if not asked:
                self.sites.admit_newcomers()
            if line.is_due():
                self._show(present, asked, done, needed)
            if (received := self.sites.receive()) and asked.pop(site := received[0], None) is not None:
                if fault := _fault_in(*received, take):
                    self._drop(site, fault)
                else:
                    done.append(site)

    def _drop(self, site: str, cause: str) -> None:
        self.dropped[site] = cause
        self.sites.withdraw(site, cause)
        log.warning("%s: dropped %s: %s", self.title, site, cause)

    def _show(self, present: Mapping[str, float], asked: Collection[str], done: Collection[str], needed: int) -> None:
        states = dict.fromkeys(self.sites.names, "away") | dict.fromkeys(present, "idle")
        states |= dict.fromkeys(self.dropped, "dropped") | dict.fromkeys(done, "done")
        states |= {site: f"{present[site]:.0%}" for site in asked}
        listed = ", ".join(f"{site} {state}" for site, state in states.items())
        log.info("%s: %s%s", self.title, listed, "" if asked else f"; waiting for {needed} answers")


def _fault_in(site: str, text: str, payload: bytes, take: Take) -> str | None:
    try:
        answer = ANSWERS.validate_json(text)
    except ValidationError:
        return _MALFORMED
    return CAUSES[answer.cause] if isinstance(answer, Refusal) else take(site, answer, payload)


@dataclass(frozen=True)
class Total:
    """A sum. It has no terms where it was lost, or no two sites had one in common."""

    terms: Weights
    offers: list[Offer]

    @property
    def sites(self) -> list[str]:
        """Those in the sum."""
        return [offer.site for offer in self.offers]


def secure_sum(
    poll: Poll,
    order: Count | Train | Score,
    weights: bytes,
    lengths: Mapping[str, int],
    preferred: Sequence[str],
    wanted: int,
    needed: int,
) -> Total:
    """Sum the terms of `wanted` sites, or at least `needed`. `lengths` has every term that they may offer.

    A site that drops out before its upload is in costs only new uploads. One that drops out later costs the sum.
    """
    offers: dict[str, Offer] = {}

    def take_offer(site: str, answer: Answer, _: bytes) -> str | None:
        if not isinstance(answer, Offer) or (answer.site, answer.work) != (site, order.digest):
            return _MALFORMED
        if not answer.terms.items() <= lengths.items():
            return CAUSES["misshapen"]
        offers[site] = answer
        return None

    group: list[str] = []
    while CAUSES["released"] not in poll.dropped.values():
        if len(group) < needed:  # a site that is asked again gives the result that it has
            group = poll.ask(order, weights, preferred, wanted, needed, take_offer)
        upload = Upload(offers=[offers[site] for site in group])
        if not (names := shared_terms(upload.offers, order.masked)):
            return Total({}, upload.offers)
        total = _MaskedSum(upload, {name: lengths[name] for name in names})
        uploaded = poll.ask(upload, b"", group, len(group), 0, total.add)
        if uploaded == group:
            released = poll.ask(Release(upload=upload.digest), b"", group, len(group), 0, total.unmask)
            if released == group:
                return Total({name: to_floats(integers) for name, integers in total.terms.items()}, upload.offers)
            poll.dropped |= {
                site: "it left before the sum was opened" for site in group if site not in {*released, *poll.dropped}
            }
            break
        group = uploaded
    return Total({}, [])


class _MaskedSum:
    """Each upload is added as it comes, and then let go."""

    def __init__(self, order: Upload, lengths: Mapping[str, int]) -> None:
        self.terms: dict[str, Integers] = {name: np.zeros(size, integer_type(name)) for name, size in lengths.items()}
        self._fed = {offer.site: offer.terms.keys() & lengths.keys() for offer in order.offers}

    def add(self, site: str, answer: Answer, payload: bytes) -> str | None:
        arrays = unpack(payload)
        found = {name: (values.shape, values.dtype) for name, values in arrays.items()}
        expected = {name: (self.terms[name].shape, self.terms[name].dtype) for name in self._fed[site]}
        if not isinstance(answer, Uploaded) or found != expected:
            return CAUSES["misshapen"]
        for name, values in arrays.items():
            self.terms[name] += values
        return None

    def unmask(self, site: str, answer: Answer, _: bytes) -> str | None:
        if not isinstance(answer, Seed):
            return _MALFORMED
        if (seed := bytes.fromhex(answer.seed)) != NO_SEED:
            for name in self._fed[site]:
                add_mask(self.terms[name], seed, name, -1)
        return None
