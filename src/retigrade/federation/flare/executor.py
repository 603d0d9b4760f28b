"""The job's site side: FLARE's tasks go to a `Site`, under the settings of the site's own operator."""

import gc
import json
import pickle
from pathlib import Path
from threading import Event, Timer
from typing import Any

from filelock import FileLock
from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.shareable import Shareable

from retigrade.errors import RetigradeError
from retigrade.federation.flare.events import report_end
from retigrade.federation.flare.job import SETTINGS_FILE, TASK, SiteSettings, pace_streams
from retigrade.federation.masking import Credentials
from retigrade.federation.protocol import Refusal
from retigrade.federation.site import RefusedError, Site
from retigrade.progress import NowAndThen, log

_SECONDS_BETWEEN_REQUESTS = 5
_SECONDS_FOR_LAST_ANSWER = 10


class RetigradeExecutor(Executor):  # type: ignore[misc]
    """Takes no arguments, so that a job decides nothing about the site's data or its privacy."""

    def __init__(self) -> None:
        super().__init__()
        pace_streams()
        self._site: Site | None = None
        self._failure: str | None = None
        self._has_task = Event()
        self._wanted_from = 0
        self._progress = 0.0
        self._line = NowAndThen()

    def handle_event(self, event_type: str, fl_ctx: Any) -> None:
        """Answer pings, ask for a task when one says that there is one, and end after the last answer has left."""
        if event_type == EventType.START_RUN:
            fl_ctx.get_engine().register_aux_message_handler(topic=TASK, message_handle_func=self._on_ping)
        elif event_type == EventType.BEFORE_PULL_TASK:
            if not self._has_task.wait(_SECONDS_BETWEEN_REQUESTS):
                self._now_and_then("Connected; waiting for the coordinator's next round")
            self._has_task.clear()
        elif event_type == EventType.AFTER_SEND_TASK_RESULT and self._has_ended:
            report_end(self._failure)

    def execute(self, task_name: str, shareable: Any, fl_ctx: Any, abort_signal: Any) -> Any:
        """Answer one order."""

        def progress(share: float) -> None:
            if abort_signal.triggered or shareable["serial"] < self._wanted_from:
                raise RefusedError("unwanted")
            self._progress = share
            self._now_and_then(f"Training: {share:.0%}")

        self._progress = 0.0
        try:
            self._site = self._site or _site_in(Path(fl_ctx.get_workspace().get_root_dir()))
        except Exception as error:
            self._failure = str(error) if isinstance(error, RetigradeError | OSError) else repr(error)
            answer, arrays = Refusal(cause="failed").model_dump_json(), b""
        else:
            answer, arrays = self._site.answer(shareable["order"], bytes(shareable.pop("weights", b"")), progress)
            self._failure = self._site.failure
        if self._has_ended:  # the coordinator may be gone before it confirms the answer
            timer = Timer(_SECONDS_FOR_LAST_ANSWER, report_end, [self._failure])
            timer.daemon = True
            timer.start()
        return Shareable({"answer": answer, "arrays": arrays})

    @property
    def _has_ended(self) -> bool:
        return bool(self._failure or (self._site and self._site.is_finished))

    def _on_ping(self, topic: str, request: Any, fl_ctx: Any) -> Any:
        self._wanted_from = request["wanted_from"]
        if request["has_task"]:
            self._has_task.set()
        if request["note"]:
            log.warning("The coordinator dropped this site's answer: %.200s", request["note"])
        return Shareable({"progress": float(self._progress)})

    def _now_and_then(self, line: str) -> None:
        if self._line.is_due():
            log.info("%s", line)


def _site_in(workspace: Path) -> Site:
    # Importing PyTorch takes seconds, in which pings must be answered.
    from retigrade.federation.join import site_photos
    from retigrade.federation.local import Local
    from retigrade.federation.privacy import Budget
    from retigrade.models.saving import check_free

    if not (workspace / SETTINGS_FILE).exists():
        raise RetigradeError(
            f"this site has no photos for Retigrade; run `retigrade federate prepare {workspace} DATA`"
        )
    settings = SiteSettings.model_validate_json((workspace / SETTINGS_FILE).read_bytes())
    if settings.out:
        check_free(settings.out, settings.overwrite)
    startup = json.loads((workspace / "startup/fed_client.json").read_bytes())
    names = (startup["client"][name] for name in ("ssl_cert", "ssl_private_key", "ssl_root_cert"))
    certificate, key, authority = ((workspace / "startup" / name).read_bytes() for name in names)
    credentials = Credentials.of(certificate, key, authority, startup["servers"][0]["identity"])
    photos = (
        pickle.loads(settings.photos.read_bytes()) if settings.photos else site_photos(settings.data, settings.table)[0]
    )
    local = Local(
        *(credentials.site, photos, settings.folder, settings.out, settings.fewest_photos),
        budget=Budget.open(settings.budget),
        turn=FileLock(settings.turn) if settings.turn else None,
    )
    gc.freeze()  # each round's collection would spend a quarter of a second on what was just imported
    return Site(credentials, local, settings.folder, settings.allow_unmasked)
