"""What the review page calls. Not part of the public API."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field, StringConstraints

from retigrade.clinic.agreement import Agreement, agreements
from retigrade.clinic.store import Answer, NotStoredError, Receipt, RefusedError, Store
from retigrade.clinic.store.lists import ListName
from retigrade.clinic.web.export import export_zip
from retigrade.clinic.web.pictures import for_browser
from retigrade.clinic.web.uploads import UploadQueue
from retigrade.clinic.web.views import Reader, View, row_view, visit_view
from retigrade.grades import EYES, GRADE_COUNT, Action, Eye
from retigrade.photos.find import may_be_photo

#: Says what waits to be sent to the archive.
OutboxStatus = Callable[[], Mapping[str, Any]]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Id = Annotated[int, Field(ge=1, lt=2**63)]
Reading = Annotated[Reader, Depends()]

_JUST_IN = 3
_REVEALING_LISTS = ("refer", "retake")


class NewReview(BaseModel):
    """An Answer, and the last review that was on the reviewer's screen."""

    reviewer: Name
    grade: int | None = Field(ge=0, lt=GRADE_COUNT, strict=True)
    oedema: bool | None = None
    action: Action | None = None
    urgent: bool = False
    masked: bool = False
    arbitrates: bool = False
    last_seen: int | None = None


class Correction(BaseModel):
    """The arguments of `Store.correct`."""

    reviewer: Name
    join: Id | None = None
    patient: Name | None = None
    visit: Name | None = None
    eye: Eye | None = None
    confirms_id: bool = False
    set_aside: bool = False


def visit_routes(store: Store, outbox: OutboxStatus | None) -> APIRouter:
    """Lists, visits and photos; reviews and corrections."""
    routes = APIRouter(prefix="/review", include_in_schema=False)

    @routes.get("/pulse")
    def pulse() -> View:
        return {"revision": store.revision(), "waiting": store.waiting(), "outbox": outbox() if outbox else None}

    @routes.get("/worklist")
    def worklist(
        reader: Reading,
        name: Annotated[ListName, Query(alias="list")] = "all",
        batch: Id | None = None,
        search: Annotated[str, Query(max_length=200)] = "",
        limit: Annotated[int, Query(ge=1, le=100_000)] = 100,
        also: Annotated[tuple[Id, ...], Query(max_length=200)] = (),
    ) -> Response:
        """`also` names visits that the page keeps in sight, whatever list they are in by now."""
        hidden, lists, batch_name = _REVEALING_LISTS if reader.masked else (), store.lists, None
        if name in hidden:
            raise RefusedError("that list is masked")
        with suppress(NotStoredError):
            batch_name = store.batches.name(batch) if batch else None
        found = {
            "rows": lists.search(search, limit) if search.strip() else lists.top(name, limit, batch, reader.masked),
            "also": lists.these(also),
            "latest": lists.top("all", _JUST_IN, newest_first=True),
        }
        rows = {part: [row_view(visit, reader) for visit in visits] for part, visits in found.items()}
        return JSONResponse(rows | {"sizes": lists.sizes(batch) | dict.fromkeys(hidden), "batch": batch_name})

    @routes.get("/visits/{visit}")
    def details(visit: Id, reader: Reading) -> View:
        return visit_view(store, visit, reader)

    @routes.get("/visits/{visit}/letter")
    def letter(visit: Id) -> Response:
        from retigrade.reports.letters import letter_pdf  # slow to import

        stored = store.visit(visit)
        if stored.visit.patient is None or any(photo.in_conflict for photo in stored.photos):
            raise RefusedError("first settle whose photos these are")
        paths = {id(photo.final): photo.path for photo in stored.photos}
        pictures = {eye: paths[id(photo)] for eye in EYES if (photo := getattr(stored.visit, eye).shown)}
        pdf = letter_pdf(stored.visit, ", ".join(stored.checked_by) or None, pictures)
        return Response(pdf, media_type="application/pdf")

    @routes.get("/photos/{photo}/picture")
    def picture(photo: Id) -> Response:
        if not (path := store.photo(photo).path).is_file():
            raise NotStoredError("its file is missing from the store")
        contents, media_type = for_browser(path.read_bytes())
        return Response(contents, media_type=media_type)

    @routes.post("/photos/{photo}/reviews")
    def add_review(photo: Id, review: NewReview) -> Answer:
        answer = Answer(**review.model_dump(exclude={"last_seen"}))
        if answer.masked:  # the mask lifts once the reviewer has answered for the whole visit
            reader, visits = Reader(answer.reviewer, masked=True), store.lists.these([store.photo(photo).visit])
            answer = replace(answer, masked=not any(map(reader.may_see, visits)))
        return store.review(photo, answer, review.last_seen)

    @routes.post("/photos/{photo}/corrections")
    def add_correction(photo: Id, correction: Correction) -> View:
        return {"visit": store.correct(photo, **correction.model_dump())}

    @routes.get("/agreement")
    def agreement() -> list[Agreement]:
        return agreements(store.reviewed_photos())

    return routes


def batch_routes(store: Store, uploads: UploadQueue) -> APIRouter:
    """Adding photos, and exporting and deleting them."""
    routes = APIRouter(prefix="/review", include_in_schema=False)

    @routes.post("/uploads")
    async def upload(
        request: Request, name: Name, batch: Id | None = None, visit: Id | None = None
    ) -> list[Receipt | None]:
        """Null stands for a file that is no photo, such as a folder's litter."""

        def add(file: str, contents: bytes) -> Receipt | None:
            return store.upload(contents, file, batch or name, visit) if may_be_photo(file) else None

        return await uploads.process(request, add)

    @routes.get("/batches")
    def batches() -> list[View]:
        return store.batches.newest_first()

    @routes.get("/batches/{batch}")
    def contents(batch: Id) -> dict[str, int]:
        return store.batches.contents(batch)

    @routes.delete("/batches/{batch}")
    def delete(batch: Id) -> None:
        store.batches.delete(batch)

    @routes.get("/export/contents")
    def export_contents(batch: Id | None = None) -> View:
        photos = [(photo.file, photo.path.is_file()) for photo in store.reviewed_photos(batch)]
        missing = [file for file, is_there in photos if not is_there]
        return {"photos": len(photos) - len(missing), "missing": missing}

    @routes.get("/export")
    def export(batch: Id | None = None) -> Response:
        download = {"Content-Disposition": 'attachment; filename="retigrade-reviews.zip"'}
        return StreamingResponse(export_zip(store.reviewed_photos(batch)), 200, download, "application/zip")

    return routes
