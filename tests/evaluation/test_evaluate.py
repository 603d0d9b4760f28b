import csv
import json
import pickle
import re
import shutil
from pathlib import Path

import pytest
import typer
from PIL import Image
from samples import RETINA, drawn_eye, run, save_data_set, save_eyes
from sklearn.metrics import cohen_kappa_score, recall_score, roc_auc_score
from typer.testing import CliRunner

import retigrade
from retigrade.cli import data
from retigrade.cli.repeats import OnceEach
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model
from retigrade.models.record import load_record

#: Its gate passes drawn eyes, and it has no record.
SHARED = Path(__file__).parents[1] / "stored" / "model-1"


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def command(*arguments):
    app = typer.Typer()
    app.command(cls=OnceEach)(data.evaluate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def recorded(model, split):
    return [photo for photo in load_record(load_model(model)).photos if photo.split == split]


def test_scores_only_photos_that_the_model_has_not_seen(tiny_model, drawn_table, tmp_path):
    done = run("evaluate", drawn_table, "--model", tiny_model, "--out", tmp_path, "--no-gate", "--breakdown", "Site")
    assert done.returncode == 0, done.stderr
    held_out = {photo.file for photo in recorded(tiny_model, "test")}
    metrics, rows = json.loads((tmp_path / "metrics.json").read_text()), rows_of(tmp_path / "predictions.csv")
    assert {row["file"] for row in rows} == held_out
    assert (metrics["photos"], metrics["seen_in_training"]) == (len(held_out), 120 - len(held_out))
    assert (metrics["training_record"], metrics["held_out"], metrics["caveats"]) == ("whole", True, [])
    assert metrics["accuracy"] == sum(row["grade"] == row["true_grade"] for row in rows) / len(rows)
    assert [part["photos"] for part in metrics["breakdown"]["Site"].values()] == [len(rows) / 2] * 2
    assert f"{metrics['kappa']:.3f}" in (tmp_path / "report.html").read_text()
    assert {path.stat().st_mode & 0o077 for path in (tmp_path, *tmp_path.iterdir())} == {0}


def test_leaves_out_copies_new_photos_of_training_patients_and_their_kin(tiny_model, tmp_path):
    first, *_, last = recorded(tiny_model, "train")
    save_eyes(tmp_path, [f"{n}.png" for n in range(7)], first_seed=900)
    for name in ("0.png", "4.png"):
        Image.open(first.file).resize((240, 240)).save(tmp_path / name, "JPEG", quality=85)
    rows = ["a,test", "a,test", f"{last.patient.upper()},test", "b,test", "c,train", "c,test", "d,test"]
    (table := tmp_path / "t.csv").write_text(
        "image,grade,patient,split\n" + "".join(f"{n}.png,0,{row}\n" for n, row in enumerate(rows))
    )
    metrics = retigrade.evaluate(table, tmp_path / "out", model=tiny_model, gate=False)
    assert [row["patient"] for row in rows_of(tmp_path / "out/predictions.csv")] == ["b", "d"]
    assert metrics.seen_in_training == 4
    assert "not defined" in (tmp_path / "out/report.html").read_text()


def test_the_built_in_model_knows_its_own_photos_but_not_every_patient_10(real_data, tmp_path):
    rows = [row for row in rows_of(real_data / "all.csv") if row["source"] == "deepdrid"]
    trained_on = [row for row in rows if row["split"] == "train"][:6]
    for row in trained_on:
        shutil.copy(real_data / row["image"], tmp_path)
    lines = [f"{Path(row['image']).name},{row['grade'] or 0}\n" for row in trained_on]
    (tmp_path / "theirs.csv").write_text("image,grade\n" + "".join(lines))
    with pytest.raises(RetigradeError, match="trained on all of these"):
        retigrade.evaluate(tmp_path / "theirs.csv", tmp_path / "out")
    shutil.copy(RETINA, tmp_path)
    (tmp_path / "mine.csv").write_text("image,grade,patient\nretina.jpg,0,10\n")
    metrics = retigrade.evaluate(tmp_path / "mine.csv", tmp_path / "out")
    assert (metrics.photos, metrics.training_record, metrics.held_out) == (1, "whole", True)


def test_a_figure_says_what_is_unknown_beside_it(tmp_path):
    save_eyes(tmp_path, ["a.png", "b.png"])
    (tmp_path / "t.csv").write_text("image,grade,split\na.png,0,test\nb.png,0,test\n")
    shown = command(tmp_path / "t.csv", "--model", SHARED, "--out", tmp_path / "out").stdout
    page, metrics = (tmp_path / "out/report.html").read_text(), json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["held_out"], metrics["training_record"]) == (False, "none")
    for text in (shown, page, " ".join(metrics["caveats"])):
        assert "training set is unknown" in text
        assert "No patients are known" in text
    assert "NOT verified as a test figure" in shown.splitlines()[0]
    assert page.index("Not verified as test figures") < page.index("Quadratic kappa")


