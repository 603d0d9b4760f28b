"""Look a data set over before anything is learned from it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from retigrade.datasets.duplicates import copy_groups
from retigrade.datasets.load import Data, load_data
from retigrade.datasets.records import LabelledPhoto, TableOptions, grade_counts
from retigrade.datasets.scan import scan_photos
from retigrade.datasets.splits import members_of, patient_key
from retigrade.errors import DataError


def check(data: Data, *, table: TableOptions | None = None) -> dict[str, Any]:
    """Count a data set's photos and list its faults. docs/data.md explains each key."""
    dataset = load_data(data, table)
    photos = dataset.photos
    if not photos and not dataset.missing:
        raise DataError("the data lists no photos")
    scan = scan_photos([photo.path for photo in photos])
    copies = [members for members in members_of(copy_groups(scan.fingerprints)) if len(members) > 1] if photos else []
    patients = _gathered((patient_key(photo), photo) for photo in photos)
    groups = _gathered((photo.group, photo) for photo in photos)
    return {
        "photos": len(photos),
        "grades": grade_counts(photos),
        "no_grade": sum(photo.grade is None for photo in photos),
        "patients": len(patients),
        "splits": dict(Counter(photo.split for photo in photos if photo.split)),
        "missing": dataset.missing,
        "unlisted": [str(path) for path in dataset.unlisted],
        "unreadable": [{"file": str(photos[at].path), "reason": cause} for at, cause in scan.failures.items()],
        "duplicates": [_described([photos[position] for position in members]) for members in copies],
        "patients_across_splits": [group[0].patient for group in patients if _crosses_splits(group)],
        "groups_across_splits": [[str(photo.path) for photo in group] for group in groups if _crosses_splits(group)],
    }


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
