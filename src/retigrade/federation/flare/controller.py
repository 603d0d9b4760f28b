"""The job's server side: the coordinator, with FLARE's tasks as its way to the sites."""

import math
import pickle
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any

from nvflare.apis.controller_spec import Task
from nvflare.apis.fl_constant import ReturnCode
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable, make_reply
from nvflare.fuel.utils.buffer_list import ConsumableBufferList

from retigrade.errors import RetigradeError
from retigrade.federation.flare.events import report_end
from retigrade.federation.flare.job import (
    ATTENDANCE_FILE,
    PLAN_FOLDER,
    REGROUP_FILE,
    SETTINGS_FILE,
    TASK,
    Attendance,
    HostSettings,
    pace_streams,
)
from retigrade.federation.protocol import Order
from retigrade.progress import log

_SECONDS_OF_SILENCE = 90
_SECONDS_BETWEEN_PINGS = 1
_SECONDS_FOR_A_PING = 30


class _JobEnds(BaseException):
    """The run goes on in the next job, from its checkpoint."""


class RetigradeController(Controller):  # type: ignore[misc]
    """Trains the plan that the job carries, or the one that `serve` names."""

    def __init__(self) -> None:
        super().__init__()
        pace_streams()
        # FLARE formats each upload for a debug line that it never writes, at 10 ms a megabyte.
        ConsumableBufferList.__repr__ = object.__repr__

    def start_controller(self, fl_ctx: Any) -> None:
        """FLARE requires it."""

    def stop_controller(self, fl_ctx: Any) -> None:
        """FLARE requires it."""

    def control_flow(self, abort_signal: Any, fl_ctx: Any) -> None:
        """Run the rounds to their end, or until the job must make way for one with more sites."""
        sites = _FlareSites(self, abort_signal, fl_ctx)
        try:
            _coordinate(sites, fl_ctx.get_workspace(), fl_ctx.get_job_id())
        except _JobEnds:
            pass
        except Exception as error:
            report_end(str(error) if isinstance(error, RetigradeError | OSError) else repr(error))
            raise
        else:
            report_end()
        finally:
            sites.is_over = True


def _coordinate(sites: _FlareSites, workspace: Any, job: str) -> None:
    # Importing PyTorch takes seconds, in which the sites can start.
    from retigrade.federation.coordinator import Coordinator
    from retigrade.federation.plan import Plan
    from retigrade.models.folder import run_folder
    from retigrade.models.record import Record

    if (file := Path(workspace.get_root_dir(), SETTINGS_FILE)).exists():
        host = HostSettings.model_validate_json(file.read_bytes())
        Coordinator(sites, host.plan, host.out, pickle.loads(host.record.read_bytes())).run()
        return
    plan, results = Path(workspace.get_app_dir(job), PLAN_FOLDER), Path(workspace.get_result_root(job))
    # FLARE deletes a job's folder, so the checkpoint lies outside it, where the same job finds it again.
    out = Path(workspace.get_root_dir(), "retigrade", Plan.read(plan).run[:16], "model")
    Coordinator(sites, plan, out, Record("none")).run()
    shutil.copytree(out, results / "model")
    for name in ("report.html", "metrics.csv"):
        shutil.copy(run_folder(out) / name, results)


@dataclass
class _Peer:
    """One site of this job."""

    #: It counts as there while its job starts.
    heard: float
    has_answered: bool = False
    progress: float = 0
    #: The checksum of the weights that it has.
    holds: str = ""
    task: Any = None
    #: Orders with a lower serial number are not wanted from it.
    wanted_from: int = 0
    note: str = ""
    ping_now: Event = field(default_factory=Event)


