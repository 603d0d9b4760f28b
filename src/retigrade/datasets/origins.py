"""Tell which of several tables and folders are parts of one data set."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.values import split_named, words
from retigrade.progress import first_few, log

# Of the numbers up to the highest, where patients were counted off. A hospital's own ids are far sparser.
_LEAST_SHARE_OF_NUMBERS_USED = 0.8


@dataclass(frozen=True)
class _Part:
    #: Its folder, without words such as `train` and `test`.
    home: tuple[str, ...]
    files: set[str]
    splits: set[str]

    @classmethod
    def of(cls, path: Path, photos: list[LabelledPhoto]) -> _Part:
        folder = os.path.realpath(path if path.is_dir() else path.parent)
        return cls(
            tuple(word for word in words(folder) if not split_named(word)),
            {os.path.abspath(photo.path) for photo in photos},
            {photo.split or "train" for photo in photos},
        )

    def belongs_with(self, other: _Part) -> bool:
        """Whether they say more about the same photos, or are neighbours that each hold other splits."""
        are_complements = self.home == other.home and self.splits.isdisjoint(other.splits)
        return are_complements or not self.files.isdisjoint(other.files)


def with_origins(parts: Sequence[tuple[Path, list[LabelledPhoto]]]) -> list[list[LabelledPhoto]]:
    """Mark each table's or folder's photos with their data set.

    An id means one patient in all data sets, except where several of them number their patients from 1.
    """
    if len(parts) == 1:
        return [parts[0][1]]
    described = [_Part.of(*part) for part in parts]
    origins = [str(path) for path, _ in parts]
    for first, second in combinations(range(len(parts)), 2):
        if described[first].belongs_with(described[second]):
            origins = [origins[first] if origin == origins[second] else origin for origin in origins]
    members: dict[str, list[LabelledPhoto]] = defaultdict(list)
    for origin, (_, photos) in zip(origins, parts, strict=True):
        members[origin] += photos
    counted_off = [origin for origin, photos in members.items() if _counts_from_one(photos)]
    if len(counted_off) < 2:
        counted_off = []
    elif not all(photo.source for origin in counted_off for photo in members[origin]):
        log.warning(
            "%s each number their patients from 1, so one's patient 1 is not taken for another's. "
            "If they are the same people, give these tables a `source` column with one value.",
            first_few(counted_off),
        )
    return [
        [replace(photo, origin=origin, has_own_numbering=origin in counted_off) for photo in photos]
        for origin, (_, photos) in zip(origins, parts, strict=True)
    ]


def _counts_from_one(photos: list[LabelledPhoto]) -> bool:
    numbers = {int(match[1]) for photo in photos if (match := re.fullmatch(r"\D*(\d{1,9})", photo.patient or ""))}
    return len(numbers) > 1 and min(numbers) <= 1 and len(numbers) >= _LEAST_SHARE_OF_NUMBERS_USED * max(numbers)
