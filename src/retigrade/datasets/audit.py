"""Look a data set over before anything is learned from it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from retigrade.datasets.duplicates import copy_groups
from retigrade.datasets.load import Data, load_data
from retigrade.datasets.records import LabelledPhoto, TableOptions, grade_counts
from retigrade.datasets.scan import Scan, scan_photos
from retigrade.datasets.splits import members_of, patient_keys
from retigrade.errors import DataError, UnreadablePhotoError
from retigrade.parallel import ordered_map
from retigrade.photos.masks import read_mask
from retigrade.typed import Report


class Duplicates(Report):
    """Copies of one photo."""

    files: list[str]
    grades: list[int | None]
    #: Byte for byte.
    exact: bool
    conflicting: bool
    across_splits: bool


class Audit(Report):
    """What `check` finds, by key or as attributes. docs/data.md explains each."""

    tables: list[dict[str, Any]]
    photos: int
    grades: list[int]
    no_grade: int
    findings: dict[str, int]
    sources: dict[str, int]
    patients: int
    no_patient: int
    splits: dict[str, int]
    missing: list[str]
    unlisted: list[str]
    unreadable: list[dict[str, str]]
    duplicates: list[Duplicates]
    patients_across_splits: list[str]
    groups_across_splits: list[list[str]]


def check(data: Data, *, table: TableOptions | None = None) -> Audit:
    """Count a data set's photos and list its faults. Raises DataError where a table is unclear, or lists no photo."""
    dataset = load_data(data, table, log_columns=False)
    photos = dataset.photos
    if not photos and not dataset.missing:
        raise DataError("the data lists no photos")
    scan = scan_photos([photo.path for photo in photos])
    copies = [members for members in members_of(copy_groups(scan.fingerprints)) if len(members) > 1] if photos else []
    keys = patient_keys(photos)
    patients = _gathered(zip(keys, photos, strict=True))
    groups = _gathered((photo.group, photo) for photo in photos)
    found = {
        "tables": [asdict(table) for table in dataset.tables],
        "photos": len(photos),
        "grades": grade_counts(photos),
        "no_grade": sum(photo.grade is None for photo in photos),
        "findings": dict(Counter(name for photo in photos for name in photo.findings)),
        "sources": dict(Counter(photo.source for photo in photos if photo.source)),
        "patients": len(patients),
        "no_patient": keys.count(None),
        "splits": dict(Counter(photo.split for photo in photos if photo.split)),
        "missing": [str(row) for row in dataset.missing],
        "unlisted": [str(path) for path in dataset.unlisted],
        "unreadable": [{"file": str(photos[at].path), "reason": cause} for at, cause in scan.failures.items()]
        + _unusable_masks(photos, scan),
        "duplicates": [_described([photos[position] for position in members]) for members in copies],
        "patients_across_splits": [group[0].patient for group in patients if _crosses_splits(group)],
        "groups_across_splits": [[str(photo.path) for photo in group] for group in groups if _crosses_splits(group)],
    }
    return Audit(found)


def _unusable_masks(photos: list[LabelledPhoto], scan: Scan) -> list[dict[str, str]]:
    def fault(pair: tuple[Path, float]) -> dict[str, str] | None:
        try:
            read_mask(*pair)
        except UnreadablePhotoError as error:
            return {"file": str(pair[0]), "reason": str(error)}
        return None

    readable = (at for at in range(len(photos)) if at not in scan.failures)
    pairs = [(mask, scan.aspects[at]) for at in readable for mask in photos[at].masks]
    return list(filter(None, ordered_map(fault, pairs)))


def _gathered(keyed: Iterable[tuple[Hashable, LabelledPhoto]]) -> list[list[LabelledPhoto]]:
    groups = defaultdict(list)
    for key, photo in keyed:
        if key is not None:
            groups[key].append(photo)
    return list(groups.values())


def _crosses_splits(photos: list[LabelledPhoto]) -> bool:
    return len({photo.split for photo in photos} - {None}) > 1


def _described(copies: list[LabelledPhoto]) -> dict[str, Any]:
    first = copies[0].path.read_bytes()
    return {
        "files": [str(photo.path) for photo in copies],
        "grades": [photo.grade for photo in copies],
        "exact": all(photo.path.read_bytes() == first for photo in copies[1:]),
        "conflicting": len({photo.grade for photo in copies} - {None}) > 1,
        "across_splits": _crosses_splits(copies),
    }
