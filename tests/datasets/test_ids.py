import re

import pytest

from retigrade import TableOptions
from retigrade.datasets.acquisition import Acquisition, acquire
from retigrade.datasets.ids import read_id_table
from retigrade.datasets.patients import identify_patients
from retigrade.errors import DataError


def read(folder, text, graded=("a.jpg", "b.jpg"), others=(), table="ids.csv", **options):
    for name in (*graded, *others, table):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    (folder / table).write_text(text, encoding="utf-8")
    return read_id_table(folder / table, [folder / name for name in graded], TableOptions(**options))


def test_one_id_at_two_sources_is_two_patients(tmp_path):
    ids = read(tmp_path, "image,patient,eye,source\na.jpg,1,L,north\nb.jpg,1,R,south\n")
    assert ids.stated[tmp_path / "a.jpg"] == Acquisition(patient="1", eye="left", source="north")
    north, south = identify_patients([acquire(photo, stated=stated) for photo, stated in ids.stated.items()])
    assert north != south


@pytest.mark.parametrize("cell", ["1.23457E+11", "1,2e+11", "#REF!", "#N/A", "#BEZUG!", "####", "None", "ditto", "〃"])
def test_a_cell_that_would_merge_patients_is_named(tmp_path, cell):
    with pytest.raises(DataError, match=f"row 3.*{re.escape(cell)}.*column 'MRN'"):
        read(tmp_path, f"image;MRN\na.jpg;7\nb.jpg;{cell}\n")


@pytest.mark.parametrize(
    ("cell", "patient"),
    [("12.0", "12"), ("'007", "007"), ('="007"', "007"), ("3E12", "3E12"), ("#12", "#12"), ("N/A", None), ("-", None)],
)
def test_ids_as_spreadsheets_and_scripts_write_them(tmp_path, cell, patient):
    assert read(tmp_path, f"image,patient\na.jpg,{cell}\n").stated[tmp_path / "a.jpg"].patient == patient


def test_visits_come_from_a_usual_or_a_named_column(tmp_path):
    text = "image,patient,Exam date,round\na.jpg,1,2026-03-01,second\n"
    assert read(tmp_path, text).stated[tmp_path / "a.jpg"].visit == "2026-03-01"
    assert read(tmp_path, text, visit_column="round").stated[tmp_path / "a.jpg"].visit == "second"


@pytest.mark.parametrize(
    ("first", "second", "visit"),
    [
        ("2026/3/1 10:15", "2026-03-01T10:17:02", "2026-03-01"),
        ("1/3/2026 9:15 AM", "01.03.2026", "01/03/2026"),
        ("46082.427", "46082.431", "46082"),
    ],
)
def test_two_times_of_one_day_are_one_visit(tmp_path, first, second, visit):
    ids = read(tmp_path, f"image,patient,date\na.jpg,1,{first}\nb.jpg,\u200e1,{second}\n")
    assert set(ids.stated.values()) == {Acquisition(patient="1", visit=visit)}


def test_rows_with_no_photo_are_kept(tmp_path):
    ids = read(tmp_path, "image,patient,eye\na.jpg,1,L\ngone.jpg,1,R\n,2,\nChecked on Monday\n")
    assert ids.absent == [("gone.jpg", Acquisition(patient="1", eye="right")), ("", Acquisition(patient="2"))]


def test_a_column_for_each_eye(tmp_path):
    ids = read(tmp_path, "patient,OD,OS\n1,a.jpg,b.jpg\n2,,\n")
    assert [(photo.name, stated.eye) for photo, stated in ids.stated.items()] == [("b.jpg", "left"), ("a.jpg", "right")]
    assert [(stated.patient, stated.eye) for _, stated in ids.absent] == [("2", "left"), ("2", "right")]


@pytest.mark.parametrize(
    ("table", "january", "february"),
    [
        ("tables/ids.csv", "../jan/1.jpg", "../feb/1.jpg"),
        ("tables/ids.csv", "..\\JAN\\1", "..\\feb\\1"),
        ("tables/ids.csv", "{}/jan/1.jpg", "{}/feb/1.jpg"),
        ("tables/ids.csv", "D:\\photos\\jan\\1.jpg", "D:\\photos\\feb\\1.jpg"),
        ("tables/ids.csv", "jan/1.jpg", "feb/1.jpg"),
        ("jan/ids.csv", "1", "../feb/1.jpg"),
    ],
)
def test_a_path_matches_only_its_own_file(tmp_path, table, january, february):
    files = {"graded": ["feb/1.jpg"], "others": ["jan/1.jpg"], "table": table}
    text = f"image,patient\n{january.format(tmp_path)},January\n"
    with pytest.raises(DataError, match="found none"):
        read(tmp_path, text, **files)
    ids = read(tmp_path, f"{text}{february.format(tmp_path)},February\n", **files)
    assert ids.stated == {tmp_path / "feb/1.jpg": Acquisition(patient="February")}


def test_a_photo_that_exists_but_is_not_being_graded_is_not_absent(tmp_path):
    assert read(tmp_path, "image,patient\na.jpg,1\nc.jpg,2\n", others=["c.jpg"]).absent == []


def test_two_rows_may_not_disagree(tmp_path):
    with pytest.raises(DataError, match=r"row 3.*row 2"):
        read(tmp_path, "image,patient\na.jpg,1\na,2\n")