def test_counts_ungradable_rows_and_only_its_own_splits_missing_photos(tmp_path):
    save_eyes(tmp_path, ["a.png", "poor.png"])
    Image.new("RGB", (200, 200)).save(tmp_path / "black.png")
    rows = "a.png,0,test\npoor.png,ungradable,test\nblack.png,ungradable,test\ngone.png,1,train\n"
    (table := tmp_path / "t.csv").write_text(f"image,grade,split\n{rows}")
    arguments = (table, "--model", SHARED, "--out", tmp_path / "out", "--no-gate")
    assert command(*arguments).exit_code == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["missing"], metrics["labelled_ungradable"]) == (0, {"photos": 2, "refused": 1, "cleared": 1})
    assert [row["true_gradable"] for row in rows_of(tmp_path / "out/predictions.csv")] == ["true", "false", "false"]
    assert command(*arguments, "--split", "all").exit_code == 1


def test_a_report_may_lie_among_the_grade_folders(tmp_path):
    save_eyes(tmp_path, ["0/a.png", "4/b.png"], [0, 4])
    for out in (tmp_path / "report", tmp_path / "report", tmp_path):
        assert retigrade.evaluate(tmp_path, out, model=SHARED, gate=False).photos == 2


def test_a_test_split_with_no_labels_is_not_the_default(tmp_path):
    save_eyes(tmp_path, ["a.png", "b.png"])
    (tmp_path / "t.csv").write_text("image,grade,split\na.png,0,\nb.png,,test\n")
    assert retigrade.evaluate(tmp_path / "t.csv", tmp_path / "out", model=SHARED).split == "all"


def test_wrong_use_is_an_error_that_leaves_nothing(tiny_model, tmp_path):
    table, out = save_data_set(tmp_path, 2, first_seed=900), tmp_path / "out"
    with pytest.raises(RetigradeError, match="--model is given more than once"):
        command(table, "--out", out, "--model", SHARED, "--model", tiny_model)
    with pytest.raises(RetigradeError, match=r"graded none of the 2 photos.*--no-gate"):
        retigrade.evaluate(table, out)
    with pytest.raises(RetigradeError, match="patient and eye"):
        retigrade.evaluate(table, out, by="eye")
    with pytest.raises(RetigradeError, match="meant for sharing"):
        retigrade.evaluate(table, tiny_model / "report", model=tiny_model)
    assert not out.exists()


def test_replaces_an_earlier_releases_report_but_not_its_input(tmp_path):
    table = save_data_set(tmp_path, 2, first_seed=900)
    shutil.copy(table, own := tmp_path / "predictions.csv")
    for data_table, cause in ((own, "is an input"), (table, "not Retigrade's")):
        with pytest.raises(RetigradeError, match=cause):
            retigrade.evaluate(data_table, tmp_path, model=SHARED)
    assert own.read_bytes() == table.read_bytes()
    own.write_bytes(
        b"file,patient,eye,status,action,grade,label,p0,p1,p2,p3,p4,p_refer,refer,quality,reason,model,true_grade\r\n"
    )
    (tmp_path / "metrics.json").write_text('{\n  "model": "m-1",\n  "split": "all",\n  "gate": true\n}')
    (tmp_path / "report.html").write_text("<!doctype html>\n<title>Retigrade: evaluation</title>")
    assert retigrade.evaluate(table, tmp_path, model=SHARED).photos == len(rows_of(own)) == 2


