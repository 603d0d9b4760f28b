from collections import Counter

import numpy as np
import pytest
import torch

from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import headline
from retigrade.federation.aggregation import Layout, ServerAdam, fault_in
from retigrade.federation.local import Proximal
from retigrade.federation.partition import PAPER_TABLE, deal, site_shares
from retigrade.federation.sums import GRADES, Sums, grade_row, metric_row
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.validation import task_metrics, validation_outcomes


def weights(weight, variance=1.0, count=0):
    return {"w": np.float32([weight]), "bn.running_var": np.float32([variance]), "bn.count": np.array(count)}


def test_the_average_is_weighted_by_photos_and_a_head_by_those_of_the_sites_that_teach_it():
    head, decoder = "heads.maps.lesions.bias", "heads.decoder.bias"
    shared = weights(0, 1, 7) | {head: np.float32([0]), decoder: np.float32([0])}
    layout, total = Layout(shared, ["lesions"]), Counter()
    for photos, value, parts in ((300, 1, ["trunk"]), (100, 5, ["trunk", "lesions"])):
        trained = weights(value, value + 1, 9) | {head: np.float32([value]), decoder: np.float32([value])}
        total.update({t: layout.change(t, trained) * photos / 50 for t in layout.names if layout.parts[t] in parts})
        total.update({f"weight.{part}": np.array([photos]) for part in parts})
    mean = layout.mean(total, scale=50)
    expected = {"w": 2, "bn.running_var": 3, "bn.count": 7, head: 5, decoder: 2}
    assert {name: values.item() for name, values in mean.items()} == expected
    assert fault_in(mean, shared) is None


def test_the_servers_adam_is_pytorchs_and_leaves_statistics_to_the_average():
    adam, shared = ServerAdam(0.1, ["w"]), weights(1)
    reference = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.Adam([reference], 0.1)
    for change in (0.5, -0.2, 0.01):
        shared = adam.step(shared, weights(shared["w"][0] + change, variance=0.001, count=7))
        reference.grad = torch.tensor([-change])
        optimizer.step()
        assert shared["w"][0] == pytest.approx(reference.item(), abs=1e-6)
    assert (shared["bn.running_var"][0], shared["bn.count"]) == (pytest.approx(0.001), 7)
    assert fault_in(shared, weights(0)) is None


@pytest.mark.parametrize(
    ("update", "cause"),
    [
        (weights(np.nan), "NaN"),
        (weights(np.inf), "NaN"),
        (weights(0, variance=-1), "impossible"),
        (weights(0) | {"w": np.zeros(2, np.float32)}, "shape"),
        (weights(0) | {"w": np.zeros(1)}, "type"),
        ({}, "another network"),
    ],
)
def test_bad_weights_are_named(update, cause):
    assert cause in fault_in(update, weights(0))


def test_fedprox_adds_half_mu_times_the_squared_distance():
    network, recipe = torch.nn.Linear(1, 5), load_recipe("fedddr", {"proximal": 0.2})
    network.register_forward_hook(lambda _, __, logits: {"grade": logits})
    anchors = tuple(weight.detach() + 2 for weight in network.parameters())
    batch = (network, torch.ones(3, 1), {"grade": torch.eye(5)[:3]}, 0)
    extra = Proximal(recipe, anchors=anchors).losses(*batch) - Supervised(recipe).losses(*batch)
    assert extra.tolist() == pytest.approx([0.1 * 10 * 4] * 3)


@pytest.fixture
def outputs():
    random = np.random.default_rng(0)
    truth = random.integers(5, size=900)
    return 3 * (random.normal(size=(900, 5)) - np.abs(np.arange(5) - truth[:, None])), truth


def sums_of(logits, truth, temperature=1):
    return Sums({GRADES: sum(grade_row(*photo, "median", temperature) for photo in zip(logits, truth, strict=True))})


def test_sums_give_what_the_pooled_photos_would(outputs):
    logits, truth = outputs

    def summed(temperature):
        return sums_of(logits, truth, temperature)

    pooled, temperature = fit_calibration(logits, truth, 0.95), summed(1).temperature()
    assert temperature == pytest.approx(pooled.temperature, rel=0.06)
    assert 0 <= pooled.referral_threshold - summed(pooled.temperature).referral_threshold(0.95, 0.5) <= 0.065
    metrics, expected = summed(1).metrics(), headline(validation_outcomes(logits, truth, load_recipe("default")))
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=0.005)


def test_a_tasks_histograms_give_what_the_pooled_photos_would():
    random = np.random.default_rng(0)
    truth = random.random(2000) < 0.2
    rows = torch.tensor(np.c_[random.normal(2 * truth - 2), truth])
    observed = {"oedema_auc": rows, "haemorrhages_ap": rows, "disc_error": torch.tensor(random.random(99) / 10)}
    sums = Sums({f"metric.{name}": metric_row(values.numpy()) for name, values in observed.items()})
    assert sums.task_metrics() == pytest.approx(task_metrics(observed), rel=0.04)


def test_a_model_that_ranks_no_better_than_chance_has_failed_to_learn(outputs):
    logits, truth = outputs
    assert sums_of(logits[:300], truth[:300]).failure([9] * 5) is None
    assert "failed to learn" in sums_of(logits[300:600], truth[:300]).failure([9] * 5)


def dealt(partition, alpha=0.5, group_size=1):
    random, grades = np.random.default_rng(0), np.repeat(np.arange(5), PAPER_TABLE.sum(axis=1))
    groups = np.arange(len(grades)) // group_size
    sites = deal(grades, groups, site_shares(partition, 5, alpha, random), random)
    assert len(set(zip(groups, sites, strict=True))) == len(set(groups))
    return np.bincount(grades * 5 + sites, minlength=25).reshape(5, 5)


def test_the_partitions():
    assert np.abs(dealt("paper") - PAPER_TABLE).max() <= 1
    assert np.ptp(dealt("even", group_size=4), axis=1).max() <= 8
    skewed, nearly_even = (dealt("dirichlet", alpha, 2).max(axis=1) / PAPER_TABLE.sum(axis=1) for alpha in (0.1, 100))
    assert skewed.mean() > 0.6 > 0.3 > nearly_even.mean()