class _FlareSites:
    """`summation.Sites`. FLARE takes minutes to miss a site, so each one is also pinged."""

    def __init__(self, controller: Any, abort_signal: Any, context: Any) -> None:
        self._controller, self._abort_signal, self._context = controller, abort_signal, context
        self._engine, self._workspace = context.get_engine(), Path(context.get_workspace().get_root_dir())
        self._peers = {client.name: _Peer(time.monotonic()) for client in self._engine.get_clients()}
        self._results: SimpleQueue[tuple[str, Any, str, Any]] = SimpleQueue()
        self._order: Order | None = None
        self._serial = 0
        self.is_over = False
        for site in self._peers:
            Thread(target=self._ping, args=(site,), daemon=True).start()

    @property
    def names(self) -> Sequence[str]:
        return sorted({*self._peers, *self._attendance().names})

    def present(self) -> Mapping[str, float]:
        now = time.monotonic()
        return {site: peer.progress for site, peer in self._peers.items() if now - peer.heard < _SECONDS_OF_SILENCE}

    def send(self, site: str, order: Order, weights: bytes) -> None:
        if order != self._order:
            self._order, self._serial = order, self._serial + 1
        peer, named = self._peers[site], getattr(order, "weights", "")
        data = {"order": order.model_dump_json(), "serial": self._serial}
        data |= {"weights": weights} if named not in ("", peer.holds) else {}
        # Until it answers, it may hold either.
        peer.holds, peer.progress = "" if "weights" in data else peer.holds, 0
        peer.task = Task(TASK, Shareable(data), result_received_cb=partial(self._on_result, site, named))
        self._controller.send(peer.task, self._context, [site])
        peer.ping_now.set()

    def withdraw(self, site: str, cause: str = "") -> None:
        peer = self._peers[site]
        if peer.task:
            self._controller.cancel_task(peer.task)
            peer.task = None
        if cause:
            peer.wanted_from, peer.note = self._serial + 1, cause

    def receive(self) -> tuple[str, str, bytes] | None:
        if self._abort_signal.triggered:
            raise _JobEnds
        with suppress(Empty):
            site, task, weights, result = self._results.get(timeout=0.2)
            # FLARE keeps a result for a while, but need not keep its arrays.
            peer, text, arrays = self._peers[site], result.get("answer"), result.pop("arrays", b"")
            if task is peer.task:
                peer.task, peer.holds = None, weights or peer.holds
                return site, str(text), bytes(arrays) if isinstance(arrays, bytes | bytearray | memoryview) else b""
        return None

    def admit_newcomers(self) -> None:
        """FLARE lets no site into a job that is running."""
        if newcomers := sorted(set(self._attendance().connected) - self.present().keys()):
            log.info("Starting a new job, to take in %s", ", ".join(newcomers))
            (self._workspace / REGROUP_FILE).touch()
            raise _JobEnds

    def _attendance(self) -> Attendance:
        file = self._workspace / ATTENDANCE_FILE
        return (
            Attendance.model_validate_json(file.read_bytes()) if file.exists() else Attendance(names=[], connected=[])
        )

    def _on_result(self, site: str, weights: str, client_task: Any, fl_ctx: Any) -> None:
        self._results.put((site, client_task.task, weights, client_task.result))

    def _ping(self, site: str) -> None:
        peer = self._peers[site]
        while not self.is_over:
            peer.ping_now.clear()
            note, peer.note = peer.note, ""
            ping = {"wanted_from": max(self._serial, peer.wanted_from), "has_task": bool(peer.task), "note": note}
            with self._engine.new_context() as context:
                replies = self._engine.send_aux_request(
                    [site], TASK, Shareable(ping), _SECONDS_FOR_A_PING, context, optional=True
                )
            reply = (replies or {}).get(site) or make_reply(ReturnCode.TIMEOUT)
            code = reply.get_return_code()
            if code == ReturnCode.OK and isinstance(progress := reply.get("progress"), float):
                peer.heard, peer.has_answered, peer.progress = time.monotonic(), True, progress
            elif code != ReturnCode.TIMEOUT and peer.has_answered:  # its connection is closed
                peer.heard = -math.inf
            peer.ping_now.wait(_SECONDS_BETWEEN_PINGS)
