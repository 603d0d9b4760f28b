"""Read one or more data sets as one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from retigrade.datasets.folders import read_grade_folders
from retigrade.datasets.identity import identify
from retigrade.datasets.records import Dataset, LabelledPhoto, TableOptions
from retigrade.datasets.tables import read_label_table
from retigrade.errors import DataError
from retigrade.files import Location
from retigrade.progress import counted, first_few, log

Data = Location | Sequence[Location]


def as_paths(data: Data) -> list[Path]:
    return [Path(data)] if isinstance(data, str | os.PathLike) else [Path(location) for location in data]


def load_data(data: Data, options: TableOptions | None = None) -> Dataset:
    whole = Dataset()
    listed: dict[str, LabelledPhoto] = {}
    unlisted: dict[str, Path] = {}
    for path in as_paths(data):
        if not path.exists():
            raise DataError(f"{path}: no such table or folder")
        part = (read_grade_folders if path.is_dir() else read_label_table)(path, options or TableOptions())
        for photo in part.photos:
            first = listed.setdefault(os.path.abspath(photo.path), photo)
            if (first.grade, first.split) != (photo.grade, photo.split):
                raise DataError(
                    f"{path}: {photo.path} is listed twice, with grade {first.grade} and split {first.split}, "
                    f"and with grade {photo.grade} and split {photo.split}"
                )
        whole.missing += part.missing
        unlisted |= {os.path.abspath(photo): photo for photo in part.unlisted}
    whole.photos = [_identified(photo) for photo in listed.values()]
    whole.unlisted = [photo for absolute, photo in unlisted.items() if absolute not in listed]
    return whole


def graded_photos(dataset: Dataset) -> list[LabelledPhoto]:
    """The photos that can be learned from or scored; the log says what was left out."""
    graded = [photo for photo in dataset.photos if photo.grade is not None]
    missing = f"{counted(len(dataset.missing), 'listed photo')} not found: {first_few(dataset.missing)}"
    if not graded:
        where = f"; {missing}. Photos must lie in or below their table's folder." if dataset.missing else ""
        raise DataError(f"the data holds no photo with a grade{where}")
    if dataset.missing:
        log.warning("Left out %s", missing)
    if ungraded := len(dataset.photos) - len(graded):
        log.warning("Left out %s with no grade or marked ungradable", counted(ungraded, "photo"))
    return graded


def _identified(photo: LabelledPhoto) -> LabelledPhoto:
    patient, eye = identify(photo.path, photo.path, photo.patient, photo.eye)
    return replace(photo, patient=patient, eye=eye)
