"""No command changes a file that it did not write."""

import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from samples import TINY, save_data_set
from typer.testing import CliRunner

from retigrade.cli.main import app
from retigrade.errors import RetigradeError
from retigrade.evaluation import summary
from retigrade.models.folder import load_model
from retigrade.models.saving import save_model
from retigrade.training import stage

STORED = Path(__file__).parent / "stored"
MODEL = STORED / "model-1"
#: Always there; a run must go through with them in its way.
HARMLESS = [
    *("out/notes.txt", "out/members/a/network.onnx", "out/weights.safetensors.1234.partial"),
    *("out.run/notes.txt", "out.run/draft.partial"),
]
NAMES = [
    *("out/results.csv", "out/results.csv.resume.jsonl", "out/index.html", "out/thumbnails/mine.jpg"),
    *("out/predictions.csv", "out/metrics.json", "out/report.html", "out/manifest.json", "out/network.onnx"),
    *("out/gate.onnx", "out.run/record.json", "out.run/metrics.csv", "out.run/cache/mine.png"),
]
COMMANDS = {
    "grade": lambda few, many, out: [few.parent, "--model", MODEL, "--out", out / "results.csv", "--report", out],
    "evaluate": lambda few, many, out: [few, "--model", MODEL, "--out", out],
    "calibrate": lambda few, many, out: [many, "--model", MODEL, "--out", out, "--overwrite"],
    "ensemble": lambda few, many, out: [MODEL, STORED / "model-3", "--tune-on", few, "--out", out, "--overwrite"],
    "train": lambda few, many, out: [
        *(many, "--out", out, "--overwrite"),
        *(f"--set={name}={value}" for name, value in (TINY | {"epochs": 1, "size": 32}).items()),
    ],
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return [save_data_set(tmp_path_factory.mktemp("data"), count, first_seed=500) for count in (10, 60)]


@pytest.fixture
def quick(monkeypatch):
    """Exporting takes seconds, and writes nothing."""
    model = load_model(MODEL)
    monkeypatch.setattr(summary, "RESAMPLES", 2)
    monkeypatch.setattr(
        stage, "publish", lambda to, _, data, *__: save_model(to, model.manifest, model.files, data.record)
    )


def state(paths):
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


@pytest.mark.parametrize("command", COMMANDS)
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(before=st.sets(st.sampled_from(NAMES), max_size=2), between=st.sets(st.sampled_from(NAMES), min_size=3))
def test_users_files_stay_as_they_were(tables, quick, tmp_path, command, before, between):
    """The user's files appear before the first run, and between two runs where a name is still free."""
    shutil.rmtree(root := tmp_path / "work", ignore_errors=True)
    users = state(path for table in tables for path in table.parent.iterdir())
    arguments = [command, *map(str, COMMANDS[command](*tables, root / "out"))]
    for names in ({*HARMLESS, *before}, between):
        for path in (root / name for name in sorted(names) if not (root / name).exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"Photo,Final grade\n{path.name},2\n")
            users |= state([path])
        status = None
        with suppress(RetigradeError):
            status = CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code
        assert state(users) == users
        assert status == 0 or not {*before, *names} <= set(HARMLESS)
