"""Which visits need a report, and the reports that wait for the archive. All of it survives a kill."""

import json
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from retigrade.clinic.dicom.report import Statement
from retigrade.clinic.dicom.subject import Earlier
from retigrade.clinic.dicom.succession import heir_of, update_for
from retigrade.clinic.store import NotStoredError, Store, StoredVisit
from retigrade.errors import RetigradeError
from retigrade.photos.header import as_date
from retigrade.progress import log

OUTBOX_FILE = "outbox.sqlite"
#: A visit that still needs a photo waits this many times as long, since one is probably being taken.
PATIENCE_WITH_RETAKES = 4

_SCHEMA_VERSION = 1
_SECONDS_TO_FIRST_LOOK = 2
_LONGEST_RETRY = 60
_AT_ONCE = 50


class Waiting(NamedTuple):
    """A report to deliver."""

    id: int
    file: bytes


class Outbox:
    """Follows the store's changes, and writes a visit's report once it has been quiet for `quiet_seconds`.

    Raises RetigradeError if its database is damaged, or from a later release.
    """

    def __init__(self, store: Store, quiet_seconds: float) -> None:
        self._store, self._quiet_seconds = store, quiet_seconds
        self._lock = threading.Lock()
        path = store.folder / OUTBOX_FILE
        path.touch(0o600)
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        try:
            # No write-ahead log: it would keep deleted patients' names.
            self._database.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA")
            version = self._rows("PRAGMA user_version")[0][0]
            if not version:
                self._database.executescript(Path(__file__).with_suffix(".sql").read_text(encoding="utf-8"))
        except sqlite3.DatabaseError as error:
            raise RetigradeError(f"{path} is damaged: {error}") from None
        if version > _SCHEMA_VERSION:
            raise RetigradeError(f"{path}: written by a later Retigrade; upgrade to open it")

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._database.close()

    def follow(self) -> None:
        """Note which visits have changed, and forget those that were deleted."""
        while changes := self._store.changes(self._rows("SELECT revision FROM feed")[0][0]):
            with self._transaction() as database:
                for change in changes:
                    if change.state == "deleted":
                        database.execute("DELETE FROM visits WHERE id = ?", [change.visit])
                        continue
                    changed = change.time.timestamp()
                    database.execute(
                        """INSERT INTO visits (id, changed, due) VALUES (?, ?, ?)
                           ON CONFLICT (id) DO UPDATE SET changed = excluded.changed, due = excluded.due""",
                        [change.visit, changed, changed + min(_SECONDS_TO_FIRST_LOOK, self._quiet_seconds)],
                    )
                    if change.state == "emptied":
                        self._bequeath(database, change.visit)
                database.execute("UPDATE feed SET revision = ?", [changes[-1].revision])

    def write_due(self, now: float | None = None) -> bool:
        """Write some of the reports that are due at the Unix time `now`, and say whether more may be."""
        self.follow()
        now = time.time() if now is None else now
        rows = self._rows("SELECT * FROM visits WHERE due <= ? ORDER BY due LIMIT ?", now, _AT_ONCE)
        for row in rows:
            try:
                self._see_to(row, now)
            except Exception as error:  # one odd header must not hold up everyone else's result
                reason = f"a report could not be written: {error}"
                if reason != row["error"]:
                    log.warning("Outbox: %s", reason)
                self._rows("UPDATE visits SET due = ?, error = ? WHERE id = ?", now + _LONGEST_RETRY, reason, row["id"])
        return len(rows) == _AT_ONCE

    def next_to_send(self, now: float | None = None) -> Waiting | None:
        """The oldest report that may be tried now. A visit's reports leave in order; other visits' may pass."""
        rows = self._rows(
            """SELECT id, file FROM reports AS this WHERE retry <= ?
               AND id = (SELECT min(id) FROM reports WHERE visit = this.visit) ORDER BY id LIMIT 1""",
            time.time() if now is None else now,
        )
        return Waiting(*rows[0]) if rows else None

    def delivered(self, report: Waiting) -> None:
        """Forget a report that the archive has acknowledged."""
        self._rows("DELETE FROM reports WHERE id = ?", report.id)

    def refused(self, report: Waiting, reason: str) -> None:
        """Keep a report that the archive did not take, to try again after a pause that grows to a minute."""
        self._rows(
            "UPDATE reports SET attempts = attempts + 1, error = ?, retry = ? + min(2 * attempts + 1, ?) WHERE id = ?",
            *(reason, time.time(), _LONGEST_RETRY, report.id),
        )

    def status(self) -> dict[str, Any]:
        """For the page: how many reports wait and how many visits are held back, with the first of each."""
        reports = self._rows(
            "SELECT patient, day AS visit, verified, attempts, error, written FROM reports ORDER BY id LIMIT ?",
            _AT_ONCE,
        )
        guessed = self._rows("SELECT held FROM visits WHERE held IS NOT NULL ORDER BY id DESC LIMIT ?", _AT_ONCE)
        waiting, held, unwritten, error = self._rows(
            """SELECT (SELECT count(*) FROM reports), (SELECT count(*) FROM visits WHERE held IS NOT NULL),
               count(*), max(error) FROM visits WHERE due IS NOT NULL"""
        )[0]
        return {
            "waiting": waiting,
            "held": held,
            "unwritten": unwritten,
            "oldest": reports[0]["written"] if reports else None,
            "error": error or next((report["error"] for report in reports if report["error"]), None),
            "reports": [{**report, "verified": bool(report["verified"])} for report in reports],
            "held_patients": [patient for (patient,) in guessed],
        }

    def _bequeath(self, database: sqlite3.Connection, emptied: int) -> None:
        """Let the heir's first report replace the emptied visit's, which then need not be withdrawn."""
        (latest,) = database.execute("SELECT latest FROM visits WHERE id = ?", [emptied]).fetchone()
        heir = latest and heir_of(self._store, Earlier(**json.loads(latest)))
        if database.execute("UPDATE visits SET latest = ? WHERE id = ? AND latest IS NULL", [latest, heir]).rowcount:
            database.execute("UPDATE visits SET latest = NULL WHERE id = ?", [emptied])

    def _see_to(self, row: sqlite3.Row, now: float) -> None:
        stored = None
        with suppress(NotStoredError):
            stored = self._store.visit(row["id"])
        if stored is None:
            self.follow()  # it may have been deleted a moment ago, which withdraws nothing
        elif stored.waiting or now < (due := self._due(stored, row["changed"])):
            self._rows("UPDATE visits SET due = ? WHERE id = ?", now + 1 if stored.waiting else due, row["id"])
            return
        update = update_for(self._store, stored, Earlier(**json.loads(row["latest"])) if row["latest"] else None)
        with self._transaction() as database:
            unchanged = database.execute(
                "UPDATE visits SET due = NULL, error = NULL, held = ?, latest = ? WHERE id = ? AND changed = ?",
                [update.held, update.latest and json.dumps(asdict(update.latest)), row["id"], row["changed"]],
            )
            if unchanged.rowcount:
                database.executemany(
                    "INSERT INTO reports (visit, patient, day, verified, written, file) VALUES (?, ?, ?, ?, ?, ?)",
                    [_report_row(row["id"], *report) for report in update.reports],
                )

    def _due(self, stored: StoredVisit, changed: float) -> float:
        if stored.checked_by:
            return changed
        visit = stored.visit
        needs_a_photo = "retake" in (visit.left.action, visit.right.action)
        return changed + self._quiet_seconds * (PATIENCE_WITH_RETAKES if needs_a_photo else 1)

    def _rows(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self._transaction() as database:
            return database.execute(statement, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._database:
            yield self._database


def _report_row(visit: int, statement: Statement, file: bytes) -> tuple[object, ...]:
    patient, day = statement.subject["PatientID"], as_date(statement.subject["StudyDate"])
    return visit, patient, day, bool(statement.checked_by), datetime.now(UTC).isoformat(timespec="seconds"), file
