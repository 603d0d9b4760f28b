"""What keeps all but Retigrade's own job out of a site that `join` hosts.

FLARE's rights are not enough: a site checks them only where the server's message asks it to.
"""

import io
import json
import os
import time
import zipfile
from threading import Thread
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.private.defs import TrainingTopic
from nvflare.private.fed import authenticator
from nvflare.private.fed.client import fed_client_base
from nvflare.private.fed.client.admin_commands import AbortCommand, AdminCommands
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors
from nvflare.private.fed.utils.app_deployer import AppDeployer

from retigrade.federation.flare.engine import DISCONNECTED
from retigrade.federation.flare.events import report_end
from retigrade.federation.flare.job import SITE_CONFIG
from retigrade.federation.kits import SERVER

#: All that a site's lasting process answers. FLARE's other requests run shell commands, or describe the machine.
TOPICS = {
    TrainingTopic.CHECK_RESOURCE,
    TrainingTopic.CANCEL_RESOURCE,
    TrainingTopic.DEPLOY,
    TrainingTopic.START_JOB,
    TrainingTopic.NOTIFY_JOB_STATUS,
    TrainingTopic.ABORT,
}

_CONFIG_FILE = "config/config_fed_client.json"
_SECONDS_WITHOUT_CONNECTION = 30


def harden() -> None:
    """Call before FLARE starts."""
    processors = ClientRequestProcessors.request_processors
    processors[:] = [processor for processor in processors if TOPICS.issuperset(processor.get_topics())]
    # The job's process would also hand over its errors, and take a logging configuration, which can name any class.
    AdminCommands.commands[:] = [AbortCommand()]
    fed_client_base.NetAgent = _NoAgent
    # FLARE would look up a route to a private address, and tell the server this machine's own.
    authenticator._get_client_ip = lambda: "0.0.0.0"


class _NoAgent:
    """In place of FLARE's network diagnostics, which can make a site connect elsewhere."""

    def __init__(self, cell: object) -> None:
        pass

    def close(self) -> None:
        pass


def is_our_job(app: bytes) -> bool:
    """Whether a zipped app holds the executor's configuration, unchanged, and nothing else."""
    try:
        with zipfile.ZipFile(io.BytesIO(app)) as archive:
            files = [name for name in archive.namelist() if name != "config/"]
            return files == [_CONFIG_FILE] and json.loads(archive.read(_CONFIG_FILE)) == SITE_CONFIG
    except zipfile.BadZipFile, ValueError:
        return False


class OnlyOurJob(AppDeployer):  # type: ignore[misc]
    """Refuses any other job, and ends the site's command with the cause."""

    def deploy(self, workspace: Any, job_id: str, job_meta: Any, app_name: str, app_data: bytes, fl_ctx: Any) -> Any:
        """Returns FLARE's text for an error, if there is one."""
        if is_our_job(app_data):
            return super().deploy(workspace, job_id, job_meta, app_name, app_data, fl_ctx)
        report_end("refused a job that is not Retigrade's own; both sides need the same Retigrade release")
        return "not Retigrade's job"


class ConnectionWatch(FLComponent):  # type: ignore[misc]
    """FLARE tries for ever to connect, and does not say why it cannot. `join` can, so this hands back to it."""

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        """Start watching once there is a connection to watch."""
        if event_type == EventType.SYSTEM_BOOTSTRAP:
            Thread(target=_exit_when_alone, args=(fl_ctx.get_engine().client.cell.core_cell,), daemon=True).start()


def _exit_when_alone(cell: Any) -> None:
    connected = time.monotonic()
    while time.monotonic() - connected < _SECONDS_WITHOUT_CONNECTION:
        time.sleep(0.5)
        connected = time.monotonic() if cell.is_cell_connected(SERVER) else connected
    os._exit(DISCONNECTED)
