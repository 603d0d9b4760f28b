"""Read one or more data sets as one."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from retigrade.datasets.acquisition import Acquisition, acquire
from retigrade.datasets.folders import read_grade_folders
from retigrade.datasets.names import compile_name_pattern, id_key
from retigrade.datasets.origins import with_origins
from retigrade.datasets.patients import describe_names
from retigrade.datasets.records import Dataset, LabelledPhoto, TableOptions
from retigrade.datasets.splits import comparable_acquisitions
from retigrade.datasets.tables import read_label_table
from retigrade.errors import DataError
from retigrade.files import Location, is_there
from retigrade.progress import counted, first_few, log

Data = Location | Sequence[Location]


def as_paths(data: Data) -> list[Path]:
    """One location or several, as a list."""
    return [Path(data)] if isinstance(data, str | os.PathLike) else [Path(location) for location in data]


def load_data(data: Data, options: TableOptions | None = None, *, log_columns: bool = True) -> Dataset:
    """Read label tables and grade folders, and log which columns and names gave what. Raises DataError."""
    options = options or TableOptions()
    pattern = compile_name_pattern(options.name_pattern)
    whole, parts = Dataset(), []
    unlisted: dict[str, Path] = {}
    for path in as_paths(data):
        if not is_there(path):
            raise DataError(f"{path}: no such table or folder")
        part = (read_grade_folders if path.is_dir() else read_label_table)(path, options)
        for table in part.tables if log_columns else ():
            log.info("Reading %s", table)
        photos = [replace(p, acquisition=acquire(p.path, None, p.acquisition, pattern)) for p in part.photos]
        parts.append((path, _with_gradable(photos)))
        whole.missing += part.missing
        whole.tables += part.tables
        unlisted |= {os.path.abspath(photo): photo for photo in part.unlisted}
    listed: dict[str, LabelledPhoto] = {}
    for (path, _), photos in zip(parts, with_origins(parts), strict=True):
        for photo in photos:
            absolute = os.path.abspath(photo.path)
            listed[absolute] = _merged(listed[absolute], photo, path, pattern) if absolute in listed else photo
    whole.photos = list(listed.values())
    masks = {os.path.abspath(mask) for photo in whole.photos for mask in photo.masks}
    whole.unlisted = [photo for absolute, photo in unlisted.items() if absolute not in listed and absolute not in masks]
    log.info("%s", describe_names(comparable_acquisitions(whole.photos)))
    return whole


def graded_photos(dataset: Dataset, or_findings: Collection[str] = ()) -> list[LabelledPhoto]:
    """The photos that have a grade, or one of those findings; the log says what was left out."""
    usable = [p for p in dataset.photos if p.grade is not None or not p.findings.keys().isdisjoint(or_findings)]
    missing = f"{counted(len(dataset.missing), 'listed photo')} not found: {first_few(dataset.missing)}"
    if not usable:
        where = f"; {missing}. Photos must lie in or below their table's folder." if dataset.missing else ""
        raise DataError(
            f"the data holds no photo with a grade{where or '. If a table has grades, name them with --grade-column.'}"
        )
    if dataset.missing:
        log.warning("Left out %s", missing)
    if ungraded := len(dataset.photos) - len(usable):
        log.warning("Left out %s with no grade or marked ungradable", counted(ungraded, "photo"))
    return usable


def _with_gradable(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """Where a data set marks only the ungradable photos, those with a grade are the gradable ones."""
    if {photo.findings.get("gradable") for photo in photos} - {None} != {False}:
        return photos
    return [p if p.grade is None else replace(p, findings={**p.findings, "gradable": True}) for p in photos]


def _merged(first: LabelledPhoto, second: LabelledPhoto, table: Path, pattern: re.Pattern[str] | None) -> LabelledPhoto:
    """Two rows may each say something about one photo, but not different things."""

    def listed(photo: LabelledPhoto) -> dict[str, Any]:
        parts = [part for part, origin in photo.acquisition.origins.items() if origin == "table"]
        return {part: getattr(photo.acquisition, part) for part in parts}

    def stated(photo: LabelledPhoto) -> dict[str, Any]:
        grade = "ungradable" if photo.findings.get("gradable") is False else photo.grade
        who = {part: id_key(value) for part, value in listed(photo).items() if part != "visit"}
        fields = {"grade": grade, "split": photo.split, **who, **photo.findings}
        return {name: os.path.abspath(v) if isinstance(v, Path) else v for name, v in fields.items() if v is not None}

    earlier = stated(first)
    for name, value in stated(second).items():
        if earlier.get(name, value) != value:
            raise DataError(f"{table}: {second.path} is listed twice, with {name} {earlier[name]} and with {value}")
    both = Acquisition(**listed(second) | listed(first), source=first.source or second.source or None)
    return replace(
        first,
        grade=second.grade if first.grade is None else first.grade,
        split=first.split or second.split,
        group=first.group or second.group,
        acquisition=acquire(first.path, None, both, pattern),
        cells={**first.cells, **second.cells, **{name: cell for name, cell in first.cells.items() if cell}},
        findings={**first.findings, **second.findings},
    )
