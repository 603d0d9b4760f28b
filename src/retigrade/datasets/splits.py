"""Divide photos so that no patient, group or copy is on two sides."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.duplicates import Fingerprints, Indices, connected, copy_groups
from retigrade.datasets.patients import identify_patients
from retigrade.datasets.records import LabelledPhoto, Split

_MOST_GUARDED_FIRST: tuple[Split, ...] = ("test", "val", "train")


def comparable_acquisitions(photos: Iterable[LabelledPhoto]) -> list[Acquisition]:
    """As labelled data means them. Its folders sort by grade or split, so a name's patient is the same in all."""
    return [
        replace(
            photo.acquisition, folder="", source=photo.source or (photo.origin if photo.has_own_numbering else None)
        )
        for photo in photos
    ]


def patient_keys(photos: Iterable[LabelledPhoto]) -> list[str | None]:
    """A key for each photo, shared by those of one patient. None where nothing gives a patient."""
    return identify_patients(comparable_acquisitions(photos))


def related_groups(photos: Sequence[LabelledPhoto], fingerprints: Fingerprints) -> Indices:
    """A number for each photo, shared by all that are linked through a patient, a group or a copy."""
    acquisitions = comparable_acquisitions(photos)
    # One id under two names or birth dates may be a typing slip: grading keeps them apart, but a split must not.
    ids = [each.patient_key and ((each.source or "").casefold(), each.patient_key) for each in acquisitions]
    groups = [photo.group for photo in photos]
    return _linked(copy_groups(fingerprints).tolist(), groups, identify_patients(acquisitions), ids)


def members_of(groups: Indices) -> list[list[int]]:
    """The positions in each group, in the order in which the groups first appear."""
    members: dict[int, list[int]] = defaultdict(list)
    for position, group in enumerate(groups.tolist()):
        members[group].append(position)
    return list(members.values())


def assign_splits(
    photos: Sequence[LabelledPhoto], groups: Indices, validation_share: float, test_share: float, seed: int
) -> list[Split | None]:
    """Obey the splits that are given, and make the rest: each source by itself, stratified by a group's worst grade.

    Where given splits divide a group, its photos on the less guarded side get None: they are left out.
    """
    sources = [(photo.source.casefold(), "" if photo.source else photo.origin) for photo in photos]
    sizes, given = Counter(sources), Counter(zip(sources, (photo.split for photo in photos), strict=True))
    splits: list[Split | None] = [None] * len(photos)
    #: For each photo that may yet move: whether it is free to go to either side, or only from training to validation.
    is_free: dict[int, bool] = {}
    for members in members_of(groups):
        named = {photos[position].split for position in members}
        side = next((split for split in _MOST_GUARDED_FIRST if split in named), None)
        for position in members:
            splits[position] = (side or "train") if photos[position].split in (side, None) else None
        if side is None or (side == "train" and not any(given[sources[position], "val"] for position in members)):
            is_free |= dict.fromkeys(members, side is None)
    strata = defaultdict(list)
    for members in _with_namesakes(photos, groups, is_free):
        worst = max(photos[position].grade or 0 for position in members)
        strata[sources[members[0]], is_free[members[0]], worst].append(members)

    random = np.random.default_rng(seed)
    owed: dict[Split, float] = {"val": 0, "test": 0}
    kept = set()
    for (source, free, grade), stratum in sorted(strata.items()):
        shares: dict[Split, float] = {"val": validation_share}
        if free and (lacking := test_share * sizes[source] - given[source, "test"]) > 0:
            shares["test"] = min(test_share, lacking / given[source, None]) if given[source, "test"] else test_share
        for side, share in shares.items():
            owed[side] += share * sum(map(len, stratum))
        # One group of every grade always stays to be learned from.
        shuffled = [stratum[index] for index in random.permutation(len(stratum))]
        for members in shuffled if (free, grade) in kept else shuffled[1:]:
            side = max(shares, key=owed.__getitem__)
            if owed[side] >= len(members) / 2:
                owed[side] -= len(members)
                for position in members:
                    splits[position] = side
        kept.add((free, grade))
    return splits


def _with_namesakes(photos: Sequence[LabelledPhoto], groups: Indices, is_free: dict[int, bool]) -> list[list[int]]:
    """The groups that may move, joined where they share an id. Those may be one person, and it costs nothing."""
    ids = [
        (is_free[position], photo.source.casefold(), key)
        if position in is_free and (key := photo.acquisition.patient_key)
        else None
        for position, photo in enumerate(photos)
    ]
    return [members for members in members_of(_linked(groups.tolist(), ids)) if members[0] in is_free]


def _linked(*kinds_of_tie: Sequence[Hashable]) -> Indices:
    first: dict[Hashable, int] = {}
    links = [
        (position, first.setdefault((kind, tie), position))
        for kind, ties in enumerate(kinds_of_tie)
        for position, tie in enumerate(ties)
        if tie is not None
    ]
    return connected(len(kinds_of_tie[0]), *np.array(links).T)