def test_the_report_and_its_typed_figures(tmp_path):
    save_eyes(tmp_path, [f"{n}.png" for n in range(15)], first_seed=900)
    lines = "".join(f"{n}.png,{3 + n % 2},{(1, 10, 4)[n % 3]}\n" for n in range(15))
    (table := tmp_path / "spring.csv").write_text(f"image,grade,Camera\n{lines}")
    metrics = retigrade.evaluate(table, tmp_path / "out", model=SHARED, breakdown="Camera", gate=False)
    assert list(metrics.breakdown["Camera"]) == ["1", "4", "10"]
    assert metrics.referable.sensitivity == metrics["referable"]["sensitivity"] < 0.5
    assert metrics.breakdown["Camera"]["4"].per_grade["0"].precision == 0
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == metrics == pickle.loads(pickle.dumps(metrics))
    page = (tmp_path / "out/report.html").read_text()
    assert re.search(r"spring\.csv \(split: all\), \d{4}-\d\d-\d\d", page)
    for text in ("The worst 12 of 15", '<th scope="col">Graded</th>', 'class="card missed"'):
        assert text in page


@pytest.mark.parametrize(("by", "cases"), [("eye", 21), ("patient", 11)])
def test_eyes_and_visits_are_decided_as_grade_decides_them(tmp_path, by, cases):
    """Patient 0 has a second visit with one eye, and patients 1 and 3 have an eye that cannot be graded."""
    listed = [(n, eye, 2025, max(0, n % 5 - (eye == "left"))) for n in range(10) for eye in ("left", "right")]
    lines = []
    for seed, (patient, eye, visit, grade) in enumerate([*listed, (0, "left", 2026, 0), (2, "left", 2025, 2)]):
        is_black = (patient, eye) in ((1, "left"), (3, "left"), (3, "right"))
        Image.fromarray(drawn_eye(900 + seed, grade) * (not is_black)).save(tmp_path / f"x{seed}.png")
        lines.append(f"x{seed}.png,{grade},P{patient},{eye},{visit}\n")
    (table := tmp_path / "t.csv").write_text("image,grade,patient,eye,visit\n" + "".join(lines))
    metrics = retigrade.evaluate(table, tmp_path / "out", model=SHARED, by=by, gate=False, breakdown=["eye"])
    rows = rows_of(tmp_path / "out/predictions.csv")
    run("grade", tmp_path, "--ids", table, "--by", by, "--model", SHARED, "--no-gate", "--out", tmp_path / "r.csv")
    decided = [[row[name] for name in ("patient", "visit", "action", "grade")] for row in rows_of(tmp_path / "r.csv")]
    assert sorted([row[name] for name in ("patient", "visit", "action", "grade")] for row in rows) == sorted(decided)
    assert (metrics.photos, metrics.cases) == (22, cases)
    assert {row["true_grade"] for row in rows if row["patient"] == "P2"} == {"2"}
    referable = [int(row["true_grade"]) >= 2 for row in rows]
    both_ways = {"referable_with_retakes": ("refer", "retake"), "referable_retakes_not_referred": ("refer",)}
    for name, actions in both_ways.items():
        flagged = [row["action"] in actions for row in rows]
        expected = recall_score(referable, flagged, average=None)
        assert [metrics[name].specificity, metrics[name].sensitivity] == pytest.approx(expected)
    assert metrics.referable_with_retakes.sensitivity > metrics.referable_retakes_not_referred.sensitivity
    columns = ("true_grade", "grade", "p_refer")
    truth, grades, chances = ([float(row[name]) for row in rows if row["grade"]] for name in columns)
    assert metrics.kappa == pytest.approx(cohen_kappa_score(truth, grades, labels=range(5), weights="quadratic"))
    assert metrics.referable.auc == pytest.approx(roc_auc_score([grade >= 2 for grade in truth], chances))
