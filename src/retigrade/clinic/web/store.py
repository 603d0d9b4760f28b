"""The folder of photos and reviews."""

import hashlib
import json
import shutil
import sqlite3
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from retigrade.errors import RetigradeError
from retigrade.files import written_whole
from retigrade.grading.findings import Findings
from retigrade.photos.find import OUTPUT_MARKER
from retigrade.reports.pictures import heat_overlay
from retigrade.screening.decision import Decision, decide
from retigrade.screening.result import Result

Record = dict[str, Any]

# Each script takes the database from the version of its position to the next.
_SCHEMA = ("schema.sql", "migration-2.sql")
SCHEMA_VERSION = len(_SCHEMA)
DATABASE_FILE = "reviews.sqlite"
_LATEST = """
    FROM photos JOIN batches ON batches.id = photos.batch AND NOT batches.deleted
    LEFT JOIN reviews ON reviews.id = (SELECT max(id) FROM reviews WHERE photo = photos.id)
"""
_LISTED = """
    SELECT photos.id, batch, file, coalesce(reviews.action, photos.action) AS action, p_refer,
           coalesce(reviews.urgent, photos.urgent) AS urgent,
           iif(reviews.id, reviews.grade, photos.grade) AS grade, reviews.id IS NOT NULL AS reviewed
"""


class NotStoredError(RetigradeError):
    """No such batch or photo."""


class Store:
    """A method returns only once its change is on disk."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        database = folder / DATABASE_FILE
        if not database.exists() and folder.exists() and any(folder.iterdir()):
            raise RetigradeError(f"{folder} holds other files; give --store a new or empty folder")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        database.touch(0o600)
        (folder / OUTPUT_MARKER).touch(0o600)
        self._lock = threading.RLock()
        self._database = sqlite3.connect(database, check_same_thread=False, isolation_level=None)
        self._database.row_factory = lambda cursor, row: {
            c[0]: cell for c, cell in zip(cursor.description, row, strict=True)
        }
        try:
            self._open_schema()
        except sqlite3.DatabaseError as error:
            raise RetigradeError(f"{database} is damaged: {error}") from None
        for batch in self._query("SELECT id FROM batches WHERE deleted"):
            self.delete_batch(batch["id"])

    def _open_schema(self) -> None:
        # No write-ahead log: it would keep deleted patients' names. secure_delete zeroes them in the file.
        self._database.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA")
        version = self._query("PRAGMA user_version")[0]["user_version"]
        if version > SCHEMA_VERSION:
            raise RetigradeError(f"{self.folder}: written by a later Retigrade (schema {version}); upgrade to open it")
        for script in _SCHEMA[version:]:
            self._database.executescript(Path(__file__).with_name(script).read_text())

    def add_batch(self, name: str) -> Record:
        batch = self._query(
            "INSERT INTO batches (name, created) VALUES (?, ?) RETURNING id, name, created", name, _now()
        )[0]
        (self.folder / "photos").mkdir(0o700, exist_ok=True)
        self._batch_folder(batch["id"]).mkdir(0o700, exist_ok=True)
        return batch

    def batches(self) -> list[Record]:
        return self._query("SELECT id, name, created FROM batches WHERE NOT deleted ORDER BY id DESC")

    def delete_batch(self, batch: int) -> None:
        self._one("UPDATE batches SET deleted = 1 WHERE id = ? RETURNING id", batch)
        if self._batch_folder(batch).exists():
            shutil.rmtree(self._batch_folder(batch))
        self._query("DELETE FROM batches WHERE id = ?", batch)

    def add_photo(self, batch: int, contents: bytes, result: Result, outlines: Mapping[str, str]) -> Record:
        """Sending the same file to a batch again adds nothing."""
        digest = hashlib.sha256(contents).hexdigest()
        heat_map = None if result.heat_map is None else heat_overlay(result.heat_map)
        aspect = result.prepared.aspect if result.prepared else None
        # Under the lock, so that a photo cannot land in a batch that is being deleted.
        with self._lock:
            self._one("SELECT id FROM batches WHERE id = ? AND NOT deleted", batch)
            with written_whole(self._batch_folder(batch) / digest) as partial:
                partial.chmod(0o600)
                partial.write_bytes(contents)
            photo = self._one(
                """INSERT INTO photos (batch, sha256, file, action, grade, p_refer, result, heat_map, aspect,
                                       urgent, laser_scars, outlines)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET file = file RETURNING id""",
                *(batch, digest, result.file, result.action, result.grade, result.p_refer),
                *(json.dumps(result.as_row()), heat_map, aspect),
                *(result.decision.urgent, result.laser_scars, json.dumps(outlines)),
            )
        return self._listed(photo["id"])

    def add_review(self, photo: int, grade: int | None, reviewer: str) -> Record:
        with self._lock:
            found = self._one(
                f"SELECT photos.grade, photos.action, photos.urgent, laser_scars, result {_LATEST} WHERE photos.id = ?",
                photo,
            )
            if grade == found["grade"]:  # agreeing with the model keeps its precautions
                decision = Decision(found["action"], found["urgent"], ())
            else:  # a grade says nothing of oedema or laser scars
                signs = {"oedema": json.loads(found["result"]).get("oedema"), "laser_scars": found["laser_scars"]}
                reviewed = Findings(status="ungradable" if grade is None else "graded", grade=grade, **signs)
                decision = decide([(reviewed, None)])
            self._query(
                "INSERT INTO reviews (photo, grade, action, urgent, reviewer, time) VALUES (?, ?, ?, ?, ?, ?)",
                *(photo, grade, decision.action, decision.urgent, reviewer, _now()),
            )
        return self._listed(photo)

    def worklist(self) -> list[Record]:
        """A person's grade, where there is one, stands in place of the model's."""
        return self._query(f"{_LISTED} {_LATEST}")

    def photo(self, photo: int) -> Record:
        found = self._one(
            f"SELECT batch, sha256, result, heat_map, aspect, outlines {_LATEST} WHERE photos.id = ?", photo
        )
        reviews = self._query(
            "SELECT grade, action, urgent, reviewer, time FROM reviews WHERE photo = ? ORDER BY id DESC", photo
        )
        return self._unpacked(found) | {"reviews": reviews, "outlines": json.loads(found["outlines"])}

    def reviewed(self, batch: int | None) -> list[Record]:
        found = self._query(
            f"""SELECT photos.id, batch, sha256, result, reviews.grade, reviewer, time {_LATEST}
                WHERE reviews.id AND batch = coalesce(?, batch) ORDER BY photos.id""",
            batch,
        )
        return [self._unpacked(photo) for photo in found]

    def _listed(self, photo: int) -> Record:
        return self._one(f"{_LISTED} {_LATEST} WHERE photos.id = ?", photo)

    def _unpacked(self, photo: Record) -> Record:
        return photo | {
            "result": json.loads(photo["result"]),
            "path": self._batch_folder(photo["batch"]) / photo["sha256"],
        }

    def _batch_folder(self, batch: int) -> Path:
        return self.folder / "photos" / str(batch)

    def _one(self, statement: str, *values: object) -> Record:
        if found := self._query(statement, *values):
            return found[0]
        raise NotStoredError("no such batch or photo; it may have been deleted")

    def _query(self, statement: str, *values: object) -> list[Record]:
        """Each statement commits by itself."""
        with self._lock:
            return self._database.execute(statement, values).fetchall()


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
