"""Grade the photos that wait in a store."""

import sqlite3
import threading
from typing import Self

import cv2

from retigrade.clinic.store import Store, Waiting
from retigrade.datasets.acquisition import Acquisition
from retigrade.parallel import usable_cores
from retigrade.progress import log
from retigrade.reports.outlines import outlines_of
from retigrade.screening.grader import Grader
from retigrade.screening.result import Result

_SECONDS_BETWEEN_TRIES = 5


def grade_waiting(store: Store, grader: Grader, photo: Waiting) -> None:
    """Grade one photo and record it. If the model fails on it, it is `unreadable`, with the cause."""
    try:
        result = grader.grade(photo.path, explain=True, acquisition=Acquisition())  # the store knows whose it is
        outlines = outlines_of(result, grader.model.manifest.calibration.thresholds)
    except Exception as error:  # one photo must not hold up those behind it
        log.exception("Could not grade photo %d", photo.id)
        fault = f"the model failed on it: {error}"
        result, outlines = Result(file=None, model=grader.model.identity, status="unreadable", fault=fault), {}
    store.record_grade(photo.id, result, outlines)


class BackgroundGrading:
    """While its block runs, every core grades what waits, including what a killed run left.

    Batches take turns, each with its newest photo first: that patient may still be in the chair.
    """

    def __init__(self, store: Store, grader: Grader) -> None:
        self._store, self._grader = store, grader
        self._stop = threading.Event()
        # One more than the cores, since each spends some time waiting for the disk.
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(usable_cores() + 1)]
        self._in_hand: set[int] = set()
        self._last_batch = 0

    def __enter__(self) -> Self:
        cv2.setNumThreads(1)  # every core already has a photo of its own
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._store.database.wake()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while not self._stop.is_set():
            photo = None
            try:
                if isinstance(photo := self._store.database.wait_for(self._take), Waiting):
                    grade_waiting(self._store, self._grader, photo)
            except (OSError, sqlite3.Error) as error:  # as with a full disk; the photo still waits
                log.error("Could not record a grade, and will try again: %s", error)
                self._stop.wait(_SECONDS_BETWEEN_TRIES)
            if isinstance(photo, Waiting):
                with self._store.database.lock:
                    self._in_hand.remove(photo.id)

    def _take(self) -> Waiting | bool:
        """Runs under the database's lock. True means stop."""
        if self._stop.is_set():
            return True
        if photo := self._store.next_waiting(self._last_batch, self._in_hand):
            self._in_hand.add(photo.id)
            self._last_batch = photo.batch
        return photo or False
