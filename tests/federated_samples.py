"""A federation in one process, with no FLARE and no network."""

import tempfile
from collections import deque
from functools import cache
from pathlib import Path

import numpy as np

from retigrade.federation.kits import SERVER, make_kits
from retigrade.federation.masking import Credentials
from retigrade.federation.protocol import ANSWERS, Train, unpack
from retigrade.federation.site import Contribution, Site, Term
from retigrade.federation.summation import Poll, secure_sum

SITES = ("north", "south", "west")
CHANGE = "change.trunk"


@cache
def credentials(federation="ours"):
    """By name, for four sites and the coordinator."""
    with tempfile.TemporaryDirectory() as scratch:
        make_kits(Path(scratch), names := [*SITES, "east"], "127.0.0.1", 8002)
        stems = {name: Path(scratch, name, "client") for name in names} | {SERVER: Path(scratch, "coordinator/server")}
        return {
            name: Credentials.of(
                *(
                    file.read_bytes()
                    for file in (s.with_suffix(".crt"), s.with_suffix(".key"), s.with_name("rootCA.pem"))
                ),
                SERVER,
            )
            for name, s in stems.items()
        }


class Wire:
    """Carries orders to sites, and keeps all that the coordinator receives."""

    def __init__(self, workers, folder, **policy):
        self.names, self._workers, self._folder, self._policy = list(workers), workers, folder, policy
        self.sites, self.received, self.silent, self._queue = {}, [], set(), deque()
        #: Called with the site, the order, and whether the site has answered it yet.
        self.on_order = lambda *_: None
        for name in workers:
            self.start(name)

    def start(self, name):
        (self._folder / name).mkdir(parents=True, exist_ok=True)
        self.sites[name] = Site(credentials()[name], self._workers[name], self._folder / name, **self._policy)

    def kill(self, name):
        self.sites.pop(name, None)

    def present(self):
        return dict.fromkeys(self.sites, 0.0)

    def send(self, site, order, weights):
        if site not in self.silent:
            self._queue.append((site, order, weights))

    def withdraw(self, site, cause=""):
        self._queue = deque(item for item in self._queue if item[0] != site)

    def admit_newcomers(self):
        pass

    def receive(self):
        if not self._queue:
            return None
        site, order, weights = self._queue.popleft()
        self.on_order(site, order, False)
        if site not in self.sites:
            return None
        text, payload = self.sites[site].answer(order.model_dump_json(), weights)
        self.on_order(site, order, True)
        # The answer of a site that died just then may still reach the coordinator, too late.
        self.received.append((site, order, ANSWERS.validate_json(text), unpack(payload)))
        return (site, text, payload) if site in self.sites else None


class Numbers:
    """A site whose result is fixed, as repeatable training's is."""

    def __init__(self, seed, length=5000, photos=200, **more):
        self.change = np.random.default_rng(seed).normal(0, 0.01, length).astype(np.float32)
        self.photos, self.more, self.times = photos, more, 0

    def contribute(self, order, shared, progress):
        self.times += 1
        terms = {name: Term(len(values), lambda _, v=values: np.array(v, float)) for name, values in self.more.items()}
        terms[CHANGE] = Term(len(self.change), lambda _: self.change.copy())
        terms["photos"] = Term(1, lambda copies: np.array([copies.sum()], float))
        return Contribution(terms, self.photos)


def sum_round(wire, number=1, masked=True, wanted=None, needed=2, timeout=60, lengths=None):
    """Returns the total, and why sites were dropped."""
    weights = "1" * 64
    for site in wire.sites.values():
        site._holds = weights
    order = Train(run="0" * 64, recipe={}, masked=masked, weights=weights, round=number, taught=[], scale=1)
    poll, lengths = Poll(wire, f"Round {number}", timeout), {CHANGE: 5000, "photos": 1} | (lengths or {})
    return secure_sum(poll, order, b"", lengths, wire.names, wanted or len(wire.names), needed), poll.dropped
