"""Every FLARE process that Retigrade hosts starts here, to have FLARE's defaults corrected first."""

import logging
import os
import runpy
import shlex
import ssl
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from threading import Thread
from typing import Any

from nvflare.apis.fl_constant import FLContextKey
from nvflare.apis.job_launcher_spec import JobProcessArgs
from nvflare.app_common.job_launcher.process_launcher import ProcessJobLauncher
from nvflare.fuel.f3.drivers import net_utils
from nvflare.utils.job_launcher_utils import get_client_job_args, get_server_job_args

from retigrade.federation.flare.events import EVENTS_FILE, EventWriter
from retigrade.federation.flare.job import pace_streams
from retigrade.progress import log


def command_for(module: str, arguments: Sequence[str]) -> list[str]:
    """Runs one of FLARE's modules, for as long as this process lives. The workspace follows `-m` in `arguments`."""
    return [sys.executable, "-P", "-m", "retigrade.federation.flare.launcher", str(os.getpid()), module, *arguments]


def tls_context(authority: Path | str, certificate: Path | str, key: Path | str, is_server: bool) -> ssl.SSLContext:
    """Mutual TLS that trusts the kit's authority alone. FLARE's own would trust all of the system's too."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    # A certificate names a participant, not a host, and FLARE checks that name.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(authority)
    context.load_cert_chain(certificate, key)
    return context


class _Launcher(ProcessJobLauncher):  # type: ignore[misc]
    """Starts a job's process, and ends the one before it."""

    arguments: Sequence[str]
    _previous: Any = None

    def launch_job(self, job_meta: Any, fl_ctx: Any) -> Any:
        if self._previous and self._previous.adapter.poll() is None:
            self._previous.terminate()
        self._previous = super().launch_job(job_meta, fl_ctx)
        return self._previous

    def get_command(self, job_meta: Any, fl_ctx: Any) -> str:
        given = fl_ctx.get_prop(FLContextKey.JOB_PROCESS_ARGS)
        words = [str(word) for name in self.arguments if name in given for word in given[name]]
        options = given[JobProcessArgs.OPTIONS][1].split()
        return shlex.join(command_for(given[JobProcessArgs.EXE_MODULE][1], [*words, "--set", *options]))


class ServerLauncher(_Launcher):
    """For the controller."""

    arguments = get_server_job_args(include_exe_module=False, include_set_options=False)


class SiteLauncher(_Launcher):
    """For the executor."""

    arguments = get_client_job_args(include_exe_module=False, include_set_options=False)


def _context_for(params: dict[str, Any], ssl_server: bool) -> ssl.SSLContext | None:
    if not net_utils.ssl_required(params):
        return None
    side = "server" if params.get("server_cert") else "client"  # a kit has one certificate, for both ends
    return tls_context(params["ca_cert"], params[f"{side}_cert"], params[f"{side}_key"], ssl_server)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


def main() -> None:
    """Takes the arguments that `command_for` gives."""
    _, parent, module, *arguments = sys.argv
    Thread(target=_end_with, args=(int(parent),), daemon=True).start()
    workspace = Path(arguments[arguments.index("-m") + 1])
    log.addHandler(EventWriter(workspace / EVENTS_FILE))
    log.setLevel(logging.DEBUG)
    pace_streams()
    net_utils.get_ssl_context = _context_for
    if ".client." in module:
        from retigrade.federation.flare import guard

        guard.harden()
    elif module.endswith("server_train"):
        from retigrade.federation.flare import supervisor

        supervisor.harden(workspace)
    sys.argv = [module, *arguments]
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main()
