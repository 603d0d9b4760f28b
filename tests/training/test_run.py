import csv
import json
import logging
import os
import shutil
import subprocess
import sys
import time

import pytest
import safetensors.numpy
from samples import RETINA, SET_TINY, TINY, command, save_data_set
from typer.testing import CliRunner

import retigrade
from retigrade.cli.main import app
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model, run_folder
from retigrade.models.record import load_record
from retigrade.training.recipes.plan import load_recipe


def history(model):
    return list(csv.DictReader((run_folder(model) / "metrics.csv").read_text().splitlines()))


def test_learns_and_keeps_the_best_epoch(tiny_model):
    training = load_model(tiny_model).manifest.training
    assert training["validation"]["kappa"] > 0.7
    assert training["best_epoch"] == int(min(history(tiny_model), key=lambda epoch: float(epoch["val_score"]))["epoch"])
    assert (run_folder(tiny_model) / "learning-curves.png").read_bytes().startswith(b"\x89PNG")


def test_shared_files_name_no_photo_patient_or_path(tiny_model, drawn_table):
    shared = b"".join(path.read_bytes() for path in tiny_model.iterdir())
    first = load_record(load_model(tiny_model)).photos[0]
    for private in (str(drawn_table.parent), "000.png", '"P10"', first.fingerprint, sys.prefix, "site-packages"):
        assert private.encode() not in shared


def test_the_terms_of_a_borrowed_gate_travel(tiny_model):
    manifest = load_model(tiny_model).manifest
    assert manifest.terms.startswith("Not stated")
    assert load_model().manifest.terms in manifest.terms
    assert load_model().manifest.credit in manifest.credit


def test_a_killed_run_resumes_to_the_same_weights(tiny_model, drawn_table, tmp_path, caplog):
    arguments = ("train", drawn_table, "--out", tmp_path / "model", *SET_TINY)
    with subprocess.Popen(command(*arguments), stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "model.run/checkpoint.pt").exists():
            time.sleep(0.02)
        process.kill()
    assert not (tmp_path / "model").exists()
    with pytest.raises(RetigradeError, match="differs in epochs"):
        retigrade.train(drawn_table, tmp_path / "model", settings=TINY | {"epochs": 3})
    # As an earlier release left it when killed while it wrote the model.
    shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("manifest.json"))
    shutil.copy(run_folder(tiny_model) / "record.json", tmp_path / "model.run")
    with caplog.at_level(logging.INFO, "retigrade"):
        retigrade.train(drawn_table, tmp_path / "model", settings=TINY)
    assert "Resuming from step" in caplog.text
    assert (tmp_path / "model/weights.safetensors").read_bytes() == (tiny_model / "weights.safetensors").read_bytes()


def test_an_existing_model_is_not_overwritten_unasked(tiny_model, drawn_table):
    with pytest.raises(RetigradeError, match="--overwrite"):
        retigrade.train(drawn_table, tiny_model, settings=TINY)


def test_fine_tuning_keeps_earlier_splits_and_leaves_out_bad_photos(tiny_model, drawn_table, tmp_path):
    more = save_data_set(tmp_path / "more", 20, first_seed=500)
    (tmp_path / "more/000.png").write_bytes(b"")
    settings = {"epochs": 30, "patience": 1, "learning_rate": 0.02, "balance": "sampling", "seed": 5}
    trained = retigrade.train([drawn_table, more], tmp_path / "tuned", from_model=tiny_model, settings=settings)
    assert trained.unreadable == 1
    assert "starting model or the teacher learned from" in trained.caveats[0]  # the new table has the same patients
    assert trained.validation["kappa"] > 0.7
    assert len(history(trained.folder)) == load_model(trained.folder).manifest.training["best_epoch"] + 1 < 30
    before, after = (
        {(photo.file, photo.split) for photo in load_record(load_model(m)).photos} for m in (tiny_model, trained.folder)
    )
    assert before < after
    assert len(after) == len(dict(after))


