"""The public HTTP API, which stores nothing."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel

from retigrade.clinic.web.uploads import MAX_FILE_BYTES, MAX_FILES, MAX_REQUESTS, UploadQueue
from retigrade.grades import Eye
from retigrade.grading.findings import Status, View
from retigrade.screening.decision import Action
from retigrade.screening.grader import Grader

_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"schema": {"type": "object", "required": ["files"], "properties": {"files": _FILES}}}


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


class Health(BaseModel):
    status: str
    model: str
    uploads_waiting: int


def api_routes(grader: Grader, uploads: UploadQueue) -> APIRouter:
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
        return await uploads.process(request, lambda name, contents: grader.grade(contents, name=name).as_row())

    return routes
