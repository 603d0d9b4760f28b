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


def test_one_data_set_for_each_site_stops_at_ctrl_c_and_runs_again(host, drawn_table, tmp_path):
    tables = [drawn_table, save_data_set(tmp_path / "b", 80, 500)]
    changes = ("rounds=6", "patience=3", "proximal=0.01", "server_share=0.1", "epochs=1")
    arguments = ("simulate", *tables, "--out", tmp_path / "model", *SET_TINY_ROUNDS, *(f"--set={c}" for c in changes))
    running = host.federate(*arguments)
    assert running.says("site-1 has joined")
    _, *started = running.family()
    os.killpg(running.process.pid, signal.SIGINT)
    assert running.ends(130)
    assert len(started) >= 2
    assert not [one for one in psutil.wait_procs(started, 5)[1] if one.status() != psutil.STATUS_ZOMBIE]
    running = host.federate(*arguments)
    assert running.ends()
    assert running.says("Already trained")
    training = load_model(tmp_path / "model").manifest.training
    assert training["rounds"] == min(6, training["best_round"] + 3)
    assert training["started_from"] == load_model(tmp_path / "model.run/start").manifest.weights_checksum
    assert {row["sites"] for row in csv.DictReader((tmp_path / "model.run/metrics.csv").open())} == {"2"}
    held = json.loads((tmp_path / "model.run/sites.json").read_text())
    assert sum(map(sum, held.values())) == pytest.approx(200 * 0.7 * 0.9, abs=4)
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
