import csv
import json
import shutil

import pytest
from PIL import Image
from samples import run, save_data_set

import retigrade
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model
from retigrade.models.record import load_record


def test_scores_only_photos_that_the_model_has_not_seen(tiny_model, drawn_table, tmp_path):
    done = run("evaluate", drawn_table, "--model", tiny_model, "--out", tmp_path, "--no-gate", "--breakdown", "Site")
    assert done.returncode == 0, done.stderr
    held_out = {photo.file for photo in load_record(load_model(tiny_model)).photos if photo.split == "test"}
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert {row["file"] for row in rows} == held_out
    assert (metrics["photos"], metrics["seen_in_training"]) == (len(held_out), 120 - len(held_out))
    assert metrics["training_record"] == "whole"
    assert metrics["accuracy"] == sum(row["grade"] == row["true_grade"] for row in rows) / len(rows)
    assert [part["photos"] for part in metrics["breakdown"]["Site"].values()] == [len(rows) / 2] * 2
    assert f"{metrics['kappa']:.3f}" in (tmp_path / "report.html").read_text()


def test_recognises_renamed_copies_and_their_patients(tiny_model, tmp_path):
    table = save_data_set(tmp_path, 6, first_seed=900)
    trained_on = next(photo.file for photo in load_record(load_model(tiny_model)).photos if photo.split == "train")
    Image.open(trained_on).resize((240, 240)).save(tmp_path / "000.png", "JPEG", quality=85)
    metrics = retigrade.evaluate(table, tmp_path / "out", model=tiny_model, gate=False)
    assert (metrics["photos"], metrics["seen_in_training"]) == (4, 2)
    assert "not defined" in (tmp_path / "out/report.html").read_text()


def test_says_so_when_there_is_no_record(tiny_model, tmp_path):
    table = save_data_set(tmp_path, 2)
    metrics = retigrade.evaluate(table, tmp_path / "out", model=shutil.copytree(tiny_model, tmp_path / "shared"))
    assert (metrics["seen_in_training"], metrics["training_record"]) == (0, "none")
    assert "was not checked" in (tmp_path / "out/report.html").read_text()


def test_a_report_never_goes_into_a_model_folder(tiny_model, drawn_table):
    with pytest.raises(RetigradeError, match="folder of its own"):
        retigrade.evaluate(drawn_table, tiny_model, model=tiny_model)


def test_calibrating_on_a_clinics_photos(real_data, tmp_path):
    rows = [row for row in csv.DictReader((real_data / "all.csv").read_text().splitlines()) if row["split"] == "val"][
        -120:
    ]
    (tmp_path / "photos").mkdir()
    for number, row in enumerate(rows):
        shutil.copy(real_data / row["image"], tmp_path / f"photos/{number}.jpg")
    table = tmp_path / "labels.csv"
    table.write_text("image,grade\n" + "".join(f"{number},{row['grade']}\n" for number, row in enumerate(rows)))
    fitted = retigrade.calibrate(table, tmp_path / "clinic", sensitivity=1).calibration
    metrics = retigrade.evaluate(table, tmp_path / "out", model=tmp_path / "clinic", split="val")
    assert (metrics["referable"]["sensitivity"], metrics["training_record"]) == (1, "partial")
    unseen = retigrade.evaluate(table, tmp_path / "out", model=tmp_path / "clinic")
    assert unseen["seen_in_training"] >= fitted.photos > 100
    assert unseen["graded"] == 0  # only photos that the gate refused took no part in the fit
