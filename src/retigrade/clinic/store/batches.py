"""Batches: one upload, or one source's day. They are what is exported and deleted."""

import shutil
from typing import Any

from retigrade.clinic.store.database import Database, local_day, marks, now
from retigrade.clinic.store.filing import copies_of, dossiers_touched, forget_patient, mark_conflicts, regroup
from retigrade.files import is_there

_DOSSIERS_AT_A_TIME = 100
_PHOTOS = "(SELECT count(*) FROM photos WHERE batch = batches.id) AS photos"
_REVIEWS = "(SELECT count(*) FROM photos JOIN reviews ON photo = photos.id WHERE batch = batches.id) AS reviews"


class Batches:
    """Whatever takes an id raises NotStoredError if there is no such batch."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str) -> int:
        """Begin an upload's batch."""
        return self._database.insert("batches", name=name, created=now())

    def of_today(self, source: str) -> int:
        """The source's batch for today, which is begun if need be."""
        name = f"{source}, {local_day(now())}"
        with self._database.lock:
            found = self._database.column(
                "SELECT id FROM batches WHERE name = ? AND source = ? AND NOT deleted", name, source
            )
            return found[0] if found else self._database.insert("batches", name=name, created=now(), source=source)

    def name(self, batch: int) -> str:
        """As the page shows it."""
        return str(self._database.one("batch", "SELECT name FROM batches WHERE id = ? AND NOT deleted", batch)[0])

    def newest_first(self) -> list[dict[str, Any]]:
        """Each batch's `id`, `name`, when it was `created`, and its number of `photos`."""
        rows = self._database.all(
            f"SELECT id, name, created, {_PHOTOS} FROM batches WHERE NOT deleted ORDER BY id DESC"
        )
        return [dict(row) for row in rows]

    def contents(self, batch: int) -> dict[str, int]:
        """The numbers of `photos` and `reviews` that deleting it would remove."""
        return dict(self._database.one("batch", f"SELECT {_PHOTOS}, {_REVIEWS} FROM batches WHERE id = ?", batch))

    def delete(self, batch: int) -> None:
        """Remove its photos, and overwrite all that the database says of them."""
        database = self._database
        with database.transaction():
            database.one("batch", "SELECT id FROM batches WHERE id = ?", batch)
            database.update("batches", batch, deleted=True)
            database.all("DELETE FROM queue WHERE batch = ?", batch)
        while self._delete_some(batch):
            pass
        folder = database.folder / "photos" / str(batch)
        shutil.rmtree(folder, ignore_errors=True)  # the slow part, while others go on
        with database.transaction():
            if is_there(folder):
                shutil.rmtree(folder)
            database.all("DELETE FROM list_sizes WHERE batch = ?", batch)
            database.all("DELETE FROM batches WHERE id = ?", batch)
        database.all("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds the names

    def finish_deleting(self) -> None:
        """Take up the deletions that a kill cut short."""
        for batch in self._database.column("SELECT id FROM batches WHERE deleted"):
            self.delete(batch)

    def _delete_some(self, batch: int) -> bool:
        """Whole patients at a time, so that no visit is ever seen with half of its photos."""
        database = self._database
        with database.transaction():
            some = database.column(
                "SELECT DISTINCT dossier FROM photos WHERE batch = ? LIMIT ?", batch, _DOSSIERS_AT_A_TIME
            )
            touched: set[str] = set()
            left: list[int] = []
            for photo in database.column(
                f"SELECT id FROM photos WHERE batch = ? AND dossier IN ({marks(some)})", batch, *some
            ):
                touched |= dossiers_touched(database, photo)
                left += database.column("SELECT visit FROM corrections WHERE photo = ?", photo)
                copies = copies_of(database, photo)
                database.all("DELETE FROM photos WHERE id = ?", photo)
                touched |= mark_conflicts(database, copies)
            regroup(database, touched, if_gone="deleted")
            for visit in left:
                forget_patient(database, visit)
        return bool(some)
