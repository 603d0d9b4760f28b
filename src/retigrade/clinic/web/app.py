"""The web application."""

import sqlite3
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from retigrade.clinic.web.api import api_routes
from retigrade.clinic.web.guard import Guard
from retigrade.clinic.web.review import review_routes
from retigrade.clinic.web.store import NotStoredError, Store
from retigrade.clinic.web.uploads import MAX_FILE_BYTES, UploadQueue
from retigrade.errors import RetigradeError
from retigrade.reports.pages import render
from retigrade.screening.grader import Grader


def create_app(grader: Grader, store: Store, token: str | None = None, loopback_only: bool = True) -> FastAPI:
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
    app.include_router(api_routes(grader, uploads))
    app.include_router(review_routes(grader, store, uploads))
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (RetigradeError, OSError, sqlite3.OperationalError):
        app.add_exception_handler(kind, _explained)

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return HTMLResponse(render("review.html", max_file_bytes=MAX_FILE_BYTES, model=grader.model))

    @app.get("/style.css", include_in_schema=False)
    def style() -> Response:
        return Response(render("style.css"), media_type="text/css")

    return app


def _explained(_: Request, error: Exception) -> Response:
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotStoredError) else 500)
