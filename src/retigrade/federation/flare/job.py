"""The job, and the settings that each side's operator gives it."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from retigrade.datasets.records import TableOptions

CONTROLLER = "retigrade.federation.flare.controller.RetigradeController"
EXECUTOR = "retigrade.federation.flare.executor.RetigradeExecutor"
#: FLARE's name for all of the job's tasks, and the topic of its pings.
TASK = "retigrade"
SERVER_APP, SITE_APP = "coordinator", "site"
#: In the server's app, where the job was exported.
PLAN_FOLDER = "plan"
#: In a FLARE workspace. No job can write there.
SETTINGS_FILE = "local/retigrade.json"
#: In the workspace of `serve`: who belongs and who is connected; and the sign that a job ended to admit a site.
ATTENDANCE_FILE, REGROUP_FILE = "attendance.json", "regroup"

SITE_CONFIG = {
    "format_version": 2,
    "executors": [{"tasks": [TASK], "executor": {"path": EXECUTOR}}],
    # Seconds without progress.
    "get_task_timeout": 120,
    "submit_task_result_timeout": 120,
    "task_check_timeout": 60,
    "task_check_interval": 1,
    "max_runner_sync_timeout": 600,
}
_SERVER_CONFIG = {
    "format_version": 2,
    "workflows": [{"id": TASK, "path": CONTROLLER}],
    # The executor waits for a ping before it asks again.
    "server": {"task_request_interval": 0.001},
    # The controller decides when too few sites are left.
    "dead_client_grace_period": 1e9,
}


class SiteSettings(BaseModel):
    """What a site's operator has decided. Paths are absolute."""

    data: list[Path] = []
    table: TableOptions | None = None
    #: A pickle of the photos, in place of `data`, from a parent process that has read them.
    photos: Path | None = None
    #: For the cache and the records.
    folder: Path
    out: Path | None
    #: Whether a job may replace a model that is already in `out`.
    overwrite: bool = True
    #: The privacy budget, which holds if this file exists.
    budget: Path
    fewest_photos: int
    allow_unmasked: bool
    #: A lock that sites on one CPU take turns at.
    turn: Path | None = None


class HostSettings(BaseModel):
    """What `serve` tells the processes that it starts. Paths are absolute."""

    plan: Path
    out: Path
    #: A pickle of the photos that the model is known to have seen.
    record: Path
    address: str
    port: int
    sites: list[str]
    quorum: float
    masked: bool
    start_wait: float


class Attendance(BaseModel):
    """The sites, as the lasting server process sees them."""

    names: list[str]
    connected: list[str]


def job_files(sites: Sequence[str], fewest: int) -> dict[str, str]:
    """The job's configuration, by path. It names two classes that each side has installed, and holds no code."""
    meta: dict[str, Any] = {
        "name": TASK,
        "resource_spec": {},
        "min_clients": fewest,
        "deploy_map": {SERVER_APP: ["server"], SITE_APP: list(sites)} if sites else {SERVER_APP: ["@ALL"]},
    }
    files = {
        "meta.json": meta,
        f"{SERVER_APP}/config/config_fed_server.json": _SERVER_CONFIG,
        f"{SITE_APP if sites else SERVER_APP}/config/config_fed_client.json": SITE_CONFIG,
    }
    return {name: json.dumps(values, indent=2) + "\n" for name, values in files.items()}


def pace_streams() -> None:
    """Keep at most 2 MB on its way, unless the operator has chosen otherwise.

    FLARE would queue 64 MB at once. On a slow link, its timeouts then run out while the upload still makes progress,
    and every other message waits behind it.
    """
    sizes = {"WINDOW_SIZE": 2 << 20, "ACK_INTERVAL": 1 << 19, "CHUNK_SIZE": 1 << 19}
    for name, value in (sizes | {"RETRY_WAIT": 60, "RETRY_TIMEOUT": 180, "ACK_PROGRESS_TIMEOUT": 120}).items():
        os.environ.setdefault(f"NVFLARE_STREAMING_{name}", str(value))
