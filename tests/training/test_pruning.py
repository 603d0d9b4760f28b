from copy import deepcopy

import numpy as np
import pytest
import torch
from samples import TINY, drawn_eye, run

from retigrade import Grader, RetigradeError, train
from retigrade.models.folder import load_model
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.training.imitation import Recovery
from retigrade.training.networks.network import Network, as_batch, saved_network
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.teacher import Teacher

EYES = [drawn_eye(900 + seed, seed % 5) for seed in range(40)]


def batch(eyes):
    return as_batch(torch.stack([torch.tensor(prepare(open_picture(eye), TINY["size"]).pixels) for eye in eyes]))


def inner_blocks(network):
    return [block for stage in network.backbone.blocks for block in stage if hasattr(block, "bn3")]


@torch.no_grad()
def test_channels_that_repeat_others_or_are_dead_go_at_no_cost(tiny_model):
    network = saved_network(load_model(tiny_model))
    for block in inner_blocks(network):
        half = block.conv_dw.groups // 2
        for layer in (block.conv_pw, block.bn1, block.conv_dw, block.bn2, block.se.conv_expand):
            for values in (values for values in layer.state_dict().values() if values.ndim):
                values[:half] = values[half:].flip(0)
    halves = [block.conv_dw.groups // 2 for block in inner_blocks(network)]
    pruned, unseen = network.pruned(halves, batch(EYES[:30])), batch(EYES[30:])
    assert [block.conv_dw.weight.shape[0] for block in inner_blocks(pruned)] == halves
    assert pruned(unseen)["grade"].numpy() == pytest.approx(network(unseen)["grade"].numpy(), abs=0.02)


@torch.no_grad()
def test_recovery_costs_nothing_for_the_original_and_sees_features_that_no_answer_shows(tiny_model):
    original, recipe, photos = saved_network(load_model(tiny_model)), load_recipe("default", TINY), batch(EYES[:5])
    labels, other = {"grade": torch.eye(5)}, deepcopy(original)
    other.backbone.blocks[-1][-1].bn3.bias += 1
    other.backbone.bn2.running_mean += other.backbone.conv_head.weight.sum((1, 2, 3))  # which undoes it
    taught = Supervised(recipe, teacher=Teacher([original])).losses(original, photos, labels, 0)
    recovery = Recovery(recipe, teacher=Teacher([original]))
    same, shifted = (recovery.losses(each, photos, labels, 0) for each in (original, other))
    assert other(photos)["grade"].numpy() == pytest.approx(original(photos)["grade"].numpy(), abs=1e-3)
    assert same.numpy() == pytest.approx(taught.numpy(), abs=1e-4)
    assert (shifted - same).min() > 0.05


def test_a_pruned_model_learns_back_its_start_and_can_be_fine_tuned(tiny_model, drawn_table, tmp_path):
    widths = [8] * len(inner_blocks(saved_network(load_model(tiny_model))))
    settings = "--set", f"expansions={widths}", "--set", "epochs=6", "--set", "learning_rate=0.003"
    done = run("train", drawn_table, "--from", tiny_model, "--out", tmp_path / "pruned", *settings)
    assert done.returncode == 0, done.stderr
    before, after = (
        [result.p_refer for result in Grader.load(model, gate=False).grade_many(EYES)]
        for model in (tiny_model, tmp_path / "pruned")
    )
    assert np.corrcoef(before, after)[0, 1] > 0.8
    tuned = train(drawn_table, tmp_path / "tuned", from_model=tmp_path / "pruned", settings={"epochs": 1}).folder
    assert [block.conv_dw.groups for block in inner_blocks(saved_network(load_model(tuned)))] == widths


@pytest.mark.parametrize("changes", [{"expansions": [8]}, {"expansions": "8, 999"}, {"backbone": "test_resnet"}])
def test_widths_that_do_not_fit_the_backbone_are_explained(changes):
    with pytest.raises(RetigradeError, match="a number for each inverted residual block"):
        Network.of(load_recipe("default", TINY | {"expansions": [8, 8]} | changes))
