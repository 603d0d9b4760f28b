"""Reviews -> a zip of a label table and its photos, ready to train on."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

from retigrade.clinic.web.store import Record
from retigrade.grades import GRADE_LABELS
from retigrade.photos.find import PHOTO_SUFFIXES
from retigrade.reports.results import csv_writer

_COLUMNS = ("image", "grade", "patient", "eye", "reviewer", "reviewed_at", "model_grade", "model", "uploaded_as")


class _Outbox(io.RawIOBase):
    """Cannot seek, so zipfile writes an archive that can be sent as it grows."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def export_zip(reviewed: list[Record]) -> Iterator[bytes]:
    outbox, table = _Outbox(), io.StringIO()
    write_row = csv_writer(table, _COLUMNS)
    with zipfile.ZipFile(outbox, "w") as archive:
        for photo in reviewed:
            result = photo["result"]
            suffix = PurePosixPath(result["file"]).suffix.lower()
            image = f"photos/{photo['id']}{suffix if suffix in PHOTO_SUFFIXES else ''}"
            archive.write(photo["path"], image)
            # Names, because a set of numbers with no 0 in it could be another scale.
            is_usable = photo["grade"] is not None and result["status"] != "unreadable"
            grade = GRADE_LABELS[photo["grade"]] if is_usable else "ungradable"
            cells = (image, grade, result["patient"], result["eye"], photo["reviewer"], photo["time"])
            write_row(dict(zip(_COLUMNS, (*cells, result["grade"], result["model"], result["file"]), strict=True)))
            yield outbox.take()
        archive.writestr("labels.csv", table.getvalue())
    yield outbox.take()
