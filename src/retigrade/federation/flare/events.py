"""How FLARE's processes tell the command that started them what happens: a line of JSON for each log record."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from retigrade.progress import log

#: In the workspace, on this machine alone.
EVENTS_FILE = "events.jsonl"


class Event(NamedTuple):
    """A line to show, or the end of the work, which failed if its level is ERROR."""

    level: int
    message: str
    is_end: bool


def report_end(failure: str | None = None) -> None:
    """Say that this side's work is over."""
    log.log(logging.ERROR if failure else logging.INFO, "%s", failure or "Finished", extra={"is_end": True})


class EventWriter(logging.Handler):
    """Several processes may append at once."""

    def __init__(self, file: Path) -> None:
        super().__init__(logging.INFO)
        self._file = file

    def emit(self, record: logging.LogRecord) -> None:
        """Append its line."""
        with self._file.open("a", encoding="utf-8") as file:
            file.write(json.dumps([record.levelno, record.getMessage(), hasattr(record, "is_end")]) + "\n")


class EventReader:
    """Follows a file that is being written."""

    def __init__(self, file: Path) -> None:
        self._file, self._position = file, 0
        file.touch()

    def new(self) -> Iterator[Event]:
        """Those that have come since the last call."""
        with self._file.open("rb") as file:
            file.seek(self._position)
            while (line := file.readline()).endswith(b"\n"):
                self._position += len(line)
                yield Event(*json.loads(line))
