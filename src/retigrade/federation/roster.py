"""Hand an order to the sites that are there, and collect answers until a quorum is in."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Condition

from pydantic import ValidationError

from retigrade.errors import RetigradeError
from retigrade.federation.messages import FROM_SITE, Answer, Ask, Order, Wait
from retigrade.progress import first_few, log

#: Why an answer and its weights cannot be used, if they cannot.
Check = Callable[[Answer, bytes], str | None]

_SECONDS_HELD = 5  # an idle site's question waits this long for an order
_SECONDS_OF_SILENCE = 90
_SECONDS_BETWEEN_LINES = 30


class NoQuorumError(RetigradeError):
    pass


@dataclass
class _Site:
    heard: float = -float("inf")
    is_there: bool = False
    progress: float = 0
    note: str = ""


@dataclass
class Job:
    title: str
    order: Order
    weights: bytes
    check: Check
    answers: dict[str, tuple[Answer, bytes]] = field(default_factory=dict)
    #: By site: why its answer was dropped.
    dropped: dict[str, str] = field(default_factory=dict)
    #: By site: when it was asked.
    working: dict[str, float] = field(default_factory=dict)
    #: Sites that lost their connection while working. If it was only for a moment, they need not start again.
    lapsed: set[str] = field(default_factory=set)


def new_job_name() -> str:
    """Unlike any of a coordinator that was killed."""
    return secrets.token_hex(8)


class Roster:
    def __init__(self, sites: Sequence[str], watch: Callable[[], None] = lambda: None) -> None:
        """`watch` is called while waiting, and may raise."""
        self.is_connected: Callable[[str], bool] = lambda _: True
        self._sites = {name: _Site() for name in sites}
        self._watch = watch
        self._job: Job | None = None
        self._changed = Condition()
        self._last_line = time.monotonic()

    def reply_to(self, name: str, parcel: tuple[str, bytes]) -> tuple[str, bytes]:
        with self._changed:
            site = self._sites[name]
            site.heard = time.monotonic()
            try:
                message = FROM_SITE.validate_json(parcel[0])
            except ValidationError:
                message = None
                self._drop(name, "its message was malformed; does it run the same release of Retigrade?")
            if isinstance(message, Ask):
                site.progress = message.progress
            elif message and self._job and self._job.order.job == message.job == self._wanted_from(name):
                self._take(self._job, name, message, parcel[1])
            self._changed.notify_all()
            if isinstance(message, Ask) and not message.job:
                self._changed.wait_for(lambda: self._wanted_from(name), _SECONDS_HELD)
                if (job := self._job) and name in job.working:
                    return job.order.model_dump_json(), b"" if message.holds == job.order.weights else job.weights
            note, site.note = site.note, ""
            wanted = self._job.order.job if self._job and name in self._job.lapsed else self._wanted_from(name)
            return Wait(job=wanted, note=note).model_dump_json(), b""

    def gather(self, needed: int, seconds: float) -> None:
        """Wait for all sites, but once `needed` are there, for only so many seconds more."""
        deadline = None
        with self._changed:
            while len(there := self._take_attendance()) < len(self._sites):
                deadline = (deadline or time.monotonic() + seconds) if len(there) >= needed else None
                missing = first_few((name for name in self._sites if name not in there), 10)
                if deadline and time.monotonic() > deadline:
                    log.warning("Starting without %s, which may join later", missing)
                    return
                self._pause(f"Waiting for {missing}")

    def collect(self, job: Job, preferred: Sequence[str], wanted: int, needed: int, timeout: float) -> None:
        """Ask the first `wanted` sites that are there, and another for each that drops out."""
        with self._changed:
            self._job = job
            try:
                while True:
                    there = self._take_attendance()
                    for name, asked in list(job.working.items()):
                        if name not in there:
                            del job.working[name]
                            job.lapsed.add(name)
                        elif time.monotonic() - asked > timeout:
                            self._drop(name, f"it gave no answer in {timeout:g} s")
                    free = [name for name in preferred if name in there and self._state_of(job, name) == "idle"]
                    for name in free[: max(0, wanted - len(job.answers) - len(job.working))]:
                        job.working[name], self._sites[name].progress = time.monotonic(), 0
                        job.lapsed.discard(name)
                        self._changed.notify_all()
                    if not job.working and len(job.answers) >= needed:
                        return
                    if len(self._sites) - len(job.dropped) < needed:
                        causes = "; ".join(f"{name}: {cause}" for name, cause in job.dropped.items())
                        raise NoQuorumError(f"{job.title}: fewer than {needed} sites gave a usable answer ({causes})")
                    states = ", ".join(f"{name} {self._state_of(job, name)}" for name in self._sites)
                    self._pause(f"{job.title}: {states}" + ("" if job.working else f"; waiting for {needed} answers"))
            finally:
                self._job = None

    def _wanted_from(self, name: str) -> str:
        return self._job.order.job if self._job and name in self._job.working else ""

    def _take(self, job: Job, name: str, answer: Answer, weights: bytes) -> None:
        if fault := job.check(answer, weights):
            self._drop(name, fault)
        else:
            del job.working[name]
            job.answers[name] = answer, weights

    def _drop(self, name: str, cause: str) -> None:
        if (job := self._job) and job.working.pop(name, None) is not None:
            job.dropped[name] = cause
            log.warning("%s: dropped %s: %s", job.title, name, cause)
        self._sites[name].note = f"The coordinator dropped this site's answer: {cause}"

    def _take_attendance(self) -> set[str]:
        for name, site in self._sites.items():
            is_there = time.monotonic() - site.heard < _SECONDS_OF_SILENCE and self.is_connected(name)
            if is_there != site.is_there:
                log.info("%s has %s", name, "joined" if is_there else "left")
                site.is_there = is_there
        return {name for name, site in self._sites.items() if site.is_there}

    def _state_of(self, job: Job, name: str) -> str:
        if name in job.working:
            return f"{self._sites[name].progress:.0%}"
        if name in job.answers or name in job.dropped:
            return "done" if name in job.answers else "dropped"
        return "idle" if self._sites[name].is_there else "away"

    def _pause(self, line: str) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info("%s", line)
        self._watch()
        self._changed.wait(0.5)
