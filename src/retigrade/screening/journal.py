"""Results as they arrive, so that an interrupted `grade` continues where it stopped."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO, Self

from retigrade.errors import RetigradeError
from retigrade.screening.result import Result

_KEPT = tuple(field.name for field in fields(Result) if field.repr and field.name != "file")
_START = b'\n{"'


class Journal:
    """A result is taken up again only for the same file, unchanged, under the same `settings`.

    As a context manager, it deletes its file if the block ends well.
    """

    def __init__(self, results_file: Path, settings: str) -> None:
        self._path, self._settings = results_file.with_name(f"{results_file.name}.resume.jsonl"), settings
        self._file: BinaryIO | None = None
        self._earlier: dict[str, Any] = {}
        with suppress(FileNotFoundError, NotADirectoryError), self._path.open("rb") as lines:
            if not _START.startswith(lines.read(len(_START))):
                raise RetigradeError(
                    f"{self._path} is not Retigrade's, so it is kept; move it, or choose another --out"
                )
            lines.seek(0)
            for line in lines:
                with suppress(ValueError):  # a kill can cut a line short
                    self._earlier |= json.loads(line)

    def key(self, photo: Path) -> str:
        """Take it before the photo is read, so that a change while it is graded shows too."""
        marks: tuple[int, ...] = ()
        with suppress(OSError):
            status = photo.stat()
            marks = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        what = [self._settings, _KEPT, os.path.abspath(photo), marks]
        return hashlib.sha256(json.dumps(what).encode()).hexdigest()[:32]

    def recall(self, key: str, photo: Path) -> tuple[Result, Any] | None:
        """The result, and the `extra` that was noted with it."""
        if key not in self._earlier:
            return None
        values, extra = self._earlier.pop(key)
        kept = {name: tuple(v) if isinstance(v, list) else v for name, v in zip(_KEPT, values, strict=True)}
        return Result(file=os.fspath(photo), **kept), extra  # type: ignore[arg-type]

    def note(self, key: str, result: Result, extra: Any) -> None:
        """Append a result, with anything else in JSON's types that `recall` should return."""
        if result.status == "unreadable":  # the cause may pass
            return
        if self._file is None:
            self._file = os.fdopen(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab", 0)
        self._file.write(b"\n" + json.dumps({key: [[getattr(result, name) for name in _KEPT], extra]}).encode())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._file:
            self._file.close()
        if error is None:
            self._path.unlink(missing_ok=True)
