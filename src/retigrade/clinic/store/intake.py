"""A file's bytes -> a photo that is safely on disk, and waits to be graded."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import cv2

from retigrade.clinic.limits import check_waiting
from retigrade.clinic.store.database import Database, NotStoredError, local_day, now
from retigrade.clinic.store.filing import file_photo
from retigrade.clinic.store.photos import photo_path
from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.patients import PERSONAL_TRAITS
from retigrade.errors import UnreadablePhotoError
from retigrade.files import written_whole
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture

# Recompressing a photo changes its pixels by less than this, out of 255, on average at a small size.
_RECOMPRESSION = 1.0


@dataclass(frozen=True)
class Receipt:
    """The store holds the photo."""

    photo: int
    #: The batch that it is in. None if it was there already, from elsewhere.
    batch: int | None
    is_new: bool


@dataclass(frozen=True)
class Waiting:
    """A photo that is not graded yet."""

    id: int
    batch: int
    path: Path


def claim_of(known: Acquisition) -> str:
    """The patient and eye that a photo comes as."""
    return json.dumps([known.patient_key, known.eye, *(trait(known) for trait in PERSONAL_TRAITS.values())])


def within(known: Acquisition, batch: int, source: str | None, received: str) -> Acquisition:
    """An id in a file's name holds within one upload or source. A patient's undated photo is of the day it came."""
    folder = PurePosixPath(source or f"Batch {batch}", known.folder.lstrip("/")).as_posix()
    return replace(known, folder=folder, visit=known.visit or (local_day(received) if known.patient else None))


def take_in(
    database: Database,
    contents: bytes,
    name: str,
    known: Acquisition,
    open_batch: Callable[[], int],
    place: Callable[[Acquisition], Acquisition] = lambda known: known,
) -> Receipt:
    """Keep a photo unless it is there already. `open_batch` is called only for a new one, and `place` amends whose."""
    sha256 = hashlib.sha256(contents).hexdigest()
    if earlier := _same_bytes(database, sha256, known) or _same_instance(database, contents, known):
        if not (path := photo_path(database.folder, earlier["batch"], earlier["sha256"])).exists():
            _write(path, contents)
        return _again(earlier, name)
    batch = open_batch()
    check_waiting(len(contents) + database.column("SELECT total(bytes) FROM queue WHERE batch = ?", batch)[0])
    # The slow part is outside the lock, so all that it rests on is looked at again.
    _write(path := photo_path(database.folder, batch, sha256), contents)
    with database.transaction():
        try:
            (source,) = database.one("batch", "SELECT source FROM batches WHERE id = ? AND NOT deleted", batch)
        except NotStoredError:
            with suppress(OSError):
                path.unlink()
                path.parent.rmdir()
            raise
        if earlier := _same_bytes(database, sha256, known):
            return _again(earlier, name)
        photo = add_photo(database, known, batch=batch, sha256=sha256, file=name, received=(received := now()))
        file_photo(database, photo, place(within(known, batch, source, received)))
        database.insert("queue", photo=photo, batch=batch, bytes=len(contents))
    return Receipt(photo, batch, is_new=True)


def add_photo(database: Database, known: Acquisition, **cells: object) -> int:
    """Add a photo's row, for `file_photo` to complete."""
    return database.insert(
        "photos", claim=claim_of(known), instance_uid=known.header.instance_uid, acquisition="", **cells
    )


_EARLIER = """SELECT photos.id, batch, sha256, file, source FROM photos
              CROSS JOIN batches ON batches.id = batch AND NOT deleted"""


def _same_bytes(database: Database, sha256: str, known: Acquisition) -> sqlite3.Row | None:
    """A copy that names no patient says nothing new."""
    found = database.all(
        f"{_EARLIER} WHERE sha256 = ? AND (claim = ? OR ?)", sha256, claim_of(known), not known.patient
    )
    return next(iter(found), None)


def _same_instance(database: Database, contents: bytes, known: Acquisition) -> sqlite3.Row | None:
    """DICOM that is sent again can differ in its bytes. The UID alone is no proof: faulty cameras reuse them."""
    for row in database.all(
        f"{_EARLIER} WHERE instance_uid = ? AND claim = ?", known.header.instance_uid, claim_of(known)
    ):
        with suppress(UnreadablePhotoError):
            kept = photo_path(database.folder, row["batch"], row["sha256"])
            new, old = prepare(open_picture(contents), 128), prepare(open_picture(kept), 128)
            if new and old and cv2.absdiff(new.pixels, old.pixels).mean() < _RECOMPRESSION:
                return row
    return None


def _again(earlier: sqlite3.Row, name: str) -> Receipt:
    is_same_upload = earlier["source"] is None and earlier["file"] == name
    return Receipt(earlier["id"], earlier["batch"] if is_same_upload else None, is_new=False)


def _write(path: Path, contents: bytes) -> None:
    folders = path.parents[:1] if path.parent.exists() else path.parents[:3]
    path.parents[1].mkdir(0o700, exist_ok=True)
    with written_whole(path) as partial:
        partial.write_bytes(contents)
    # A new name outlasts a power cut only once its folder is synced. Windows cannot, and need not.
    for folder in folders if os.name == "posix" else ():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
