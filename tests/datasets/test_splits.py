from collections import Counter
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from retigrade.datasets.duplicates import copy_groups
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.splits import assign_splits, related_groups


def prints(count):
    return np.random.default_rng(0).integers(0, 256, (count, 128), np.uint8)


def split(photos, fingerprints, seed=0):
    return assign_splits(photos, related_groups(photos, fingerprints), 0.15, 0.15, seed)


@given(
    st.lists(
        st.tuples(
            st.integers(0, 4),
            st.sampled_from([None, None, "train", "val", "test"]),
            st.integers(1, 40),
            st.integers(0, 99),
        ),
        min_size=1,
        max_size=60,
    )
)
def test_no_patient_or_copy_is_on_two_sides(rows):
    photos = [LabelledPhoto(Path(), grade, side, patient=str(patient)) for grade, side, patient, _ in rows]
    sides = split(photos, prints(100)[[row[3] for row in rows]])
    for column in (2, 3):
        placed = {(row[column], side) for row, side in zip(rows, sides, strict=True) if side}
        assert len(placed) == len({tie for tie, _ in placed})
    assert all(side == "test" for photo, side in zip(photos, sides, strict=True) if photo.split == "test")
    assert not any(side == "train" for photo, side in zip(photos, sides, strict=True) if photo.split == "val")


def test_splits_are_stratified_and_seeded():
    photos = [LabelledPhoto(Path(), grade) for grade in [0] * 200 + [3] * 20]
    sides = split(photos, prints(220))
    assert Counter(sides[:200]) == {"train": 140, "val": 30, "test": 30}
    assert Counter(sides[200:]) == {"train": 14, "val": 3, "test": 3}
    assert sides == split(photos, prints(220)) != split(photos, prints(220), seed=1)


def test_copies_are_found_across_blocks_and_blanks_are_no_copies():
    fingerprints = prints(5000)
    fingerprints[4999] = fingerprints[3] ^ 0b00010000
    fingerprints[10:12] = 0
    groups = copy_groups(fingerprints)
    assert groups[3] == groups[4999]
    assert len(set(groups)) == 4999
