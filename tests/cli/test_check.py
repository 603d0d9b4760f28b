import json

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
