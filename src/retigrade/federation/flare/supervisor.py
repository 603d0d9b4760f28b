"""The lasting server process of `serve`. FLARE resumes no job, so this submits one whenever none is running."""

import asyncio
import io
import math
import time
import zipfile
from collections import Counter
from http import HTTPStatus
from pathlib import Path
from threading import Thread
from typing import Any

from aiohttp import web
from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.job_def import JobMetaKey, RunStatus
from nvflare.app_common.storages.filesystem_storage import FilesystemStorage
from nvflare.fuel.f3.drivers.aio_http_driver import AioHttpDriver, WsConnection
from nvflare.fuel.f3.drivers.driver_params import DriverParams
from nvflare.fuel.hci.security import get_certificate_common_name
from nvflare.private.fed.server import fed_server
from nvflare.private.fed.server.job_meta_validator import JobMetaValidator

from retigrade.federation.flare.events import report_end
from retigrade.federation.flare.job import (
    ATTENDANCE_FILE,
    REGROUP_FILE,
    SETTINGS_FILE,
    TASK,
    Attendance,
    HostSettings,
    job_files,
)
from retigrade.federation.flare.workspace import ROLE
from retigrade.federation.kits import PROJECT, SERVER
from retigrade.federation.protocol import quorum_of
from retigrade.files import write_text
from retigrade.progress import NowAndThen, first_few, log

_SECONDS_OF_SILENCE = 90
# A site sends a heartbeat every 2 s.
_SECONDS_TO_SHOW_LIFE = 15
_SECONDS_TO_START = 1800
_MOST_FAILED_JOBS = 5


def harden(workspace: Path) -> None:
    """Call before FLARE starts: listen on one address alone, for no administrator, and for each kit once."""
    host, open_cell = _settings(workspace), fed_server.Cell
    fed_server.Cell = lambda **given: open_cell(**given | {"root_url": [f"http://{host.address}:{host.port}"]})
    _refuse_second_connections()


def _refuse_second_connections() -> None:
    """FLARE would give each kit's place to whichever of two hospitals connected last, by turns."""
    connections, heard = Counter[str](), dict[str, float]()
    accept, process_frame = AioHttpDriver._websocket_handler, WsConnection.process_frame

    def note_frame(connection: Any, frame: Any) -> None:
        heard[connection.conn_props.get(DriverParams.PEER_CN.value)] = time.monotonic()
        process_frame(connection, frame)

    async def accept_one(driver: Any, request: Any) -> Any:
        site, asked = get_certificate_common_name(request.get_extra_info("peercert")), time.monotonic()
        # A machine that crashed leaves its connection open, but silent.
        while connections[site] and time.monotonic() - asked < _SECONDS_TO_SHOW_LIFE:
            if heard.get(site, -math.inf) > asked:
                log.warning("Refused a second connection with the kit of %s", site)
                return web.Response(status=HTTPStatus.CONFLICT)
            await asyncio.sleep(0.1)
        connections[site] += 1
        try:
            return await accept(driver, request)
        finally:
            connections[site] -= 1

    AioHttpDriver._websocket_handler, WsConnection.process_frame = accept_one, note_frame


class JobStore(FilesystemStorage):  # type: ignore[misc]
    """In the workspace, which is the process's working folder."""

    def __init__(self) -> None:
        super().__init__(root_dir=str(Path.cwd()))


class Supervisor(FLComponent):  # type: ignore[misc]
    """Waits for the sites, and keeps a job running with them."""

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        """Start with the server."""
        if event_type == EventType.SYSTEM_START:
            self._engine, self._workspace = fl_ctx.get_engine(), Path.cwd()
            self._host = _settings(self._workspace)
            self._attendance = Attendance(names=self._host.sites, connected=[])
            Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        host, failures = self._host, 0
        log.info("Listening on %s:%d for %s", host.address, host.port, first_few(host.sites, 10))
        try:
            self._gather(host.start_wait)
            while failures < _MOST_FAILED_JOBS:
                job, submitted = self._submit(), time.monotonic()
                while self._is_running(job, is_overdue=time.monotonic() - submitted > _SECONDS_TO_START):
                    self._take_attendance()
                marker = self._workspace / REGROUP_FILE
                failures = 0 if marker.exists() else failures + 1
                marker.unlink(missing_ok=True)
                self._gather(0)
            report_end(f"FLARE's job failed {failures} times in a row; see flare.log in the .run folders of both sides")
        except Exception as error:
            report_end(f"could not run FLARE's job: {error!r}")
            raise

    def _gather(self, seconds: float) -> None:
        """Wait for all sites, but once a quorum is there, for only so many seconds more."""
        deadline, line = math.inf, NowAndThen()
        while missing := first_few(sorted(set(self._take_attendance().names) - set(self._attendance.connected)), 10):
            needed = quorum_of(len(self._attendance.names), self._host.quorum, self._host.masked)
            now = time.monotonic()
            deadline = min(deadline, now + seconds) if len(self._attendance.connected) >= needed else math.inf
            if now >= deadline:
                log.warning("Starting without %s, which may join later", missing)
                return
            if line.is_due():
                log.info("Waiting for %s", missing)

    def _take_attendance(self) -> Attendance:
        """Pauses for a moment first."""
        time.sleep(0.2)
        cell, recently = self._engine.server.cell.core_cell, time.time() - _SECONDS_OF_SILENCE / 2
        clients = [client for client in self._engine.get_clients() if client.last_connect_time > recently]
        connected = {client.name for client in clients if cell.is_cell_connected(client.name)}
        if changed := connected ^ set(self._attendance.connected):
            self._attendance = Attendance(
                names=sorted({*self._attendance.names, *connected}), connected=sorted(connected)
            )
            write_text(self._workspace / ATTENDANCE_FILE, self._attendance.model_dump_json())
        for site in sorted(changed):
            log.info("%s has %s", site, "joined" if site in connected else "left")
        return self._attendance

    def _submit(self) -> str:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for name, text in job_files(self._attendance.connected, 1).items():
                archive.writestr(f"{TASK}/{name}", text)
            for folder in {parent for name in archive.namelist() for parent in Path(name).parents[:-1]}:
                archive.mkdir(folder.as_posix())
        is_valid, error, meta = JobMetaValidator().validate(TASK, content.getvalue())
        assert is_valid, error
        meta |= {
            JobMetaKey.JOB_FOLDER_NAME.value: TASK,
            JobMetaKey.SUBMITTER_NAME.value: SERVER,
            JobMetaKey.SUBMITTER_ORG.value: PROJECT,
            JobMetaKey.SUBMITTER_ROLE.value: ROLE,
        }
        with self._engine.new_context() as context:
            return str(self._engine.job_def_manager.create(meta, content.getvalue(), context)[JobMetaKey.JOB_ID.value])

    def _is_running(self, job: str, is_overdue: bool) -> bool:
        """FLARE's status stays RUNNING while it waits to hear from a site that is gone."""
        if job in self._engine.run_processes:
            return True
        with self._engine.new_context() as context:
            status = self._engine.job_def_manager.get_job(job, context).meta[JobMetaKey.STATUS.value]
        is_starting = status in (RunStatus.SUBMITTED.value, RunStatus.DISPATCHED.value)
        if is_starting and is_overdue:
            raise TimeoutError("it did not start; see flare.log in the .run folder")
        return is_starting or job in self._engine.run_processes


def _settings(workspace: Path) -> HostSettings:
    return HostSettings.model_validate_json((workspace / SETTINGS_FILE).read_bytes())
