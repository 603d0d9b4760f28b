"""Divide photos so that no patient, group or copy is on two sides."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from retigrade.datasets.duplicates import Fingerprints, Indices, connected, copy_groups
from retigrade.datasets.records import LabelledPhoto, Split

_MOST_GUARDED_FIRST: tuple[Split, ...] = ("test", "val", "train")


def patient_key(photo: LabelledPhoto) -> Hashable | None:
    """Patient 1 of one source is not patient 1 of another. A spreadsheet may have dropped zeros."""
    return (photo.source, photo.patient.casefold().lstrip("0")) if photo.patient else None


def related_groups(photos: Sequence[LabelledPhoto], fingerprints: Fingerprints) -> Indices:
    """A number for each photo, shared by all that are linked through a patient, a group or a copy."""
    first: dict[Hashable, int] = {}
    links = [
        (position, first.setdefault((kind, tie), position))
        for position, (photo, copies) in enumerate(zip(photos, copy_groups(fingerprints).tolist(), strict=True))
        for kind, tie in enumerate((copies, photo.group, patient_key(photo)))
        if tie is not None
    ]
    return connected(len(photos), *np.array(links).T)


def members_of(groups: Indices) -> list[list[int]]:
    members: dict[int, list[int]] = defaultdict(list)
    for position, group in enumerate(groups.tolist()):
        members[group].append(position)
    return list(members.values())


def assign_splits(
    photos: Sequence[LabelledPhoto], groups: Indices, validation_share: float, test_share: float, seed: int
) -> list[Split | None]:
    """Obey the splits that are given, and make the rest, stratified by each group's worst grade.

    Where given splits divide a group, its photos on the less guarded side get None: they are left out.
    """
    splits: list[Split | None] = [None] * len(photos)
    given = {photo.split for photo in photos}
    undecided: dict[tuple[bool, int], list[list[int]]] = defaultdict(list)
    for members in members_of(groups):
        named = {photos[position].split for position in members}
        side = next((split for split in _MOST_GUARDED_FIRST if split in named), None)
        for position in members:
            splits[position] = (side or "train") if photos[position].split in (side, None) else None
        if side is None or (side == "train" and "val" not in given):
            undecided[side is None, max(photos[position].grade or 0 for position in members)].append(members)
    random = np.random.default_rng(seed)
    owed: dict[Split, float] = {"val": 0, "test": 0}
    for (is_free, _), stratum in sorted(undecided.items()):
        count = sum(map(len, stratum))
        owed["val"] += validation_share * count
        owed["test"] += test_share * count if is_free and "test" not in given else 0
        # One group of every grade always stays to be learned from.
        for members in [stratum[index] for index in random.permutation(len(stratum))][1:]:
            side = max(owed, key=owed.__getitem__) if is_free else "val"
            if owed[side] >= len(members) / 2:
                owed[side] -= len(members)
                for position in members:
                    splits[position] = side
    return splits
