"""The public HTTP API."""

import io
import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from retigrade.clinic.limits import MAX_FILE_BYTES, MAX_REQUESTS
from retigrade.clinic.store import Store
from retigrade.clinic.store.summary import VisitRow
from retigrade.clinic.web.uploads import MAX_FILES, UploadQueue
from retigrade.datasets.acquisition import acquire
from retigrade.grades import Action, Eye
from retigrade.grading.findings import Status, View
from retigrade.reports.results import Row, csv_writer
from retigrade.screening.grader import Grader

_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "required": ["files"], "properties": {"files": _FILES}}}
_VISIT_COLUMNS = [field.name for field in fields(VisitRow)]


class ResultRow(BaseModel):
    """The fields of a results file."""

    file: str
    patient: str | None
    eye: Eye | None
    status: Status
    action: Action
    grade: int | None
    label: str | None
    p0: float | None
    p1: float | None
    p2: float | None
    p3: float | None
    p4: float | None
    p_refer: float | None
    refer: bool | None
    quality: float | None
    reason: str | None
    model: str
    urgent: bool | None
    p_urgent: float | None
    oedema: bool | None
    p_oedema: float | None
    p_other_disease: float | None
    eye_seen: Eye | None
    view: View | None
    visit: str | None


class Health(BaseModel):
    """Whether the server is up, and how much it has to do."""

    status: str
    model: str
    uploads_waiting: int


def api_routes(grader: Grader, store: Store, uploads: UploadQueue) -> APIRouter:
    """Grading, which stores nothing, and the store's visits."""
    routes = APIRouter(prefix="/api")

    @routes.get("/health")
    async def health() -> Health:
        return Health(status="ok", model=grader.model.identity, uploads_waiting=uploads.requests)

    @routes.post(
        "/grade",
        response_model=list[ResultRow],
        openapi_extra={"requestBody": {"required": True, "content": {"multipart/form-data": _FORM}}},
        responses={
            400: {"description": "The body is malformed, or has no part named `files`"},
            413: {"description": f"A file is over {MAX_FILE_BYTES // 1_000_000} MB, or there are over {MAX_FILES}"},
            415: {"description": "The body is not multipart"},
            503: {"description": f"The queue of {MAX_REQUESTS} uploads is full"},
        },
    )
    async def grade(request: Request) -> Any:
        """One result for each file, in the same order. A bad file gets an `unreadable` row."""

        def row(name: str, contents: bytes) -> Row:
            known = acquire(contents, name, pattern=store.name_pattern)
            return grader.grade(contents, name=name, acquisition=known).as_row()

        return await uploads.process(request, row)

    @routes.get("/visits", response_model=list[VisitRow])
    def visits() -> StreamingResponse:
        """A row for every visit, reviewed or not, with its final action and who decided it."""
        return StreamingResponse(_as_json(store), media_type="application/json")

    @routes.get("/visits.csv", response_class=StreamingResponse, responses={200: {"content": {"text/csv": {}}}})
    def visits_csv() -> StreamingResponse:
        """The same rows, as CSV."""
        download = {"Content-Disposition": 'attachment; filename="retigrade-visits.csv"'}
        return StreamingResponse(_as_csv(store), 200, download, "text/csv")

    return routes


def _as_json(store: Store) -> Iterator[str]:
    yield "["
    for at, some in enumerate(store.lists.every_visit()):
        yield "," * bool(at) + ",".join(json.dumps({name: row[name] for name in _VISIT_COLUMNS}) for row in some)
    yield "]"


def _as_csv(store: Store) -> Iterator[str]:
    write_row = csv_writer(text := io.StringIO(), _VISIT_COLUMNS)
    for some in store.lists.every_visit():
        for row in some:
            write_row(row)
        yield text.getvalue()
        text.seek(0)
        text.truncate()
    yield text.getvalue()
