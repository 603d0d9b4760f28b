"""The worklist: an offline page of results, most urgent first."""

import hashlib
import re
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from retigrade.errors import RetigradeError
from retigrade.files import write_text
from retigrade.grading.result import ACTIONS_BY_URGENCY, Result
from retigrade.models.folder import Model
from retigrade.photos.find import OUTPUT_MARKER
from retigrade.reports.pages import data_url, render
from retigrade.reports.pictures import as_jpeg, heat_overlay

_THUMBNAIL_NAME = re.compile(r"[0-9a-f]{24}\.jpg")


@dataclass(frozen=True)
class Pictures:
    """Addresses for a page to show."""

    photo: str
    heat_map: str | None
    aspect: float

    @classmethod
    def of(cls, result: Result, photo: str) -> "Pictures":
        assert result.prepared
        heat_map = None if result.heat_map is None else data_url("image/png", heat_overlay(result.heat_map))
        return cls(photo, heat_map, result.prepared.aspect)


class Worklist:
    """Thumbnails go to disk as results arrive; the page is written at the end."""

    def __init__(self, folder: Path) -> None:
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
            self._pictures[result.file] = Pictures.of(result, f"thumbnails/{name}")
        return self._pictures.get(result.file)

    def add_again(self, result: Result, photo: str, heat_map: str | None, aspect: float) -> bool:
        """Take up an interrupted run's pictures, if its thumbnail is still there."""
        if is_there := (self.page.parent / photo).is_file():
            self._pictures[result.file] = Pictures(photo, heat_map, aspect)
        return is_there

    def finish(self, results: list[Result], unit: str, model: Model) -> None:
        ordered = sorted(results, key=lambda result: result.urgency)
        sections = {action: [result for result in ordered if result.action == action] for action in ACTIONS_BY_URGENCY}
        page = render(
            "worklist.html", sections=sections, pictures=self._pictures, unit=unit, model=model, now=datetime.now()
        )
        write_text(self.page, page)
        shown = {Path(self._pictures[result.file].photo).name for result in results if result.file in self._pictures}
        for thumbnail in self._thumbnails.iterdir():
            if _THUMBNAIL_NAME.fullmatch(thumbnail.name) and thumbnail.name not in shown:
                thumbnail.unlink()
