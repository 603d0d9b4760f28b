"""The store's SQLite file, shared by all threads."""

import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from retigrade.errors import RetigradeError

DATABASE_FILE = "reviews.sqlite"
# The first with ON CONFLICT DO UPDATE.
_OLDEST_SQLITE = (3, 24)


class NotStoredError(RetigradeError):
    """No such batch, visit or photo."""


class Database:
    """Hold `lock` around reads that must agree with each other."""

    def __init__(self, folder: Path) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed = ".".join(map(str, _OLDEST_SQLITE))
            raise RetigradeError(f"the store needs SQLite {needed} or later; this Python has {sqlite3.sqlite_version}")
        self.folder = folder
        self.lock = threading.Condition()
        self._connection = sqlite3.connect(folder / DATABASE_FILE, check_same_thread=False, isolation_level=None)
        self._connection.row_factory = sqlite3.Row

    def close(self) -> None:
        """Wait for whoever is using it."""
        with self.lock:
            self._connection.close()

    def all(self, statement: str, *values: object) -> list[sqlite3.Row]:
        """Run any statement, and return its rows."""
        with self.lock:
            return self._connection.execute(statement, values).fetchall()

    def column(self, statement: str, *values: object) -> list[Any]:
        """The first cell of each row."""
        return [row[0] for row in self.all(statement, *values)]

    def one(self, what: str, statement: str, *values: object) -> sqlite3.Row:
        """The first row. Raise NotStoredError, naming `what`, if there is none."""
        if found := self.all(statement, *values):
            return found[0]
        raise NotStoredError(f"the {what} is not in the store; it may have been deleted")

    def insert(self, table: str, **cells: object) -> int:
        """Add a row, and return its id."""
        statement = f"INSERT INTO {table} ({', '.join(cells)}) VALUES ({marks(cells)})"
        with self.lock:
            return self._connection.execute(statement, tuple(cells.values())).lastrowid or 0

    def update(self, table: str, row: int, **cells: object) -> None:
        """Change the row that has this id."""
        self.all(f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in cells)} WHERE id = ?", *cells.values(), row)

    @contextmanager
    def transaction(self, script: str = "") -> Iterator[None]:
        """The `script` and all that the block changes are on disk when it ends, or none of it is."""
        with self.lock:
            try:
                self._connection.executescript(f"BEGIN IMMEDIATE; {script}")
                yield
                self._connection.commit()
            finally:
                self._connection.rollback()
            self.lock.notify_all()

    def wait_for[Found](self, look: Callable[[], Found], timeout: float | None = None) -> Found:
        """Call `look` under the lock, now and after each transaction or `wake`, until it finds something."""
        with self.lock:
            return self.lock.wait_for(look, timeout)

    def wake(self) -> None:
        """Make all who wait look again."""
        with self.lock:
            self.lock.notify_all()


def marks(values: Collection[object]) -> str:
    """A placeholder for each value."""
    return ", ".join("?" * len(values))


def now() -> str:
    """The time as the database keeps it."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def local_day(time: str) -> str:
    """The clinic's own date at a time that the database keeps."""
    return datetime.fromisoformat(time).astimezone().date().isoformat()
