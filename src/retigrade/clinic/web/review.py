"""What the review page calls. Not part of the public API."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel, Field, StringConstraints

from retigrade.clinic.web.export import export_zip
from retigrade.clinic.web.store import Record, Store
from retigrade.clinic.web.uploads import UploadQueue
from retigrade.grades import GRADE_COUNT
from retigrade.photos.find import may_be_photo
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.reports.outlines import outlines_of
from retigrade.reports.pages import data_url
from retigrade.reports.pictures import as_jpeg
from retigrade.screening.grader import Grader

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Id = Annotated[int, Field(ge=1, lt=2**63)]

_LARGEST_VIEW = 2048


class NewBatch(BaseModel):
    name: Name


class Review(BaseModel):
    #: None for ungradable.
    grade: int | None = Field(ge=0, lt=GRADE_COUNT, strict=True)
    reviewer: Name


def review_routes(grader: Grader, store: Store, uploads: UploadQueue) -> APIRouter:
    routes = APIRouter(prefix="/review", include_in_schema=False)

    @routes.get("/worklist")
    def worklist() -> Response:
        return JSONResponse({"batches": store.batches(), "photos": store.worklist()})

    @routes.post("/batches")
    def add_batch(batch: NewBatch) -> Record:
        return store.add_batch(batch.name)

    @routes.delete("/batches/{batch}", status_code=204)
    def delete_batch(batch: Id) -> None:
        store.delete_batch(batch)

    @routes.post("/batches/{batch}/photos")
    async def add_photos(batch: Id, request: Request) -> list[Record | None]:
        """Null stands for a file that is no photo, such as a folder's litter."""

        def add(name: str, contents: bytes) -> Record | None:
            if not may_be_photo(name):
                return None
            result = grader.grade(contents, name=name, explain=True)
            outlines = outlines_of(result, grader.model.manifest.calibration.thresholds)
            return store.add_photo(batch, contents, result, outlines)

        return await uploads.process(request, add)

    @routes.get("/photos/{photo}")
    def details(photo: Id) -> Record:
        found = store.photo(photo)
        heat_map = found["heat_map"] and data_url("image/png", found["heat_map"])
        return {name: found[name] for name in ("result", "reviews", "aspect", "outlines")} | {"heat_map": heat_map}

    @routes.get("/photos/{photo}/view")
    def view(photo: Id) -> Response:
        """The same field of view that the heat map spans, with more pixels."""
        picture = open_picture(store.photo(photo)["path"])
        prepared = prepare(picture, min(picture.short_side, _LARGEST_VIEW))
        if prepared is None:
            raise HTTPException(404, "the picture is blank")
        return Response(as_jpeg(prepared.pixels), media_type="image/jpeg")

    @routes.post("/photos/{photo}/reviews")
    def add_review(photo: Id, review: Review) -> Record:
        return store.add_review(photo, review.grade, review.reviewer)

    @routes.get("/export")
    def export(batch: Id | None = None) -> Response:
        download = {"Content-Disposition": 'attachment; filename="retigrade-reviews.zip"'}
        return StreamingResponse(export_zip(store.reviewed(batch)), media_type="application/zip", headers=download)

    return routes
