"""The worklist: an offline page of results, most urgent first."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from retigrade.errors import RetigradeError
from retigrade.files import write_text
from retigrade.models.folder import Model
from retigrade.photos.find import OUTPUT_MARKER
from retigrade.reports.outlines import outlines_of
from retigrade.reports.pages import data_url, render
from retigrade.reports.pictures import as_jpeg, heat_overlay
from retigrade.screening.decision import ACTIONS_BY_URGENCY
from retigrade.screening.result import Result

_THUMBNAIL_NAME = re.compile(r"[0-9a-f]{24}\.jpg")


@dataclass(frozen=True)
class Pictures:
    """Addresses for a page to show."""

    photo: str
    heat_map: str | None
    aspect: float
    outlines: dict[str, str]

    @classmethod
    def of(cls, result: Result, photo: str, model: Model) -> "Pictures":
        assert result.prepared
        heat_map = None if result.heat_map is None else data_url("image/png", heat_overlay(result.heat_map))
        return cls(photo, heat_map, result.prepared.aspect, outlines_of(result, model.manifest.calibration.thresholds))


class Worklist:
    """Thumbnails go to disk as results arrive; the page is written at the end."""

    def __init__(self, folder: Path, model: Model) -> None:
        self._model = model
        self.page = folder / "index.html"
        self._thumbnails = folder / "thumbnails"
        self._pictures: dict[str | None, Pictures] = {}
        marker = self._thumbnails / OUTPUT_MARKER
        if not marker.exists() and (taken := [path for path in (self.page, self._thumbnails) if path.exists()]):
            raise RetigradeError(f"{taken[0]} is not part of an earlier report; choose another folder for --report")
        self._thumbnails.mkdir(parents=True, exist_ok=True)
        marker.touch()

    def add(self, result: Result) -> Pictures | None:
        if result.prepared:
            jpeg = as_jpeg(result.prepared.pixels)
            # Named by content, so an interrupted run cannot put another eye under the last page's results.
            name = f"{hashlib.sha256(jpeg).hexdigest()[:24]}.jpg"
            (self._thumbnails / name).write_bytes(jpeg)
            self._pictures[result.file] = Pictures.of(result, f"thumbnails/{name}", self._model)
        return self._pictures.get(result.file)

    def add_again(self, result: Result, saved: Sequence[Any]) -> bool:
        """Take up an interrupted run's pictures, if its thumbnail is still there."""
        pictures = Pictures(*saved)
        if is_there := (self.page.parent / pictures.photo).is_file():
            self._pictures[result.file] = pictures
        return is_there

    def finish(self, results: list[Result], unit: str) -> None:
        ordered = sorted(results, key=lambda result: result.urgency)
        sections = {action: [result for result in ordered if result.action == action] for action in ACTIONS_BY_URGENCY}
        page = render(
            "worklist.html",
            sections=sections,
            pictures=self._pictures,
            unit=unit,
            model=self._model,
            now=datetime.now(),
        )
        write_text(self.page, page)
        shown = {Path(self._pictures[result.file].photo).name for result in results if result.file in self._pictures}
        for thumbnail in self._thumbnails.iterdir():
            if _THUMBNAIL_NAME.fullmatch(thumbnail.name) and thumbnail.name not in shown:
                thumbnail.unlink()
