import copy
import math

import cv2
import numpy as np
import pytest
import torch
from pytorch_grad_cam import GradCAM
from samples import drawn_eye

from retigrade import Grader
from retigrade.errors import RetigradeError
from retigrade.evaluation.metrics import ranked_probability_score
from retigrade.training.data.augment import augment as augment_labelled
from retigrade.training.loop import rate_factor
from retigrade.training.losses import grading_loss
from retigrade.training.networks.contrast import clahe, standardised
from retigrade.training.networks.cpu_layers import speed_up_layers
from retigrade.training.networks.network import Network, as_batch, saved_network
from retigrade.training.publishing import export
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.recipes.recipe import Augmentation


@pytest.mark.parametrize(("kernel", "stride", "side"), [(5, 1, 9), (5, 2, 9), (5, 2, 10), (3, 2, 10)])
def test_fast_depthwise_gradients_equal_pytorchs(kernel, stride, side):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(8, 8, kernel, stride, kernel // 2, groups=8, bias=False)
    fast = copy.deepcopy(plain)
    speed_up_layers(fast)
    assert type(fast) is not type(plain)
    planes = torch.randn(2, 8, side, side, requires_grad=True)
    expected, found = (
        torch.autograd.grad(layer(planes).square().sum(), (planes, layer.weight)) for layer in (plain, fast)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_loss_and_score_by_hand():
    even, worst = torch.zeros(1, 5), torch.eye(5)[4:]
    recipe = load_recipe("default", {"ordinal_weight": 2})
    assert grading_loss(even, worst, recipe.learning).item() == pytest.approx(math.log(5) + 2 * 1.5)
    score = ranked_probability_score(np.full((1, 5), 0.2), np.array([4]))
    assert score == pytest.approx((0.04 + 0.16 + 0.36 + 0.64) / 4)


def test_mpce_by_hand():
    logits = torch.tensor([[0.5, 0.2, 0.1, 0.1, 0.1]] * 2).log().requires_grad_()
    losses = grading_loss(logits, torch.eye(5)[[1, 0]], load_recipe("fedddr-paper").learning)
    assert losses.tolist() == pytest.approx([-0.3 * math.log(0.2), 0])
    (slopes,) = torch.autograd.grad(losses.sum(), logits)
    torch.testing.assert_close(slopes, 0.3 * torch.tensor([[0.5, -0.8, 0.1, 0.1, 0.1], [0] * 5]))


@pytest.mark.parametrize(("schedule", "later"), [("cosine", 0.5), ("constant", 1)])
def test_the_rate_rises_then_follows_its_schedule(schedule, later):
    recipe = load_recipe("default", {"warmup": 0.2, "schedule": schedule})
    assert [rate_factor(step, 10, recipe) for step in (0, 1, 2, 6)] == pytest.approx([0.5, 1, 1, later])


def augment(photos, settings):
    return augment_labelled(photos, {}, settings)[0]


def drawn_batch():
    torch.manual_seed(0)
    return as_batch(torch.from_numpy(np.stack([drawn_eye(seed, size=100) for seed in range(8)])))


STRENGTHS = {"off_centre", "one_way", "crop_fraction", "brightness_delta", "least_contrast", "most_contrast"}
CHANGES = sorted(Augmentation.model_fields.keys() - STRENGTHS)
NO_CHANGE = load_recipe("default").augment.model_copy(update=dict.fromkeys(CHANGES, 0))


@pytest.mark.parametrize("name", CHANGES)
def test_augmentation_changes_photos_only_when_asked(name):
    photos = drawn_batch()
    torch.testing.assert_close(augment(photos, NO_CHANGE), photos, atol=1e-3, rtol=0)
    changed = augment(photos, NO_CHANGE.model_copy(update={name: 0.9}))
    assert 1e-4 < (changed - photos).abs().mean() < 0.2
    assert name in ("zoom", "aspect", "crop") or changed[..., 0, 0].max() == 0


def test_the_centre_crop_and_the_flips():
    photos = drawn_batch()
    flipped = augment(photos, NO_CHANGE.model_copy(update={"flip": 1, "flip_down": 1}))
    torch.testing.assert_close(flipped, photos.flip(2, 3), atol=1e-3, rtol=0)
    middle = torch.nn.functional.interpolate(photos[..., 25:75, 25:75], 100, mode="bilinear")
    assert (augment(photos, NO_CHANGE.model_copy(update={"crop": 1})) - middle).abs().mean() < 0.005


def test_clahe_is_opencvs(retina):
    green = cv2.resize(retina[150:550, 200:600, 1], (512, 512))
    expected = cv2.createCLAHE(clipLimit=2, tileGridSize=(8, 8)).apply(green)
    found = clahe(torch.tensor(green).expand(1, 3, -1, -1) / 255)[0, 0].numpy() * 255
    assert np.abs(found - expected).mean() < 2 < 8 < np.abs(green - expected.astype(float)).mean()


def test_each_photo_is_standardised_alone():
    deviations, means = torch.std_mean(standardised(drawn_batch() * torch.rand(8, 1, 1, 1).add(0.2)), (1, 2, 3))
    assert (means.tolist(), deviations.tolist()) == (pytest.approx([0] * 8, abs=1e-3), pytest.approx([1] * 8, abs=1e-3))


def test_the_graphs_heat_map_is_grad_cam(tiny_model):
    grader = Grader.load(tiny_model, gate=False)
    result = grader.grade(drawn_eye(900, 3), explain=True)
    network = saved_network(grader.model)
    network.register_forward_hook(lambda _, __, outputs: outputs["grade"])

    def disease(logits):
        return logits[1:].softmax(0).detach() @ logits[1:] - logits[0]

    with GradCAM(network, [network.backbone.bn2]) as reference:
        (expected,) = reference(as_batch(torch.tensor(result.prepared.pixels[None])), [disease])
    found = torch.nn.functional.interpolate(torch.tensor(result.heat_map)[None, None], expected.shape, mode="bilinear")[
        0, 0
    ]
    assert np.abs((found / found.max()).numpy() - expected).max() < 0.05


def test_an_export_that_disagrees_with_pytorch_is_refused(monkeypatch):
    network = Network.of(load_recipe("default", {"backbone": "test_resnet", "size": 64}))
    samples = drawn_eye(0, size=64)[None]
    monkeypatch.setattr(export, "Runtime", lambda _: lambda _: {"logits": np.array([9.0, 0, 0, 0, 0])})
    with pytest.raises(RetigradeError, match="differ from PyTorch"):
        export.export_graphs(network, None, samples)
