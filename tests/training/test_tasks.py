"""A network with every head, from tables to results."""

import csv
import json
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from marked_samples import TINY_TASKS, marked_eye, save_marked_set
from samples import drawn_eye

import retigrade
from retigrade.errors import RetigradeError
from retigrade.models.folder import run_folder
from retigrade.training.recipes.plan import load_plan, load_recipe
from retigrade.training.stage import StageResult


def outputs_of(model, tables, folder):
    return retigrade.evaluate(tables, folder, model=model, split="val", gate=False)["outputs"]


def test_each_labelled_task_gets_a_head_and_each_source_its_figures(marked_model):
    manifest = json.loads((marked_model / "manifest.json").read_text())
    assert (manifest["format"], manifest["architecture"]["backbone"]) == (4, TINY_TASKS["backbone"])
    assert list(manifest["outputs"]) == ["grade", "oedema", "eye", "lesions", "landmarks"]
    # So short a run does not learn the eye, and a head that fails on validation photos is not used.
    assert manifest["training"]["validation"]["eye_auc"] < 0.8
    assert set(manifest["calibration"]["thresholds"]) == {"urgent", "oedema", "hard_exudates", "landmarks"}
    *_, last = csv.DictReader((run_folder(marked_model) / "metrics.csv").read_text().splitlines())
    assert min(float(last[f"val_auc.{source}"]) for source in "ab") > 0.9


def test_findings_lie_where_they_are_in_the_photo(marked_model):
    picture, mask, cells = marked_eye(900, 4)
    result = retigrade.Grader.load(marked_model, gate=False).grade(picture, explain=True)
    for name in ("disc", "fovea"):
        assert math.dist(getattr(result, name), (cells[f"{name}_x"], cells[f"{name}_y"])) < 0.06
    assert (result.eye_seen, result.view, result.oedema, result.urgent) == (cells["eye"], "macula", True, True)
    (found,), (left, top, right, bottom) = result.lesions.values(), result.prepared.box
    row, column = (np.array(np.unravel_index(found.argmax(), found.shape)) + 0.5) / len(found)
    y, x = int((top + row * (bottom - top)) * mask.shape[0]), int((left + column * (right - left)) * mask.shape[1])
    assert mask[y - 5 : y + 6, x - 5 : x + 6].any()


def test_fine_tuning_on_grades_alone_keeps_the_other_heads_and_the_gate(marked_model, marked_tables, tmp_path):
    graded = save_marked_set(tmp_path / "clinic", 70, first_seed=500)[0]
    graded.write_text(
        "".join(
            f"{r['image']},{r['grade']}\n"
            for r in [{"image": "image", "grade": "grade"}, *csv.DictReader(graded.open())]
        )
    )
    settings = {"epochs": 5, "learning_rate": 0.002, "augment.rotation": 20}
    tuned = retigrade.train(graded, tmp_path / "tuned", from_model=marked_model, settings=settings).folder
    before, after = (outputs_of(model, marked_tables, tmp_path / "report") for model in (marked_model, tuned))
    for output, figure in (("oedema", "auc"), ("eye_seen", "accuracy"), ("hard_exudates", "average_precision")):
        assert after[output][figure] > before[output][figure] - 0.08 > 0.6
    assert max(after[name]["median_error"] for name in ("disc", "fovea")) < 0.25
    quality = [retigrade.Grader.load(model).grade(drawn_eye(1)).quality for model in (marked_model, tuned)]
    assert quality[0] == pytest.approx(quality[1])


def test_a_model_without_a_head_leaves_its_columns_blank(tiny_model):
    row = retigrade.Grader.load(tiny_model, gate=False).grade(drawn_eye(900, 4)).as_row()
    assert [row[name] for name in ("oedema", "p_oedema", "p_other_disease", "eye_seen", "view")] == [None] * 5
    assert row["urgent"] is True


def test_evaluate_takes_a_table_with_no_grades(marked_model, marked_tables, tmp_path):
    outputs = outputs_of(marked_model, marked_tables[1], tmp_path)
    assert list(outputs) == ["hard_exudates"]
    assert "average precision" in (tmp_path / "report.html").read_text()


def test_a_stage_can_start_from_the_mean_of_others(tmp_path):
    (tmp_path / "soup.toml").write_text('[stages.a]\n[stages.b]\nseed = 1\n[stages.c]\nstart = ["a", "b"]\n')
    assert list(load_plan(tmp_path / "soup.toml").stages) == ["a", "b", "c"]
    made = [
        StageResult(tmp_path, None, safetensors.torch.save({"w": torch.tensor(w)}), None)
        for w in ([1.0], [4.0], [1.0, 2.0])
    ]
    assert safetensors.torch.load(StageResult.mean(made[:2]).weights)["w"].tolist() == [2.5]
    with pytest.raises(RetigradeError, match="same network"):
        StageResult.mean(made)


def test_a_value_is_set_with_or_without_its_section(tmp_path):
    (tmp_path / "mine.toml").write_text("size = 64\n[optimizer]\nepochs = 3\nseed = 4\n")
    recipe = load_recipe(tmp_path / "mine.toml", {"epochs": "2", "network.size": "96"})
    assert (recipe.optimizer.epochs, recipe.optimizer.seed, recipe.network.size) == (2, 4, 96)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"sources.c.weight": 2}, "names the source 'c', but the data has"), ({"tasks.drusen": 1}, "no task 'drusen'")],
)
def test_a_misspelt_source_or_task_is_named(marked_tables, tmp_path, settings, message):
    with pytest.raises(RetigradeError, match=message):
        retigrade.train(marked_tables, tmp_path / "model", settings=TINY_TASKS | settings)
