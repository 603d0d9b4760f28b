import copy
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from pytorch_grad_cam import GradCAM
from samples import drawn_eye

from retigrade.errors import RetigradeError
from retigrade.training import export
from retigrade.training.augment import augment
from retigrade.training.depthwise import speed_up_depthwise
from retigrade.training.loop import rate_factor
from retigrade.training.losses import grading_loss, ranked_probability_score
from retigrade.training.network import Network, as_batch
from retigrade.training.recipe import Augmentation, load_recipe


@pytest.mark.parametrize(("kernel", "stride", "side"), [(5, 1, 9), (5, 2, 9), (5, 2, 10), (3, 2, 10)])
def test_fast_depthwise_gradients_equal_pytorchs(kernel, stride, side):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(8, 8, kernel, stride, kernel // 2, groups=8, bias=False)
    fast = copy.deepcopy(plain)
    speed_up_depthwise(fast)
    assert type(fast) is not type(plain)
    planes = torch.randn(2, 8, side, side, requires_grad=True)
    expected, found = (
        torch.autograd.grad(layer(planes).square().sum(), (planes, layer.weight)) for layer in (plain, fast)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_loss_and_score_by_hand():
    even, worst = torch.zeros(1, 5), torch.tensor([4])
    assert grading_loss(even, worst, 2).item() == pytest.approx(math.log(5) + 2 * 1.5)
    assert ranked_probability_score(even, worst) == pytest.approx((0.04 + 0.16 + 0.36 + 0.64) / 4)


def test_the_rate_rises_then_falls():
    assert [rate_factor(step, 10, 0.2) for step in (0, 1, 2, 6)] == pytest.approx([0.5, 1, 1, 0.5])


def test_augmentation_changes_photos_only_when_asked():
    torch.manual_seed(0)
    photos = as_batch(torch.from_numpy(np.stack([drawn_eye(seed, size=100) for seed in range(8)])))
    nothing = Augmentation(**dict.fromkeys(Augmentation.model_fields, 0))
    torch.testing.assert_close(augment(photos, nothing), photos, atol=1e-3, rtol=0)
    for name in Augmentation.model_fields:
        changed = augment(photos, nothing.model_copy(update={name: 0.9}))
        assert 1e-4 < (changed - photos).abs().mean() < 0.2, name
        assert name in ("zoom", "aspect") or changed[..., 0, 0].max() == 0, name


def test_the_graphs_heat_map_is_grad_cam(grader, retina):
    spotted = retina.copy()
    spotted[200:230, 500:540] = spotted[500:520, 300:330] = (110, 20, 15)
    result = grader.grade(spotted, explain=True)
    network = Network(load_recipe("default", grader.model.manifest.recipe), pretrained=False)
    network.load_state_dict(safetensors.torch.load(grader.model.files["weights.safetensors"]))

    def disease(logits):
        return logits[1:].softmax(0).detach() @ logits[1:] - logits[0]

    with GradCAM(network, [network.backbone.bn2]) as reference:
        (expected,) = reference(as_batch(torch.tensor(result.prepared.pixels[None])), [disease])
    found = torch.nn.functional.interpolate(torch.tensor(result.heat_map)[None, None], expected.shape, mode="bilinear")[
        0, 0
    ]
    assert np.abs((found / found.max()).numpy() - expected).max() < 0.05


def test_an_export_that_disagrees_with_pytorch_is_refused(monkeypatch):
    network = Network(load_recipe("default", {"backbone": "test_resnet", "size": 64}), pretrained=False)
    samples = drawn_eye(0, size=64)[None]
    monkeypatch.setattr(export, "Runtime", lambda _: lambda _: {"logits": np.array([9.0, 0, 0, 0, 0])})
    with pytest.raises(RetigradeError, match="differ from PyTorch"):
        export.export_graph(export.Deployed(network, None, samples[0]), samples)
