"""Reviews -> a zip of a label table and its photos, ready to train on."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from retigrade.clinic.store import StoredPhoto
from retigrade.grades import GRADE_LABELS
from retigrade.photos.find import PHOTO_SUFFIXES
from retigrade.reports.results import Row, csv_writer

_COLUMNS = (
    *("image", "grade", "patient", "eye", "reviewer", "reviewed_at", "model_grade", "model", "uploaded_as"),
    *("visit", "oedema", "action", "disputed", "batch"),
)


class _Pipe(io.RawIOBase):
    """Cannot seek, so zipfile writes an archive that can be sent as it grows."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def export_zip(reviewed: Iterable[StoredPhoto]) -> Iterator[bytes]:
    """Each photo is labelled by the review that stands. One whose file is missing is left out."""
    pipe, table = _Pipe(), io.StringIO()
    write_row = csv_writer(table, _COLUMNS)
    with zipfile.ZipFile(pipe, "w") as archive:
        for photo in reviewed:
            suffix = PurePosixPath(photo.file).suffix.lower()
            image = f"photos/{photo.id}{suffix if suffix in PHOTO_SUFFIXES else ''}"
            with suppress(FileNotFoundError):
                archive.write(photo.path, image)
                write_row({"image": image} | _labels(photo))
            yield pipe.take()
        archive.writestr("labels.csv", table.getvalue())
    yield pipe.take()


def _labels(photo: StoredPhoto) -> Row:
    review, known = (photo.opinions or photo.reviews[::-1])[0], photo.acquisition
    return {
        # Names, because a set of numbers with no 0 in it could be another scale.
        "grade": GRADE_LABELS[review.grade] if review.grade is not None and photo.is_viewable else "ungradable",
        "patient": known.patient,
        "eye": known.eye,
        "reviewer": review.reviewer,
        "reviewed_at": review.time.isoformat(timespec="seconds"),
        "model_grade": photo.model.grade,
        "model": photo.model.model,
        "uploaded_as": photo.file,
        "visit": known.visit,
        "oedema": review.oedema,
        "action": review.action,
        "disputed": photo.disputed,
        "batch": photo.batch,
    }
