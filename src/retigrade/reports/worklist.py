"""The worklist: an offline page of results, most urgent first."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from retigrade.errors import RetigradeError
from retigrade.files import OUTPUT_MARKER, FolderKind, output_folder
from retigrade.models.folder import Model
from retigrade.reports.outlines import outlines_of
from retigrade.reports.pages import data_url, is_our_page, render
from retigrade.reports.pictures import as_jpeg, heat_overlay
from retigrade.screening.decision import ACTIONS_BY_URGENCY
from retigrade.screening.result import Result

_PAGE, _THUMBNAILS = "index.html", "thumbnails"


@dataclass(frozen=True)
class Pictures:
    """Addresses for a page to show."""

    photo: str
    heat_map: str | None
    aspect: float
    outlines: dict[str, str]

    @classmethod
    def of(cls, result: Result, photo: str, model: Model) -> Pictures:
        """For a result that was graded with `explain`, whose photo is at the address `photo`."""
        assert result.prepared
        heat_map = None if result.heat_map is None else data_url("image/png", heat_overlay(result.heat_map))
        return cls(photo, heat_map, result.prepared.aspect, outlines_of(result, model.manifest.calibration.thresholds))


class Worklist:
    """Thumbnails go to disk as results arrive, from any thread; the page is written at the end."""

    def __init__(self, staged: Path, model: Model, gate: bool) -> None:
        self._staged, self._model, self._gate = staged, model, gate
        self._pictures: dict[str | None, Pictures] = {}
        (staged / _THUMBNAILS).mkdir(exist_ok=True)

    def add(self, result: Result) -> tuple[Any, ...]:
        """Keep the result's pictures, and return what `add_again` takes."""
        if result.prepared is None:
            return ()
        jpeg = as_jpeg(result.prepared.pixels)
        # Named by content, so that a page never shows another eye than the one it was written for.
        name = f"{_THUMBNAILS}/{_thumbnail_name(jpeg)}"
        if not _is_ours(self._staged / name):  # a kill amid rewriting a copy's thumbnail would lose that one's too
            (self._staged / name).write_bytes(jpeg)
        self._pictures[result.file] = Pictures.of(result, name, self._model)
        return astuple(self._pictures[result.file])

    def add_again(self, result: Result, note: Sequence[Any] | None) -> bool:
        """Take up an interrupted run's pictures, if its thumbnail is still there and whole."""
        if not note or not _is_ours(self._staged / (pictures := Pictures(*note)).photo):
            return False
        self._pictures[result.file] = pictures
        return True

    def finish(self, results: Sequence[Result], unit: str) -> None:
        """Write the page, with a card for each of `results`."""
        ordered = sorted(results, key=lambda result: result.urgency)
        sections = {action: [result for result in ordered if result.action == action] for action in ACTIONS_BY_URGENCY}
        values = {"unit": unit, "model": self._model, "gate": self._gate, "now": datetime.now()}
        page = render("worklist.html", sections=sections, pictures=self._pictures, **values)
        (self._staged / _PAGE).write_text(page, encoding="utf-8", errors="backslashreplace")
        shown = set(re.findall(rf"{_THUMBNAILS}/([0-9a-f]{{24}}\.jpg)", page))
        for thumbnail in (self._staged / _THUMBNAILS).iterdir():
            if thumbnail.name not in shown:
                thumbnail.unlink()
        (self._staged / _THUMBNAILS / OUTPUT_MARKER).touch()


@contextmanager
def open_worklist(folder: Path, model: Model, gate: bool, resume: bool) -> Iterator[Worklist]:
    """The worklist appears in `folder` if the block ends well. Raises RetigradeError as `output_folder` does."""
    kind = FolderKind("worklist", (f"{_THUMBNAILS}/*.jpg", _PAGE), _is_ours)
    thumbnails = folder / _THUMBNAILS
    if thumbnails.is_dir() and any(thumbnails.iterdir()) and not (thumbnails / OUTPUT_MARKER).exists():
        raise RetigradeError(f"{thumbnails} is not part of an earlier report; choose another folder for --report")
    with output_folder(folder, kind, resume=resume) as staged:
        yield Worklist(staged, model, gate)


def _thumbnail_name(jpeg: bytes) -> str:
    return f"{hashlib.sha256(jpeg).hexdigest()[:24]}.jpg"


def _is_ours(path: Path) -> bool:
    return (
        is_our_page(path) if path.name == _PAGE else path.is_file() and path.name == _thumbnail_name(path.read_bytes())
    )
