"""Graded photos, read from the database."""

import json
import sqlite3
from collections import defaultdict
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cached_property
from pathlib import Path

from retigrade.clinic.store.database import Database
from retigrade.clinic.store.reviews import Review, as_reviewed, disagree, opinions_of
from retigrade.datasets.acquisition import Acquisition
from retigrade.grading.findings import Findings
from retigrade.screening.result import Result

_KEPT = [field for field in fields(Findings) if field.repr]
_FLAGS = ("oedema", "urgent", "masked", "arbitrates")
CONFLICT = "the same photo is filed under another patient too: check whose it is"


@dataclass(frozen=True)
class StoredPhoto:
    """A graded photo, with every review of it, oldest first."""

    id: int
    batch: int
    file: str
    path: Path
    sha256: str
    received: datetime
    graded: datetime
    #: Its acquisition is the corrected one.
    model: Result
    reviews: tuple[Review, ...]
    corrected: bool
    set_aside: bool
    #: The same photo is filed under another patient too.
    in_conflict: bool
    dossier: str
    visit: int

    @property
    def acquisition(self) -> Acquisition:
        """As corrected."""
        return self.model.acquisition

    @property
    def is_viewable(self) -> bool:
        """Whether it has a picture to review."""
        return self.model.status != "unreadable"

    @cached_property
    def opinions(self) -> tuple[Review, ...]:
        """The reviews that count. The first stands. Nobody can have cleared a photo that shows nothing."""
        return opinions_of([review for review in self.reviews if self.is_viewable or review.action == "refer"])

    @property
    def disputed(self) -> bool:
        """Whether the reviews that count disagree."""
        return disagree(self.opinions)

    @cached_property
    def reviewed(self) -> Result:
        """What the picture shows: by the review that stands, else by the model."""
        return as_reviewed(self.model, self.opinions[0]) if self.opinions else self.model

    @cached_property
    def final(self) -> Result:
        """What it counts for in its visit. A photo under two patients refers both or clears neither."""
        if not self.in_conflict or self.reviewed.action == "refer":
            return self.reviewed
        return Result(
            file=self.file, model=self.model.model, acquisition=self.acquisition, status="ungradable", fault=CONFLICT
        )


def photo_path(folder: Path, batch: int, sha256: str) -> Path:
    """Where a photo lies in the store's `folder`."""
    return folder / "photos" / str(batch) / sha256


def findings_as_json(found: Findings) -> str:
    """Without its pictures, and without what is at its default."""
    values = {field: getattr(found, field.name) for field in _KEPT}
    return json.dumps({field.name: value for field, value in values.items() if value != field.default})


def acquisition_from(text: str) -> Acquisition:
    """Read a cell that holds one."""
    return Acquisition.from_json(json.loads(text))


def load_photos(database: Database, condition: str, *values: object) -> list[StoredPhoto]:
    """The graded photos that meet an SQL `condition` on the table `photos`, in order of arrival."""
    corrected = "EXISTS (SELECT 1 FROM corrections WHERE photo = photos.id) AS corrected"
    with database.lock:
        rows = database.all(f"SELECT *, {corrected} FROM photos WHERE graded IS NOT NULL AND ({condition})", *values)
        given = database.all(f"SELECT * FROM reviews WHERE photo IN (SELECT id FROM photos WHERE {condition})", *values)
    reviews = defaultdict(list)
    for row in sorted(given, key=lambda row: row["id"]):
        reviews[row["photo"]].append(_review(row))
    return [_photo(database.folder, row, reviews[row["id"]]) for row in sorted(rows, key=lambda row: row["id"])]


def _review(row: sqlite3.Row) -> Review:
    cells = {name: row[name] for name in ("id", "grade", "action", "reviewer")}
    cells |= {name: None if row[name] is None else bool(row[name]) for name in _FLAGS}
    return Review(**cells, time=datetime.fromisoformat(row["time"]))


def _photo(folder: Path, row: sqlite3.Row, reviews: list[Review]) -> StoredPhoto:
    found = json.loads(row["findings"])
    found |= {name: tuple(cell) for name, cell in found.items() if isinstance(cell, list)}
    model = Result(file=row["file"], model=row["model"], acquisition=acquisition_from(row["acquisition"]), **found)
    cells = {name: row[name] for name in ("id", "batch", "file", "sha256", "dossier", "visit")}
    cells |= {name: bool(row[name]) for name in ("corrected", "set_aside", "in_conflict")}
    cells |= {name: datetime.fromisoformat(row[name]) for name in ("received", "graded")}
    path = photo_path(folder, row["batch"], row["sha256"])
    return StoredPhoto(**cells, path=path, model=model, reviews=tuple(reviews))
