import json

import openpyxl
from samples import run, save_eyes


def test_table_options_reach_the_reader(tmp_path):
    save_eyes(tmp_path, ["a.png", "b.png"])
    table = tmp_path / "labels.csv"
    table.write_text("image,verdict\na,R0\nb,R3\nc,R0\n")
    refused = run("check", table, "--grade-column", "verdict")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "row 2" in refused.stderr
    options = ("--grade-column", "verdict", "--grade-map", "R0=0, R3=4")
    assert json.loads(run("check", table, *options, "--json").stdout)["grades"] == [1, 0, 0, 0, 1]
    summary = run("check", table, *options)
    assert summary.returncode == 1
    assert "Missing photos: 1" in summary.stdout


def test_says_what_it_used_and_whether_patients_are_known(tmp_path):
    save_eyes(tmp_path, ["x7a.png", "x7b.png"])
    book = openpyxl.Workbook()
    book.active.title = "Spring"
    for row in (["Photo", "DR level", "Split", "Side"], ["x7a", 0, "train", 1], ["x7b", 2, "test", 2]):
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    command = ("check", tmp_path / "labels.xlsx", "--eye-map", "1=right,2=left")
    summary = run(*command).stdout
    for line in ("sheet 'Spring'", "photo: Photo", "grade: DR level", "No patients are known", "splits: unknown"):
        assert line in summary
    named = run(*command, "--name-pattern", r"x(?P<patient>\d+)")
    assert "Patients that cross splits: 1" in named.stdout
    assert "1 patient (from --name-pattern), 2 eyes" in named.stderr
