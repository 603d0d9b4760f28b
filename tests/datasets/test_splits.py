from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph

from retigrade.datasets.acquisition import Acquisition, acquire
from retigrade.datasets.duplicates import connected, copy_groups
from retigrade.datasets.load import load_data
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.splits import assign_splits, related_groups
from retigrade.photos.header import Header


def prints(count):
    return np.random.default_rng(0).integers(0, 256, (count, 128), np.uint8)


def split(photos, fingerprints, seed=0):
    return assign_splits(photos, related_groups(photos, fingerprints), 0.15, 0.15, seed)


@given(
    st.lists(
        st.fixed_dictionaries(
            {
                "grade": st.integers(0, 4),
                "split": st.sampled_from([None, None, "train", "val", "test"]),
                "source": st.sampled_from(["north", "south"]),
                "patient": st.integers(1, 25),
                "spelling": st.sampled_from(["{}", "00{}"]),
                "is_named": st.booleans(),
                "copy": st.integers(0, 99),
            }
        ),
        min_size=1,
        max_size=60,
    ),
    st.integers(0, 9),
)
def test_no_patient_or_copy_is_on_two_sides(rows, seed):
    def photo(row):
        patient = row["spelling"].format(row["patient"])
        name = f"{row['grade']}/{patient}_left.jpg" if row["is_named"] else "photo.jpg"
        stated = Acquisition(patient=None if row["is_named"] else patient, source=row["source"])
        return LabelledPhoto(Path(name), row["grade"], row["split"], acquisition=acquire(None, name, stated))

    photos = list(map(photo, rows))
    sides = split(photos, prints(100)[[row["copy"] for row in rows]], seed)
    for ties in ([(row["source"], row["patient"]) for row in rows], [row["copy"] for row in rows]):
        placed = {(tie, side) for tie, side in zip(ties, sides, strict=True) if side}
        assert len(placed) == len({tie for tie, _ in placed})
    assert all(side == "test" for photo, side in zip(photos, sides, strict=True) if photo.split == "test")
    assert all(side for photo, side in zip(photos, sides, strict=True) if photo.split is None)
    assert not any(side == "train" for photo, side in zip(photos, sides, strict=True) if photo.split == "val")


def in_dicom(patient, **header):
    return Acquisition(patient=patient, origins={"patient": "header"}, header=Header(patient=patient, **header))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"group": "a"}, {"group": "a"}),
        ({"acquisition": in_dicom("7", patient_name="Ann")}, {"acquisition": in_dicom("7", patient_name="Anne")}),
        ({"acquisition": in_dicom("7")}, {"acquisition": replace(in_dicom("7"), source="north")}),
    ],
    ids=["a group", "one id under two names", "a source on one photo only"],
)
def test_linked_photos_are_never_learned_from_and_tested_on(first, second):
    photos = [LabelledPhoto(Path("a"), 0, "train", **first), LabelledPhoto(Path("b"), 0, "test", **second)]
    assert split(photos, prints(2)) == [None, "test"]


def given_as(source="", **counts):
    sides = [None if side == "blank" else side for side, count in counts.items() for _ in range(count)]
    return [LabelledPhoto(Path(), 0, side).with_source(source) for side in sides]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"test": 1, "blank": 999}, {"train": 700, "val": 150, "test": 150}),
        ({"test": 40, "blank": 100}, {"train": 85, "val": 15, "test": 40}),
        ({"train": 100, "val": 2}, {"train": 100, "val": 2}),
    ],
)
def test_unsplit_photos_make_up_the_test_share(counts, expected):
    photos = given_as(**counts)
    assert Counter(split(photos, prints(len(photos)))) == expected


def test_each_source_is_split_by_itself():
    sides = split(
        given_as("a", train=50, val=20, test=30) + given_as("b", train=100) + given_as("c", blank=100), prints(300)
    )
    assert [Counter(sides[start : start + 100]) for start in (0, 100, 200)] == [
        {"train": 50, "val": 20, "test": 30},
        {"train": 85, "val": 15},
        {"train": 70, "val": 15, "test": 15},
    ]


