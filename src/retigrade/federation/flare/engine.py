"""Start one of FLARE's lasting processes, follow what it reports, and end it with all that it started."""

import logging
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from retigrade.errors import RetigradeError
from retigrade.federation.flare.events import EVENTS_FILE, EventReader
from retigrade.federation.flare.job import HostSettings, SiteSettings
from retigrade.federation.flare.launcher import command_for
from retigrade.federation.flare.workspace import write_workspace
from retigrade.federation.kits import PROJECT, Kit
from retigrade.progress import log

#: A site's process exits with this when it has had no connection for a while.
DISCONNECTED = 75

# glibc would hand each large buffer back to the system, and fault it in again for the next.
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}


class DisconnectedError(RetigradeError):
    """A site has lost its coordinator."""


class Engine:
    """A context in which the server or a site runs. FLARE's own warnings go to flare.log, in `run_folder`."""

    def __init__(
        self, kit: Kit, settings: HostSettings | SiteSettings, run_folder: Path, is_quiet: bool = False
    ) -> None:
        """One that `is_quiet` shows only warnings. Those, and its errors, start with its name."""
        self._kit, self._settings = kit, settings
        self._workspace, self._log = run_folder.resolve() / "flare", run_folder / "flare.log"
        self._least_level, self._prefix = (logging.WARNING, f"{kit.settings.name}: ") if is_quiet else (0, "")
        self._has_finished, self._failure = False, ""

    def __enter__(self) -> Self:
        shutil.rmtree(self._workspace, ignore_errors=True)
        write_workspace(self._workspace, self._kit, self._settings)
        self._events = EventReader(self._workspace / EVENTS_FILE)
        side = "server" if isinstance(self._settings, HostSettings) else "client"
        arguments = ["-m", str(self._workspace), "-s", f"fed_{side}.json", "--set", "secure_train=true"]
        arguments += [
            f"uid={self._kit.settings.name}",
            f"org={PROJECT}",
            "config_folder=config",
            "heart_beat_interval=2",
        ]
        with self._log.open("a") as file:
            # In a session of its own, so that Ctrl-C reaches only the command, which ends it.
            self._process = subprocess.Popen(
                command_for(f"nvflare.private.fed.app.{side}.{side}_train", arguments),
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                env=_KEEP_FREED_MEMORY | dict(os.environ),
            )
        return self

    def __exit__(self, *_: object) -> None:
        """FLARE's own shutdown waits minutes for an upload. All that counts is written whole, so killing is safe."""
        started = psutil.Process(self._process.pid).children(recursive=True) if self._process.poll() is None else []
        for process in (*started, self._process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        shutil.rmtree(self._workspace, ignore_errors=True)

    def has_finished(self) -> bool:
        """Show what is new. Raises RetigradeError once its work has failed, or it has stopped."""
        code = self._process.poll()
        for event in self._events.new():
            if event.is_end and event.level >= logging.ERROR:
                self._failure = self._failure or event.message
            self._has_finished |= event.is_end
            if not event.is_end and event.level >= self._least_level:
                log.log(event.level, "%s%s", self._prefix, event.message)
        if self._failure:
            raise RetigradeError(self._prefix + self._failure)
        if code is not None and not self._has_finished:
            if code == DISCONNECTED:
                raise DisconnectedError(f"{self._prefix}lost the connection to the coordinator")
            raise RetigradeError(f"{self._prefix}FLARE stopped; see {self._log}. The same command resumes the run.")
        return self._has_finished
