import csv
import json
import os
import signal

import psutil
import pytest
from samples import SET_TINY_ROUNDS, TINY, save_data_set

import retigrade
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model


def test_the_papers_recipe_runs_on_one_data_set_for_each_site(start, tmp_path):
    tables = [save_data_set(tmp_path / name, 100, seed) for name, seed in (("a", 0), ("b", 500))]
    settings = ("--set=participation=0.5", "--set=proximal=0.01", "--set=epochs=2", "--set=rounds=3")
    running = start(
        "simulate", *tables, "--out", tmp_path / "model", "--recipe=fedddr-paper", *SET_TINY_ROUNDS, *settings
    )
    assert running.ends() in (0, 1), running.log.read_text()  # three steps of Adam may leave it at one grade
    training = load_model(tmp_path / "model").manifest.training
    assert training["started_from"] == load_model(tmp_path / "model.run/start").manifest.weights_checksum
    assert [row["sites"] for row in csv.DictReader((tmp_path / "model.run/metrics.csv").open())] == ["1"] * 3
    held = json.loads((tmp_path / "model.run/sites.json").read_text())
    assert sum(map(sum, held.values())) == pytest.approx(200 * 0.7 * 0.9, abs=4)


def test_ctrl_c_leaves_no_process_and_the_run_resumes(start, drawn_table, tmp_path):
    arguments = ("simulate", drawn_table, "--out", tmp_path / "model", "--sites=2", *SET_TINY_ROUNDS)
    running = start(*arguments, "--set=rounds=8", "--set=patience=3")
    assert running.says("Round 1 of 8")
    sites = psutil.Process(running.process.pid).children(recursive=True)
    os.killpg(running.process.pid, signal.SIGINT)
    assert running.ends() == 130
    assert (len(sites), psutil.wait_procs(sites, timeout=0)[1]) == (2, [])
    running = start(*arguments, "--set=rounds=8", "--set=patience=3")
    assert running.ends() == 0, running.log.read_text()
    assert running.says("Resuming after round")
    training = load_model(tmp_path / "model").manifest.training
    assert training["rounds"] == min(8, training["best_round"] + 3)
    metrics = retigrade.evaluate(drawn_table, tmp_path / "report", model=tmp_path / "model", split="test", gate=False)
    assert (metrics["training_record"], metrics["seen_in_training"]) == ("whole", 0)
    assert metrics["kappa"] > 0.6
    assert (
        retigrade.Grader.load(tmp_path / "model", gate=False)
        .grade(drawn_table.with_name("009.png"), explain=True)
        .heat_map.any()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": 1}, "2 to 100 sites"),
        ({"sites": 30}, "would have . photos"),
        ({"sites": 3, "partition": "paper"}, "five sites"),
        ({"site_column": "clinic"}, "expected a column 'clinic'"),
        ({"recipe": "eit"}, "one network in one stage"),
    ],
)
def test_a_federation_that_cannot_run_says_why(drawn_table, tmp_path, options, message):
    with pytest.raises(RetigradeError, match=message):
        retigrade.simulate(drawn_table, tmp_path / "model", settings=TINY, **options)
