"""`federate join`: ask the coordinator for work, do it, and keep a record of what was sent."""

import json
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Event, Thread

from pydantic import ValidationError

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import TableOptions, grade_counts
from retigrade.errors import RetigradeError
from retigrade.federation.aggregation import Weights
from retigrade.federation.kits import Kit, open_kit
from retigrade.federation.link import Link, connecting, why_unreachable
from retigrade.federation.local import Local
from retigrade.federation.messages import (
    FROM_COORDINATOR,
    Answer,
    Ask,
    Finish,
    Order,
    Receipt,
    Score,
    Train,
    Wait,
    pack,
    unpack,
)
from retigrade.federation.shared_model import recipe_for_sites, save_shared_model
from retigrade.models.folder import check_free, checksum
from retigrade.models.record import make_run_folder
from retigrade.progress import log
from retigrade.training.hardware import return_freed_memory
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.run import Trained, only_run

SENT_FILE = "sent.jsonl"
_SECONDS_BETWEEN_BEATS = 2
_SECONDS_BETWEEN_LINES = 30


def join(kit: Path, data: Data, out: Path, *, table: TableOptions | None = None, overwrite: bool = False) -> Trained:
    opened = open_kit(kit, of_coordinator=False)
    check_free(out, overwrite)
    why_unreachable(opened)  # a foreign kit should fail before the photos are read
    dataset = load_data(data, table)
    photos = graded_photos(dataset)
    run_folder = make_run_folder(out)
    with only_run(run_folder):
        local = Local(opened.card.name, photos, run_folder / "cache")
        checked = local.data(load_recipe("fedddr"))
        usable = grade_counts(photo for photo, split in zip(checked.photos, checked.splits, strict=True) if split)
        log.info("The data is usable: %d photos, by grade %s", sum(usable), usable)
        log.info("All that is sent is recorded in %s", run_folder / SENT_FILE)
        Site(opened, local, run_folder, out).run()
    return Trained.of(out, checked.unreadable + len(dataset.missing))


class Site:
    def __init__(
        self,
        kit: Kit,
        local: Local,
        run_folder: Path,
        out: Path | None,
        turn: AbstractContextManager[object] | None = None,
    ) -> None:
        """With no `out`, the finished model is not saved. Work is done only while `turn` is held."""
        self._kit, self._local, self._out, self._turn = kit, local, out, turn or nullcontext()
        self._sent = run_folder / SENT_FILE
        self._holds = ""
        self._shared: Weights = {}
        self._progress = 0.0
        self._is_unwanted = Event()
        self._last_line = -float("inf")

    def run(self) -> None:
        with connecting(self._kit) as link:
            order = None
            while not isinstance(order, Finish):
                order = self._next_order(link)
                with self._beating(link, order.job), self._turn:
                    done = self._do(order)
                    return_freed_memory()
                if done:
                    self._answer(link, *done)

    def _next_order(self, link: Link) -> Order:
        while True:
            order, weights = self._exchange(link, Ask(holds=self._holds)) or (None, b"")
            if order is None:
                self._pause()
            elif isinstance(order, Wait):
                self._now_and_then("Connected; waiting for the coordinator's next round")
            else:
                if weights:
                    self._holds, self._shared = checksum(weights), unpack(weights)
                if self._holds != order.weights:
                    raise RetigradeError("the coordinator's weights differ from their checksum")
                return order

    def _do(self, order: Order) -> tuple[Answer, bytes] | None:
        if isinstance(order, Train):
            return self._train(order)
        if isinstance(order, Score):
            return self._local.score(order, self._shared), b""
        if self._out:
            log.info("Training is over; exporting the model")
            record = self._local.data(recipe_for_sites(order.recipe)).record
            save_shared_model(self._out, self._shared, order, replace(record, extent="partial"))
        return Receipt(job=order.job), b""

    def _train(self, order: Train) -> tuple[Answer, bytes] | None:
        log.info("Round %d: training", order.round)
        for made in self._local.train(order, self._shared):
            if not isinstance(made, float):
                return made[0], pack(made[1])
            if self._is_unwanted.is_set():
                log.info("Round %d: the coordinator has moved on", order.round)
                break
            self._progress = made
            self._now_and_then(f"Round {order.round}: {made:.0%}")
        return None

    def _answer(self, link: Link, answer: Answer, weights: bytes) -> None:
        """The record is written first, so nothing can leave without a line in it."""
        line = {"time": datetime.now(UTC).isoformat(timespec="seconds"), **answer.model_dump()}
        line |= {"weights": {"bytes": len(weights), "sha256": checksum(weights)}} if weights else {}
        with self._sent.open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")
        # After the last answer the coordinator may be gone before its reply.
        while not self._exchange(link, answer, weights) and not isinstance(answer, Receipt):
            self._pause()

    def _exchange(self, link: Link, message: Ask | Answer, weights: bytes = b"") -> tuple[Wait | Order, bytes] | None:
        if (parcel := link.exchange((message.model_dump_json(), weights))) is None:
            return None
        try:
            reply = FROM_COORDINATOR.validate_json(parcel[0])
        except ValidationError:
            raise RetigradeError(
                "refused an order that is not to train, score or finish; both sides need the same Retigrade release"
            ) from None
        if isinstance(reply, Wait) and reply.note:
            log.warning("%s", reply.note)
        return reply, parcel[1]

    @contextmanager
    def _beating(self, link: Link, job: str) -> Iterator[None]:
        """Report progress, which also shows that this site is alive."""
        over, self._is_unwanted, self._progress = Event(), Event(), 0.0

        def beat(is_unwanted: Event) -> None:
            while not over.wait(_SECONDS_BETWEEN_BEATS):
                with suppress(RetigradeError):  # the next order will raise it again
                    reply = self._exchange(link, Ask(job=job, progress=self._progress))
                    if reply and reply[0].job != job:
                        is_unwanted.set()

        Thread(target=beat, args=(self._is_unwanted,), daemon=True).start()
        try:
            yield
        finally:
            over.set()

    def _pause(self) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            cause = why_unreachable(self._kit)
            self._now_and_then(f"{cause}; trying again" if cause else "Connecting to the coordinator")
        time.sleep(0.2)

    def _now_and_then(self, line: str) -> None:
        if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info("%s", line)
