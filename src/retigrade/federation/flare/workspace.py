"""Turn a kit into the workspace that FLARE runs in."""

import json
import shutil
from pathlib import Path
from typing import Any

from retigrade.federation.flare.job import CONTROLLER, EXECUTOR, SETTINGS_FILE, HostSettings, SiteSettings
from retigrade.federation.kits import PROJECT, SERVER, Kit
from retigrade.federation.protocol import MOST_SITES
from retigrade.files import write_text

#: The role that jobs are submitted in. It may do nothing else, and there is no other.
ROLE = "lead"

_HERE = "retigrade.federation.flare"
_COMMON = "nvflare.app_common"
_RIGHTS = {"submit_job": "any", "byoc": "none", "shell_commands": "none", "operate": "none"}
# FLARE would let any account on the machine connect there, in the clear.
_INNER_PORT = {"scheme": "stcp", "resources": {"host": "127.0.0.1", "connection_security": "mtls"}}
_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(process)d %(name)s %(levelname)s %(message)s"}},
    "handlers": {"consoleHandler": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "loggers": {"root": {"level": "WARNING", "handlers": ["consoleHandler"]}},
}


def write_workspace(folder: Path, kit: Kit, settings: HostSettings | SiteSettings) -> None:
    """Write the server's or a site's into `folder`, which must not exist."""
    (folder / "startup").mkdir(0o700, parents=True)
    for file in (kit.authority, kit.certificate, kit.key):
        shutil.copy(file, folder / "startup")
    tls = {"ssl_private_key": kit.key.name, "ssl_cert": kit.certificate.name, "ssl_root_cert": kit.authority.name}
    is_server = isinstance(settings, HostSettings)
    startup, resources = (_server if is_server else _site)(kit, tls | {"connection_security": "mtls"})
    # A site accepts one fixed job, which needs no signature.
    common = {"format_version": 2, "require_signed_jobs": False}
    files = {
        f"startup/fed_{'server' if is_server else 'client'}.json": common | startup,
        "local/resources.json": {"format_version": 2, "class_list_enforcement_mode": "enforce"} | resources,
        "local/authorization.json": {"format_version": "1.0", "permissions": {ROLE: _RIGHTS}},
        # A job's process talks only to its own site's, so that each kit has one connection to the coordinator.
        "local/comm_config.json": {"backbone_conn_gen": 1, "allow_adhoc_conns": False, "internal": _INNER_PORT},
        "local/log_config.json": _LOGGING,
    }
    for name, values in files.items():
        write_text(folder / name, json.dumps(values, indent=2))
    write_text(folder / SETTINGS_FILE, settings.model_dump_json(indent=2))


def _server(kit: Kit, tls: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    # `supervisor.harden` opens the real address.
    service = {"target": f"127.0.0.1:{kit.settings.port}", "scheme": "http"}
    resources = {
        "class_allow_list": [CONTROLLER],
        "servers": [{"admin_storage": "transfer", "max_num_clients": MOST_SITES, "admin_timeout": 60.0}],
        "components": [
            _component(
                "job_scheduler",
                f"{_COMMON}.job_schedulers.job_scheduler.DefaultJobScheduler",
                max_jobs=10_000,
                max_schedule_count=1,
            ),
            _component(
                "job_manager", "nvflare.apis.impl.job_def_manager.SimpleJobDefManager", job_store_id="job_store"
            ),
            _component("job_store", f"{_HERE}.supervisor.JobStore"),
            _component("process_launcher", f"{_HERE}.launcher.ServerLauncher"),
            _component("supervisor", f"{_HERE}.supervisor.Supervisor"),
        ],
    }
    return {"servers": [{"name": PROJECT, "service": service, **tls}]}, resources


def _site(kit: Kit, tls: dict[str, str]) -> tuple[dict[str, Any], dict[str, Any]]:
    service = {"target": f"{kit.settings.host}:{kit.settings.port}", "scheme": "http"}
    resources = {
        "class_allow_list": [EXECUTOR],
        "allow_log_streaming": False,
        "client": {"maint_msg_timeout": 30.0},
        "components": [
            _component(
                "resource_manager",
                f"{_COMMON}.resource_managers.list_resource_manager.ListResourceManager",
                resources={},
            ),
            _component("process_launcher", f"{_HERE}.launcher.SiteLauncher"),
            _component("app_deployer", f"{_HERE}.guard.OnlyOurJob"),
            _component("connection_watch", f"{_HERE}.guard.ConnectionWatch"),
        ],
    }
    client = {**tls, "fqsn": kit.settings.name, "is_leaf": True}
    return {"servers": [{"name": PROJECT, "service": service, "identity": SERVER}], "client": client}, resources


def _component(name: str, path: str, **arguments: object) -> dict[str, Any]:
    return {"id": name, "path": path, "args": arguments}
