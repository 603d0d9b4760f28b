"""Take photos from a folder that a camera writes to, and change nothing in it."""

import hashlib
import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retigrade.clinic import limits
from retigrade.clinic.store import Store
from retigrade.errors import RetigradeError, UnreadablePhotoError
from retigrade.photos.find import list_folder
from retigrade.photos.read import open_picture
from retigrade.progress import log

SOURCE = "Watched folder"
#: A photo is taken once it has not changed for this long, and decodes to its end.
SECONDS_TO_SETTLE = 1.5
#: A file that does not decode is taken after this long, so that the page shows it as unreadable.
SECONDS_OF_PATIENCE = 120

_LEDGER = "watched.txt"
# What copying programs call a file until it is whole.
_UNFINISHED = re.compile(r"[.~].*|.*\.(tmp|temp|part|filepart|crdownload|download|lock)|.*~", re.IGNORECASE)
_COARSEST = 8
_SECONDS_BETWEEN_LOOKS, _REST_FOR_EACH_SECOND, _LONGEST_RETRY = 0.5, 4, 10


class _Version(NamedTuple):
    name: str
    size: int
    modified: int

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(tuple(self)).encode()).hexdigest()[:32]


class WatchedFolder:
    """Looks at the folder itself, since a network share reports no changes.

    A ledger of the versions that were taken, as hashes, keeps a restart from reading them all again, and from
    bringing back photos that were deleted on the page. Raises RetigradeError if `folder` cannot be watched.
    """

    def __init__(self, folder: Path, store: Store) -> None:
        if not folder.is_dir():
            raise RetigradeError(f"--watch: {folder} is not a folder")
        self._folder, self._store = folder.resolve(), store
        if self._folder.is_relative_to(store.folder.resolve()):
            raise RetigradeError(f"--watch: {folder} is part of the store; give the folder that the camera writes to")
        self._ledger = store.folder / _LEDGER
        self._ledger.touch(0o600)
        self._taken = set(self._ledger.read_text(encoding="ascii", errors="replace").split())
        #: When each version that is not taken yet is next worth reading, and when it was first seen.
        self._pending: dict[_Version, tuple[float, float]] = {}
        self._complaints: dict[str, str] = {}

    def take_ready(self, now: float | None = None) -> float:
        """Take some of the files that are ready, newest first, and return the seconds to rest before the next call.

        `now` stands in for the monotonic clock.
        """
        started = time.monotonic()
        versions = [version for version in self._versions() if version.digest not in self._taken]
        # Searching a large folder may take only a small share of the time.
        rest = max(_SECONDS_BETWEEN_LOOKS, _REST_FOR_EACH_SECOND * (time.monotonic() - started))
        deadline = time.monotonic() + 2 * rest
        now = time.monotonic() if now is None else now
        self._pending = {version: self._pending.get(version, (now + SECONDS_TO_SETTLE, now)) for version in versions}
        ready = [version for version in versions if self._pending[version][0] <= now]
        for version in sorted(ready, key=lambda version: -version.modified):
            first_seen = self._pending[version][1]
            # A writer that has set the file's size and date beforehand may still be filling it in.
            self._pending[version] = now + min(now - first_seen, _LONGEST_RETRY), first_seen
            try:
                self._take(version, is_last_chance=now >= first_seen + SECONDS_OF_PATIENCE)
            except limits.QueueFullError:
                break
            except (RetigradeError, OSError, sqlite3.Error) as error:
                self._complain(version.name, error)
            if time.monotonic() > deadline:  # a backlog must not keep a new photo waiting
                return 0
        return min(rest, SECONDS_TO_SETTLE) if any(first == now for _, first in self._pending.values()) else rest

    def _versions(self) -> Iterator[_Version]:
        for path in list_folder(self._folder).photos:
            if not _UNFINISHED.fullmatch(path.name) and (version := self._version(path)):
                yield version

    def _version(self, path: Path) -> _Version | None:
        name = str(path).removeprefix(os.path.join(self._folder, "")).replace(os.sep, "/")
        try:
            status = path.stat()
            if stat.S_ISDIR(status.st_mode):  # it is among the photos only because it cannot be listed
                os.listdir(path)
        except OSError as error:
            if path == self._folder or not isinstance(error, FileNotFoundError):
                self._complain(name, error)
            return None
        return _Version(name, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def _take(self, version: _Version, is_last_chance: bool) -> None:
        limits.check_file_size("it", version.size)
        path = self._folder / version.name
        contents = path.read_bytes()
        if self._version(path) != version or not (is_last_chance or _decodes(contents)):
            return
        self._store.accept(contents, os.fsencode(version.name).decode(errors="replace"), SOURCE)
        self._taken.add(version.digest)
        with self._ledger.open("a", encoding="ascii") as ledger:  # a line that a kill loses only repeats `accept`
            ledger.write(f"\n{version.digest}")

    def _complain(self, name: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or str(error)
        if self._complaints.get(name) != reason:
            self._complaints[name] = reason
            log.warning("Watched folder: cannot take %r, and will keep trying: %s", name, reason)


def _decodes(contents: bytes) -> bool:
    try:
        open_picture(contents).reduced(_COARSEST)
    except UnreadablePhotoError:
        return False
    return True
