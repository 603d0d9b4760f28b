import csv
import logging
import shutil

import numpy as np
import pytest
import torch
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from samples import TINY, TINY_EIT, drawn_eye, save_data_set

import retigrade
from retigrade.errors import RetigradeError
from retigrade.models.folder import load_model, run_folder
from retigrade.models.record import load_record
from retigrade.training.networks.network import as_batch, saved_network
from retigrade.training.recipes.plan import load_plan

MEMBERS = ["vit", "deit", "beit", "cait"]


def test_eit_trains_every_stage_into_one_ensemble(tiny_eit):
    model, stages = load_model(tiny_eit), run_folder(tiny_eit) / "stages"
    assert list(model.members) == MEMBERS
    assert model.manifest.training["validation"]["kappa"] > 0.6
    teacher = load_model(stages / "teacher").manifest
    assert model.members["deit"].manifest.training["taught_by"] == teacher.weights_checksum
    for stage in ("tokenizer", "masked"):
        first, *_, last = csv.DictReader((stages / f"{stage}.run/metrics.csv").read_text().splitlines())
        assert float(last["val_loss"]) < float(first["val_loss"])


@pytest.mark.parametrize("name", MEMBERS)
def test_each_members_maps_are_grad_cam(tiny_eit, name):
    result = retigrade.Grader.load(tiny_eit, gate=False).grade(drawn_eye(900, 3), explain=True)
    network = saved_network(load_model(tiny_eit).members[name])

    network.register_forward_hook(lambda _, __, outputs: outputs["grade"])

    def as_grid(tokens):
        return tokens[:, -36:].unflatten(1, (6, 6)).permute(0, 3, 1, 2)

    with GradCAM(network, [network.backbone.blocks[-1].norm1], as_grid) as reference:
        (expected,) = reference(as_batch(torch.tensor(result.prepared.pixels[None])), [ClassifierOutputTarget(3)])
    found = torch.tensor(result.class_maps[name][3]).relu()
    found = torch.nn.functional.interpolate((found - found.min())[None, None], 48, mode="bilinear")[0, 0]
    assert found.max() > 0
    assert np.abs((found / found.max()).numpy() - expected).max() < 0.05
    assert result.heat_map.shape == (6, 6)


def test_the_report_shows_each_members_maps(tiny_eit, drawn_table, tmp_path):
    metrics = retigrade.evaluate(drawn_table, tmp_path, model=tiny_eit, split="test", gate=False)
    assert (metrics["training_record"], metrics["seen_in_training"]) == ("whole", 0)
    assert "Where each member looks" in (tmp_path / "report.html").read_text()
    assert load_record(load_model(tiny_eit / "members/vit")).extent == "whole"


def test_a_run_resumes_at_the_stage_where_it_stopped(tiny_eit, drawn_table, tmp_path, caplog):
    stages = shutil.copytree(run_folder(tiny_eit), tmp_path / "eit.run") / "stages"
    for lost in ("vit", "vit.run"):
        shutil.rmtree(stages / lost)
    with caplog.at_level(logging.INFO, "retigrade"):
        retigrade.train(drawn_table, tmp_path / "eit", recipe="eit", settings=TINY_EIT)
    assert caplog.messages.count("Already trained") == 6
    assert load_model(tmp_path / "eit").manifest.weights_checksum == load_model(tiny_eit).manifest.weights_checksum


def test_each_member_goes_on_from_its_pretrained_self(tiny_eit):
    start = load_model(tiny_eit)
    plan = load_plan("eit", {"epochs": 1}, start)
    assert list(plan.stages) == ["teacher", *MEMBERS]
    assert {stage.optimizer.epochs for stage in plan.stages.values()} == {1}
    assert (plan.starts["beit"], plan.stages["beit"].network.width) == (start.members["beit"], 32)
    assert load_plan("fine-tune", {}, start).ensemble.members == MEMBERS
    with pytest.raises(RetigradeError, match="a single network"):
        load_plan("eit", {}, load_model())


def test_a_saved_ensemble_teaches_the_last_of_two_stages(tiny_eit, drawn_table, tmp_path):
    (tmp_path / "two.toml").write_text('[stages.first]\n[stages.second]\nstart = "first"\n')
    more = save_data_set(tmp_path / "more", 30, first_seed=500)
    settings = TINY | {"epochs": 2, "stages.second.teacher": str(tiny_eit)}
    model = load_model(
        retigrade.train(more, tmp_path / "model", recipe=tmp_path / "two.toml", settings=settings).folder
    )
    assert model.manifest.training["taught_by"] == load_model(tiny_eit).manifest.weights_checksum
    assert model.manifest.training["started_from"]
    assert str(tiny_eit) not in (model.folder / "manifest.json").read_text()
    assert len(load_record(model).photos) == 120 + 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stages.vat.epochs": 1}, "no stage 'vat'"),
        ({"stages.vit.heads": 5}, "stage vit: a width of 384 cannot be divided among 5 heads"),
        ({"stages.vit.start": "cait"}, "must name an earlier stage"),
        ({"stages.deit.teacher": "tokenizer"}, "must name an earlier stage"),
        ({"stages": 3}, "stages must be tables"),
        ({"ensemble.combination": "median"}, "combination"),
        ({"ensemble.members": ["vit", "masked"]}, "stages that learn grades"),
    ],
)
def test_a_bad_plan_is_explained(settings, message):
    with pytest.raises(RetigradeError, match=message):
        load_plan("eit", settings)


def test_the_papers_recipe_is_literal():
    for name in MEMBERS:
        stage = load_plan("eit-paper").stages[name]
        assert (
            stage.network.depth,
            stage.network.width,
            stage.network.heads,
            stage.network.size,
            stage.network.patch,
        ) == (12, 384, 6, 256, 64)
        assert (
            stage.optimizer.learning_rate,
            stage.optimizer.batch_size,
            stage.network.pretrained,
            stage.augment.clahe,
        ) == (1e-3, 32, False, 0.3)
