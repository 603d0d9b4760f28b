"""What earlier releases wrote must still open. The samples beside this file never change."""

import io
import json
import subprocess
import tarfile
from pathlib import Path

import pytest
import torch
from marked_samples import marked_eye
from samples import RETINA, drawn_eye

from retigrade import Grader, train
from retigrade.grading.runtime import Runtime
from retigrade.models.folder import load_model
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.screening.result import COLUMNS
from retigrade.training.networks.network import as_batch, saved_network

HERE = Path(__file__).parent
CAT = RETINA.with_name("chelsea.png")
OLD_BUILT_IN = "src/retigrade/models/builtin"


def check_results(folder, expected, eye=drawn_eye):
    """`expected` is what the release that wrote the folder gave, with and without the gate."""
    photos = [*(eye(900 + grade, grade) for grade in range(5)), RETINA.read_bytes(), CAT.read_bytes()]
    for gate, rows in zip((True, False), expected.values(), strict=True):
        for result, row in zip(Grader.load(folder, gate=gate).grade_many(photos, explain=True), rows, strict=True):
            heat = None if result.heat_map is None else float(result.heat_map.max())
            found = result.as_row() | {"heat": heat, "model": result.model.replace("builtin", "built-in")}
            if result.status != "graded":
                found["view"] = None  # a refused photo has since gained one, to match it to its retake
            row = dict.fromkeys(COLUMNS) | row
            assert {name: found[name] for name in row} == pytest.approx(row, abs=2e-3)


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_a_model_folder_gives_the_results_that_it_gave(version):
    name = f"model-{version}"
    assert load_model(HERE / name).manifest.format == version
    eye = drawn_eye if version != 3 else lambda seed, grade: marked_eye(seed, grade)[0]
    check_results(HERE / name, json.loads((HERE / f"results-{version}.json").read_text())[name], eye)


def test_the_built_in_model_of_format_1(tmp_path):
    """It is too large to keep twice, so it comes from the history."""
    archive = subprocess.run(["git", "archive", "339d08f", OLD_BUILT_IN], cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    check_results(tmp_path / OLD_BUILT_IN, json.loads((HERE / "results-1.json").read_text())["built-in"])


@pytest.mark.parametrize("name", ["model-1", "model-2/members/vit", "model-3", "model-4"])
def test_old_weights_still_compute_what_their_graph_does(name):
    model = load_model(HERE / name)
    pixels = prepare(open_picture(drawn_eye(0, 2)), model.manifest.size).pixels
    found = saved_network(model)(as_batch(torch.tensor(pixels[None])))["grade"][0].tolist()
    assert found == pytest.approx(Runtime(model.files["network.onnx"])(pixels)["logits"].tolist(), abs=0.1)


def test_an_old_model_gains_heads_and_keeps_its_gate(marked_tables, tmp_path):
    tuned = train(marked_tables, tmp_path / "tuned", from_model=HERE / "model-1", settings={"epochs": 1}).folder
    assert "lesions" in load_model(tuned).manifest.outputs
    qualities = [Grader.load(folder).grade(drawn_eye(900)).quality for folder in (HERE / "model-1", tuned)]
    assert qualities[0] == pytest.approx(qualities[1])


def test_the_preparation_that_format_1_names():
    pixels = prepare(open_picture(drawn_eye(0, 2)[12:-12]), 64).pixels
    assert pixels[..., 1].reshape(2, 32, 2, 32).mean(axis=(1, 3)).ravel() == pytest.approx(
        [67.3, 90.1, 63.7, 72.8], abs=0.5
    )
