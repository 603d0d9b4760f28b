"""The whole clinic: the store and its grading, the ways in and out, and the page."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retigrade.clinic.dicom.connections import Door
from retigrade.clinic.dicom.courier import Courier
from retigrade.clinic.dicom.outbox import OUTBOX_FILE, Outbox
from retigrade.clinic.dicom.peers import OWN_AE_TITLE, Archive, host_and_port
from retigrade.clinic.dicom.receiver import receiving
from retigrade.clinic.grading import BackgroundGrading
from retigrade.clinic.store import Store
from retigrade.clinic.watch import WatchedFolder
from retigrade.clinic.web.server import Listener, serve_page
from retigrade.files import is_there
from retigrade.progress import log
from retigrade.screening.grader import Grader

_SECONDS_BETWEEN_ROUNDS = 0.5
_SECONDS_BETWEEN_CALLS = 3  # to an archive that is down
_SECONDS_AFTER_A_FAULT = 5
_SECONDS_TO_FINISH = 3


@dataclass(frozen=True, kw_only=True)
class Ways:
    """The ways in and out, besides the page."""

    door: Door | None = None
    watch: Path | None = None
    archive: Archive | None = None
    #: How long a visit must go unchanged before the model's result is sent.
    quiet_seconds: float


def run_clinic(
    listener: Listener, folder: Path, model: Path | None, name_pattern: re.Pattern[str] | None, ways: Ways
) -> None:
    """Serve until Ctrl-C. Raises RetigradeError if any part cannot start."""
    listener.check()
    grader = Grader.load(model)
    with Store(folder, name_pattern=name_pattern) as store, ExitStack() as running:
        watched = WatchedFolder(ways.watch, store) if ways.watch else None
        running.enter_context(BackgroundGrading(store, grader))
        outbox_status = running.enter_context(_sending(store, ways))
        if door := ways.door:
            address = host_and_port(door.host, running.enter_context(receiving(store, door)))
            log.info("Cameras send DICOM to %s@%s%s", OWN_AE_TITLE, address, ", over TLS" if door.tls else "")
        if watched:
            running.enter_context(_repeating("Watched folder", watched.take_ready))
            log.info("Watching %s", ways.watch)
        serve_page(listener, store, grader, outbox_status)


@contextmanager
def _sending(store: Store, ways: Ways) -> Iterator[Callable[[], Mapping[str, Any]] | None]:
    if not (ways.archive or is_there(store.folder / OUTBOX_FILE)):
        yield None
        return
    with closing(Outbox(store, ways.quiet_seconds)) as outbox:
        if not ways.archive:  # it must still forget the patients that are deleted
            log.warning("Without --send-to, this store's reports wait")
            with _repeating("Outbox", outbox.follow):
                yield lambda: outbox.status() | {"archive": "the archive", "error": "serve runs without --send-to"}
            return
        courier = Courier(outbox, ways.archive)

        def deliver() -> float | None:
            courier.deliver()
            return _SECONDS_BETWEEN_CALLS if courier.error else None

        log.info("Reports go to %s%s", ways.archive, ", over TLS" if ways.archive.tls else "")
        writing = _repeating("Outbox", lambda: 0 if outbox.write_due() else None)
        with writing, _repeating("Archive", deliver), closing(courier):
            yield courier.status


@contextmanager
def _repeating(name: str, step: Callable[[], float | None]) -> Iterator[None]:
    """Call `step` in a thread until the block ends. It returns the seconds to rest, or None for the usual."""
    stop = threading.Event()

    def repeat() -> None:
        rest: float | None = 0
        last_fault = None
        while not stop.wait(_SECONDS_BETWEEN_ROUNDS if rest is None else rest):
            try:
                rest, last_fault = step(), None
            except Exception as error:  # such as a full disk: the clinic must go on when it is put right
                if str(error) != last_fault and not stop.is_set():
                    log.warning("%s: %s; trying again", name, error)
                rest, last_fault = _SECONDS_AFTER_A_FAULT, str(error)

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_SECONDS_TO_FINISH)  # every step is safe to cut short, and a dead share or archive may hang
