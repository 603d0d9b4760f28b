import numpy as np
import pytest
import torch

from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import headline
from retigrade.federation.aggregation import ServerAdam, average, fault_in
from retigrade.federation.ledger import Ledger
from retigrade.federation.local import Proximal
from retigrade.federation.partition import PAPER_TABLE, deal, site_shares
from retigrade.federation.sums import Sums, is_better
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.validation import validation_outcomes


def weights(weight, variance=1.0, count=0):
    return {"w": np.float32([weight]), "bn.running_var": np.float32([variance]), "bn.count": np.array(count)}


def test_the_average_is_weighted_by_photos_and_keeps_types():
    mean = average([weights(1, 2, 10), weights(5, 6, 13)], [300, 100])
    assert {name: values.item() for name, values in mean.items()} == {"w": 2, "bn.running_var": 3, "bn.count": 11}
    assert fault_in(mean, weights(0)) is None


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


def test_the_ledger_brings_adam_back(tmp_path):
    before, after = (Ledger(tmp_path / "saved.npz", weights(1), ServerAdam(0.1, ["w"])) for _ in range(2))
    before.best = before.shared = before.adam.step(before.shared, weights(3))
    before.save()
    after.load()
    assert (after.shared, after.best, after.adam.first_moments) == (
        before.shared,
        before.best,
        {"w": pytest.approx(0.2)},
    )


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


def test_sums_give_what_the_pooled_photos_would(outputs):
    logits, truth = outputs

    def summed(temperature):
        return Sums.total(
            Sums.of(logits[at], truth[at], "median", temperature) for at in np.split(np.arange(900), [99])
        )

    pooled, temperature = fit_calibration(logits, truth, 0.95), summed(1).temperature()
    assert temperature == pytest.approx(pooled.temperature, rel=0.06)
    assert 0 <= pooled.referral_threshold - summed(pooled.temperature).referral_threshold(0.95, 0.5) <= 0.065
    figures, expected = summed(1).figures(), headline(validation_outcomes(logits, truth, load_recipe("default")))
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=0.005)


def test_a_round_does_not_win_because_a_hard_site_was_away(outputs):
    logits, truth = outputs
    easy, worse, hard = (Sums.of(logits * sign, truth, "median") for sign in (1, 0.05, -1))
    assert not is_better({"a": worse}, {"a": easy, "b": hard})
    assert is_better({"a": easy, "b": hard}, {"a": worse})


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
