"""The web application."""

import sqlite3
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from python_multipart.exceptions import FormParserError

from retigrade.clinic.limits import MAX_FILE_BYTES, QueueFullError, TooLargeError
from retigrade.clinic.store import ActionNeededError, NotStoredError, RefusedError, Store
from retigrade.clinic.web.api import api_routes
from retigrade.clinic.web.guard import Guard
from retigrade.clinic.web.review import OutboxStatus, batch_routes, visit_routes
from retigrade.clinic.web.uploads import UploadQueue
from retigrade.errors import RetigradeError, UnreadablePhotoError
from retigrade.files import OUTPUT_MARKER
from retigrade.reports.pages import render
from retigrade.screening.grader import Grader

# The system's own table is not asked: on Windows it can call a script plain text, which browsers refuse to run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css"}
_STATUSES: dict[type[Exception], int] = {
    FormParserError: 400,
    NotStoredError: 404,
    RefusedError: 409,
    TooLargeError: 413,
    UnreadablePhotoError: 422,
    ActionNeededError: 428,
    QueueFullError: 503,
    **dict.fromkeys((RetigradeError, OSError, sqlite3.OperationalError), 500),
}


def create_app(
    grader: Grader, store: Store, token: str, loopback_only: bool = True, outbox: OutboxStatus | None = None
) -> FastAPI:
    """The page and the API. Uploads are only stored: BackgroundGrading grades them."""
    app = FastAPI(
        title="Retigrade",
        summary="For research. Not a cleared medical device.",
        version=version("retigrade"),
        docs_url=None,  # both viewers load scripts from the internet
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Guard, token=token, loopback_only=loopback_only)
    uploads = UploadQueue()
    for routes in (api_routes(grader, store, uploads), visit_routes(store, outbox), batch_routes(store, uploads)):
        app.include_router(routes)
    for kind in _STATUSES:
        app.add_exception_handler(kind, _explained)
    page = render("review.html", max_file_bytes=MAX_FILE_BYTES, output_marker=OUTPUT_MARKER, model=grader.model)
    folder = Path(__file__).with_name("static")
    files = {path.name: path.read_text("utf-8") for suffix in _MEDIA_TYPES for path in folder.glob(f"*{suffix}")}
    files["style.css"] = render("style.css")

    @app.get("/", include_in_schema=False)
    async def home() -> Response:
        return HTMLResponse(page)

    @app.get("/static/{name}", include_in_schema=False)
    async def static(name: str) -> Response:
        if name not in files:
            raise HTTPException(404)
        return Response(files[name], media_type=_MEDIA_TYPES[Path(name).suffix])

    return app


def _explained(_: Request, error: Exception) -> Response:
    status = next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)
    detail = f"the multipart body is malformed: {error}" if isinstance(error, FormParserError) else str(error)
    return JSONResponse({"detail": detail}, status, {"Retry-After": "2"} if status == 503 else None)
