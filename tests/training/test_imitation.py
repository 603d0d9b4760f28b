import pytest
import torch
from marked_samples import TINY_TASKS
from torch.nn import functional

import retigrade
from retigrade.models.folder import load_model
from retigrade.training.imitation import Imitation
from retigrade.training.networks.contrast import field_of, local_contrast
from retigrade.training.networks.network import Network
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.teacher import Teacher


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_the_feature_gap_is_the_share_that_no_linear_map_gives_and_it_fades():
    gap = Imitation(load_recipe("default"), teacher=Teacher([])).feature_gap
    found = torch.randn(8, 6, 30, 30)
    mixed, unrelated = functional.conv2d(found, torch.randn(3, 6, 1, 1), torch.randn(3)), torch.randn(8, 1, 30, 30)
    assert gap(found, mixed, 0).item() == pytest.approx(0, abs=1e-3)
    assert gap(found, torch.cat([mixed, unrelated], 1), 0).item() == pytest.approx(1 / 4, abs=0.01)
    assert gap(found, unrelated, 0.75).item() == pytest.approx(1 / 4, abs=0.01)


@torch.no_grad()
def test_teachers_give_their_mean_on_the_first_ones_grid():
    first, second = (
        Network.of(load_recipe("default", TINY_TASKS | {"size": size}), tasks).eval()
        for size, tasks in ((64, ["grade", "lesions"]), (128, ["grade", "lesions", "oedema"]))
    )
    for network, logit in ((first, -1), (second, -4)):
        network.heads.maps["lesions"].weight.zero_()
        network.heads.maps["lesions"].bias.fill_(logit)
    first.backbone.fc.bias += torch.arange(5)
    second.heads.answers["oedema"].bias.fill_(3)
    photos = torch.rand(3, 3, 64, 64)
    taught = Teacher([first, second], [2, 1], [0.25, 0.75])(photos)
    enlarged = functional.interpolate(photos, 128, mode="bilinear")
    mean = 0.25 * (first(photos)["grade"] / 2).softmax(1) + 0.75 * second(enlarged)["grade"].softmax(1)
    torch.testing.assert_close(taught["grade"].softmax(1), mean)
    torch.testing.assert_close(taught["lesions"], torch.full((3, 5, 8, 8), -2.5))
    torch.testing.assert_close(taught["oedema"], torch.full((3, 1), 3.0))


def test_a_lean_network_learns_from_a_list_of_teachers(marked_model, tiny_model, marked_tables, tmp_path):
    teachers = [marked_model, tiny_model]
    settings = {"backbone": "retigrade_lean", "teacher": list(map(str, teachers)), "imitate": True, "epochs": 5}
    trained = retigrade.train(marked_tables, tmp_path / "lean", settings=TINY_TASKS | settings)
    named = [load_model(teacher).manifest.weights_checksum for teacher in teachers]
    assert load_model(trained.folder).manifest.training["taught_by"].split("+") == named
    assert trained.validation["auc"] > 0.85


def test_imitation_needs_a_teacher():
    with pytest.raises(retigrade.RetigradeError, match="imitate needs a teacher"):
        load_recipe("default", {"imitate": True})


@pytest.mark.parametrize("size", [32, 50, 83, 224, 299, 476, 480, 512])
def test_local_contrast_is_what_saved_models_learned_on(size):
    photos = torch.rand(2, 3, size, size) * torch.linspace(0, 1, size)[:, None] * (torch.rand(size) > 0.2)

    def smoothed(planes):
        cells = functional.avg_pool2d(planes, max(1, size // 40))
        return functional.avg_pool2d(functional.avg_pool2d(cells, 3, 1, 1), 3, 1, 1)

    background = smoothed(photos) / (smoothed(field_of(photos)) + 1e-4)
    gain = 16 / (background.mean(1, keepdim=True) + 0.1)
    background, gain = (functional.interpolate(cells, size, mode="bilinear") for cells in (background, gain))
    expected = (photos - background) * gain * field_of(photos)
    torch.testing.assert_close(local_contrast(photos), expected, atol=1e-3, rtol=1e-3)
