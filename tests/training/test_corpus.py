"""What each step learns from."""

import os

import numpy as np
import pytest
import torch
from marked_samples import save_marked_set

from retigrade.datasets import scan
from retigrade.datasets.load import load_data
from retigrade.grades import LESIONS
from retigrade.models.record import Record
from retigrade.models.tasks import TASKS
from retigrade.training.data.augment import augment
from retigrade.training.data.batches import Batches
from retigrade.training.data.cache import Cache
from retigrade.training.data.corpus import load_training_data
from retigrade.training.data.labels import collate
from retigrade.training.losses import task_loss
from retigrade.training.networks.network import as_batch
from retigrade.training.recipes.plan import load_recipe

EXUDATES = LESIONS.index("hard_exudates")
RECIPE = load_recipe("default", {"size": 128})
ONLY_MOTION = dict.fromkeys(("colour", "shading", "low_resolution", "sharpen", "noise", "jpeg"), 0)


@pytest.fixture(scope="module")
def data(marked_tables, tmp_path_factory):
    return load_training_data(load_data(marked_tables).photos, RECIPE, tmp_path_factory.mktemp("cache"), Record())


def varied(data, positions, **settings):
    torch.manual_seed(0)
    pixels, labels = collate([data.example(at, RECIPE) for at in positions])
    return augment(as_batch(pixels), labels, RECIPE.augment.model_copy(update=ONLY_MOTION | settings))


def test_masks_and_points_move_with_the_photo(data):
    photos, labels = varied(data, [at for at in range(60) if at % 3], off_centre=0.5)
    yellow = torch.nn.functional.avg_pool2d(((photos[:, 1] > 0.8) & (photos[:, 2] < 0.5)).float(), 4) > 0.3
    marked = labels["lesions"][:, EXUDATES] > 0
    assert (yellow & marked).sum() > 0.97 * yellow.sum() > 0.3 * marked.sum() > 100
    colours = torch.nn.functional.grid_sample(photos, labels["landmarks"][:, None], align_corners=False)[:, :, 0]
    is_inside = colours.sum(1) > 0
    disc, fovea = (colours[..., at][is_inside[:, at]].median(0).values * 255 for at in (0, 1))
    assert (disc.tolist(), fovea.tolist()) == (
        pytest.approx([255, 170, 170], abs=2),
        pytest.approx([70, 30, 15], abs=2),
    )


def test_a_mirrored_photo_changes_its_eye_and_a_tilted_one_loses_it(data):
    positions = [at for at in range(90) if at % 3]
    _, same = varied(data, positions, rotation=0, flip=0)
    _, mirrored = varied(data, positions, rotation=0, flip=1)
    assert same["eye"][:, 0].tolist() == [data.photos[at].eye == "right" for at in positions]
    assert torch.equal(mirrored["eye"], 1 - same["eye"])
    _, turned = varied(data, positions)
    known, (disc, fovea) = turned["eye"][:, 0].isfinite(), turned["landmarks"][..., 0].T
    assert 10 < known.sum() < 30
    assert torch.equal(turned["eye"][known, 0].bool(), (disc > fovea)[known])


@pytest.mark.parametrize("name", TASKS)
def test_what_is_unknown_teaches_nothing(name):
    task = TASKS[name]
    logits = torch.randn(2, len(task.channels), *[8] * 2 * task.is_map, requires_grad=True)
    labels = {
        "grade": torch.tensor([[1.0] * 5, [0, 0, 1, 1, 0]]),
        **dict.fromkeys(("gradable", "oedema", "other_disease", "eye"), torch.tensor([[np.nan], [1]])),
        "lesions": torch.ones(2, 5, 16, 16),
        "lesion_weights": torch.tensor([[0.0] * 5, [1] * 5]),
        "landmarks": torch.tensor([[[np.nan] * 2] * 2, [[0, 0], [0.5, 0]]]),
    }
    (slopes,) = torch.autograd.grad(task_loss(name, logits, labels, RECIPE.learning).sum(), logits)
    assert slopes[0].abs().max() < 1e-6 < slopes[1].abs().max()


def test_a_set_of_grades_costs_its_summed_probability():
    logits, learning = torch.tensor([[0.1, 0.1, 0.3, 0.3, 0.2]]).log(), RECIPE.learning
    loss = task_loss("grade", logits, {"grade": torch.tensor([[0.0, 0, 1, 1, 0]])}, learning)
    assert loss.item() == pytest.approx(-np.log(0.6))


def test_pasting_darkens_or_lights_only_what_it_marks(data):
    bank, random = Batches(data, RECIPE, TASKS).bank, np.random.default_rng(0)
    healthy = data.example(0, RECIPE)
    pasted = [made for _ in range(40) if (made := bank.paste(healthy, random)) is not healthy]
    assert len(pasted) > 3
    for made in pasted:
        change = made.pixels[..., 1].astype(int) - healthy.pixels[..., 1]
        assert made.labels["grade"].tolist() == [0, 0, 1, 1, 0]
        assert np.median(change[made.masks["hard_exudates"]]) > 30 > 100 * np.abs(np.median(change))
    assert healthy.labels["grade"].tolist() == [1, 0, 0, 0, 0]


def test_held_out_photos_lend_no_lesions(data):
    only_b = RECIPE.changed(sources={"a": {"weight": 0}, "b": {"skip": ["lesions"]}})
    assert not Batches(data, only_b, TASKS).bank.lesions
    seen = []

    class Watched(type(data)):
        def example(self, position, recipe):
            seen.append(self.splits[position])
            return super().example(position, recipe)

    assert Batches(Watched(**{k: v for k, v in vars(data).items() if k != "sources"}), RECIPE, TASKS).bank.lesions
    assert set(seen) == {"train"}


def test_sources_and_grades_are_drawn_by_their_weights(data):
    recipe = RECIPE.changed(sources={"a": {"weight": 3, "grades": [1, 0, 1, 1, 2]}})
    drawn = np.concatenate([Batches(data, recipe, TASKS)._order(epoch) for epoch in range(20)])
    assert set(drawn) <= set(data.part("train"))
    of_a = drawn[data.sources[drawn] == "a"]
    each = np.bincount(of_a, minlength=len(data.photos))
    assert len(of_a) / len(drawn) == pytest.approx(0.75, abs=0.02)
    assert 1 not in data.grades[of_a]
    by_grade = [each[(data.grades == grade) & (each > 0)].mean() for grade in (2, 4)]
    assert by_grade[1] / by_grade[0] == pytest.approx(2, abs=0.15)
    assert sorted(Batches(data, RECIPE, TASKS)._order(0)) == data.part("train").tolist()


def test_only_new_and_changed_photos_are_prepared(tmp_path, monkeypatch):
    save_marked_set(tmp_path, 4)
    paths, prepared, prepare = [tmp_path / f"{index}.png" for index in range(4)], [], scan.prepare
    monkeypatch.setattr(scan, "prepare", lambda *arguments: prepared.append(1) or prepare(*arguments))
    first = Cache.fill(tmp_path / "cache", paths[:2], 64)[0][0]
    Cache.fill(tmp_path / "cache", paths[:3], 64)
    assert len(prepared) == 3
    before = paths[0].stat()
    paths[0].write_bytes(paths[3].read_bytes())
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert not np.array_equal(Cache.fill(tmp_path / "cache", paths[:3], 64)[0][0], first)
    assert (len(prepared), len(list((tmp_path / "cache").iterdir()))) == (4, 3)