def test_frozen_layers_stay_as_they_were(tiny_model, drawn_table, tmp_path):
    tuned = retigrade.train(
        drawn_table, tmp_path / "m", from_model=tiny_model, settings={"epochs": 1, "frozen_layers": 2}
    )
    before, after = (safetensors.numpy.load_file(m / "weights.safetensors") for m in (tiny_model, tuned.folder))
    same = {name.split(".conv")[0] for name in before if ".conv" in name and (before[name] == after[name]).all()}
    assert same == {"backbone", "backbone.blocks.0.0"}


def test_a_diverged_run_keeps_its_output_and_grades_nothing(drawn_table, tmp_path, caplog):
    arguments = ["train", str(drawn_table), "--out", str(tmp_path / "model"), *SET_TINY, "--set=learning_rate=1e30"]
    done = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "diverged" in caplog.text
    result = retigrade.Grader.load(tmp_path / "model").grade(RETINA)
    assert result.action == "retake"
    assert "diverged" in result.reason


def test_a_transformer_that_learns_one_grade_says_so(drawn_table, tmp_path):
    settings = TINY | {"backbone": "test_vit", "epochs": 1, "learning_rate": 1e-9, "balance": "weights"}
    assert "only one grade" in retigrade.train(drawn_table, tmp_path / "model", settings=settings).failure
    result = retigrade.Grader.load(tmp_path / "model", gate=False).grade(RETINA, explain=True)
    assert (result.status, result.heat_map.shape) == ("graded", (4, 4))


def test_learns_a_gate_of_its_own(drawn_table, tiny_model, tmp_path):
    folder = shutil.copytree(drawn_table.parent, tmp_path / "data")
    with pytest.raises(RetigradeError, match="clarity"):
        retigrade.train(folder / "labels.csv", tmp_path / "model", from_model=tiny_model, settings={"gate": "learn"})
    header, *rows = drawn_table.read_text().splitlines()
    (folder / "labels.csv").write_text(
        f"{header},clarity\n" + "".join(f"{row},{1 if n < 4 else 8}\n" for n, row in enumerate(rows))
    )
    retigrade.train(
        folder / "labels.csv", tmp_path / "model", from_model=tiny_model, settings={"gate": "learn", "epochs": 1}
    )
    grader = retigrade.Grader.load(tmp_path / "model")
    assert not (tmp_path / "model/gate.onnx").exists()
    assert [result.status for result in grader.grade_many(folder)].count("graded") > 100
    assert grader.grade(RETINA.with_name("astronaut.png")).status == "ungradable"


def test_two_processes_train_one_model(drawn_table, tmp_path):
    # The processes meet through a file, since a launcher's meeting point would listen on every address.
    program = (
        f"import torch; torch.distributed.init_process_group('gloo', {(tmp_path / 'meeting').as_uri()!r}, "
        "rank=%s, world_size=2); from retigrade.cli.main import main; main()"
    )
    shared = os.environ | {
        "WORLD_SIZE": "2",
        "LOCAL_WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "MASTER_ADDR": "127.0.0.1",
    }
    shared["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    arguments = ["train", drawn_table, "--out", tmp_path / "model", *SET_TINY, "--set=batch_size=4"]
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", program % rank, *arguments], env=shared | {"RANK": rank, "LOCAL_RANK": rank}
        )
        for rank in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert json.loads((tmp_path / "model.run/run.json").read_text())["processes"] == 2
    assert load_model(tmp_path / "model").manifest.training["validation"]["kappa"] > 0.7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epoch": 1}, "epoch: no such setting"),
        ({"epochs": "many"}, "epochs: .*found 'many'"),
        ({"augment.flip": 2}, "augment.flip"),
        ({"backbone": "hf-hub:someone/something"}, "backbone"),
    ],
)
def test_a_bad_recipe_value_is_named(change, message):
    with pytest.raises(RetigradeError, match=message):
        load_recipe("default", change)


def test_a_recipe_file_changes_only_what_it_names(tmp_path):
    (tmp_path / "mine.toml").write_text("epochs = 3\n[augment]\nflip = 0\n")
    recipe, default = load_recipe(tmp_path / "mine.toml", {"epochs": "2"}), load_recipe("default")
    assert (recipe.optimizer.epochs, recipe.augment.flip, recipe.augment.zoom) == (2, 0, default.augment.zoom)