def split_tables(folder, tables):
    """Take each table's patients and their splits. Return the side of each, table by table."""
    for number, (name, patients) in enumerate(tables.items()):
        path = folder / name
        path.parent.mkdir(exist_ok=True)
        rows = [(f"{'ab'[number]}{at}x.png", at % 5, *pair) for at, pair in enumerate(patients.items())]
        for row in rows:
            (path.parent / row[0]).touch()
        path.write_text("image,grade,patient,split\n" + "".join("{},{},{},{}\n".format(*row) for row in rows))
    photos = load_data([folder / name for name in tables]).photos
    sides = iter(split(photos, prints(len(photos))))
    return [{patient: next(sides) for patient in patients} for patients in tables.values()]


FORTY = range(1, 41)
OWN_SPLIT = {patient: "test" if patient <= 10 else "train" for patient in FORTY}


@pytest.mark.parametrize(
    "tables",
    [
        {"north/labels.csv": OWN_SPLIT, "south/labels.csv": dict.fromkeys(FORTY, "train")},
        {"north.csv": OWN_SPLIT, "south.csv": dict.fromkeys(FORTY, "train")},
        {"outside/labels.csv": dict.fromkeys(FORTY, "test"), "ours/labels.csv": dict.fromkeys(FORTY, "")},
    ],
)
def test_two_tables_that_number_patients_from_one_lose_no_photos(tmp_path, tables, caplog):
    first, second = split_tables(tmp_path, tables)
    assert None not in {*first.values(), *second.values()}
    assert Counter(second.values())["train"] >= 28
    assert "each number their patients from 1" in caplog.text


@pytest.mark.parametrize(
    ("names", "patients"),
    [
        (("train.csv", "test.csv"), FORTY),
        (("Training set/labels.csv", "Test set/labels.csv"), FORTY),
        (("2024/labels.csv", "2025/labels.csv"), range(70_001, 70_400, 10)),
    ],
)
def test_a_training_and_a_test_table_of_one_data_set_do_not_leak(tmp_path, names, patients):
    tables = {names[0]: dict.fromkeys(patients, "train"), names[1]: dict.fromkeys(patients[:10], "test")}
    training, test = split_tables(tmp_path, tables)
    assert {patient for patient, side in training.items() if side is None} == set(test)


def test_a_table_gets_validation_photos_unless_its_other_half_holds_them(tmp_path):
    ours = dict.fromkeys(range(100, 140), "train")
    for theirs, expected in (({7: "val", 8: "train"}, 6), ({7: "val", 8: "val"}, 0)):
        sides, _ = split_tables(tmp_path, {"a.csv": ours, "b.csv": theirs})
        assert Counter(sides.values())["val"] == expected


def test_patients_who_may_be_one_stay_together_where_no_split_is_given(tmp_path):
    first, second = split_tables(tmp_path, {f"{year}/labels.csv": dict.fromkeys(FORTY, "") for year in (2024, 2025)})
    assert first == second
    assert Counter(first.values()) == {"train": 28, "val": 6, "test": 6}


def test_splits_are_stratified_and_seeded():
    photos = [LabelledPhoto(Path(), grade) for grade in [0] * 200 + [3] * 20]
    sides = split(photos, prints(220))
    assert Counter(sides[:200]) == {"train": 140, "val": 30, "test": 30}
    assert Counter(sides[200:]) == {"train": 14, "val": 3, "test": 3}
    assert sides == split(photos, prints(220)) != split(photos, prints(220), seed=1)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_linked_things_are_numbered_as_scipy_does(links):
    these, those = np.array(links, int).reshape(-1, 2).T
    expected = csgraph.connected_components(coo_array((np.ones(len(links)), (these, those)), (30, 30)), directed=False)
    assert connected(30, these, those).tolist() == expected[1].tolist()


def test_copies_are_found_across_blocks_and_blanks_are_no_copies():
    fingerprints = prints(5000)
    fingerprints[4999] = fingerprints[3] ^ 0b00010000
    fingerprints[10:12] = 0
    groups = copy_groups(fingerprints)
    assert groups[3] == groups[4999]
    assert len(set(groups)) == 4999
