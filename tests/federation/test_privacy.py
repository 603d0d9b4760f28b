import shutil
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from samples import TINY

from retigrade.datasets.acquisition import Acquisition
from retigrade.errors import RetigradeError
from retigrade.federation import private_loop
from retigrade.federation.join import site_photos
from retigrade.federation.local import site_data
from retigrade.federation.privacy import Budget, epsilon_of, noisy_sum
from retigrade.federation.private_loop import private_steps, split_by_patient
from retigrade.training.hardware import start_accelerator
from retigrade.training.loop import Loop
from retigrade.training.networks.network import Network
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe


@pytest.mark.parametrize("epsilon", [1, 3, 8])
def test_a_second_accountant_agrees(tmp_path, epsilon):
    budget = Budget.open(tmp_path / "privacy.json", epsilon)
    scores = (budget.run("a", np.ones((9, 5))).noise_for_scores, 1, 1)
    for left in (3, 2, 1):
        budget.charge((budget.noise_for(0.05, 20 * left, scores), 0.05, 20))
    budget.charge(scores)
    spends = budget.account.spends
    assert epsilon_of(spends, 1e-5) == pytest.approx(epsilon, rel=0.005)
    mechanisms = [PoissonSubsampledGaussianMechanism(rate, noise) for noise, rate, _ in spends]
    steps = [steps for *_, steps in spends]
    second = PRVAccountant(mechanisms, eps_error=0.03 * epsilon, delta_error=1e-8, max_self_compositions=steps)
    low, _, high = second.compute_epsilon(1e-5, steps)
    # It is exact to within its bounds, and Rényi's is a little cautious.
    assert 0.8 * epsilon < low < high <= epsilon


def test_a_budget_survives_restarts_and_holds_unasked(tmp_path):
    file = tmp_path / "privacy.json"
    assert Budget.open(file) is None
    first = Budget.open(file, 3)
    counts = first.run("a", np.ones((9, 5)))
    first.charge((first.noise_for(0.1, 10), 0.1, 10))
    again = Budget.open(file)
    assert again.run("a", np.ones((9, 5))) == counts  # asking again gives no new draw
    for use in (lambda: again.charge((2, 0.1, 10)), lambda: again.run("b", np.ones((9, 5)))):
        with pytest.raises(RetigradeError, match=r"allows no more \(epsilon (2.99|3.00) of 3 spent"):
            use()
    assert Budget.open(file, 4).affords((2, 0.1, 10))
    file.write_text("{")
    with pytest.raises(RetigradeError, match="damaged"):
        Budget.open(file, 3)


@pytest.mark.parametrize("epsilon", [None, 3])
def test_a_budget_that_is_out_of_reach_is_neither_dropped_nor_begun_again(tmp_path, epsilon):
    (file := tmp_path / "privacy.json").symlink_to(tmp_path / "unmounted/privacy.json")
    with pytest.raises(FileNotFoundError):
        Budget.open(file, epsilon)


@pytest.mark.parametrize(("epsilon", "delta"), [(0, None), (float("nan"), None), (3, 0.5), (None, 1e-6)])
def test_a_budget_that_means_nothing_is_refused(tmp_path, epsilon, delta):
    with pytest.raises(RetigradeError, match="--epsilon"):
        Budget.open(tmp_path / "privacy.json", epsilon, delta)


def test_counts_are_clipped_for_each_patient_and_noisy():
    assert noisy_sum(np.array([[30.0, 40], [2, 0]]), 0) == pytest.approx([3.2, 1.6])
    assert noisy_sum(np.zeros((1, 20_000)), 3).std() == pytest.approx(6, rel=0.04)


def test_a_patients_split_depends_on_no_other_patient(drawn_table):
    photos = site_photos(drawn_table, None)[0]
    splits = [photo.split for photo in split_by_patient(photos)]
    assert set(splits) == {"train", "val", "test"}
    assert splits[::2] == splits[1::2]
    assert [photo.split for photo in split_by_patient(photos[10:])] == splits[10:]
    with pytest.raises(RetigradeError, match="add a patient column"):
        split_by_patient([replace(photos[0], acquisition=Acquisition())])


@pytest.fixture(scope="module")
def gradient(drawn_table, tmp_path_factory):
    """The sum that one step hands to the optimiser."""
    recipe = load_recipe("fedddr-paper", TINY | {"clip_gradients": 0.001, "loss": "cross_entropy"})
    data = site_data(site_photos(drawn_table, None)[0], tmp_path_factory.mktemp("site"), 64, 5, True)
    network = Network.of(recipe)

    def step(patients, rate, noise):
        loop, seen = Loop(deepcopy(network), Supervised(recipe), data, recipe, start_accelerator()), []
        loop.optimizer.optimizer.step = lambda: seen.extend(p.grad.flatten() for p in loop.network.parameters())
        list(private_steps(loop, range(1), 1, patients, rate, noise))
        loop.release()
        return torch.cat(seen) * recipe.optimizer.batch_size

    return step


def test_one_patient_moves_a_step_by_at_most_the_clip_however_many_photos(gradient):
    others = [[0, 1], [2, 3], [4]]
    assert (gradient([*others, list(range(10, 22))], 1, 0) - gradient(others, 1, 0)).norm() == pytest.approx(
        0.001, rel=0.01
    )


def test_the_noise_is_as_accounted_and_follows_no_seed(gradient):
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        draws.append(gradient([[0]], 0, 2))
    assert draws[0].std() == pytest.approx(0.002, rel=0.02)
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.02


def test_each_patient_is_drawn_by_chance(gradient, monkeypatch):
    drawn, collate = [], private_loop.collate
    monkeypatch.setattr(private_loop, "collate", lambda examples: drawn.append(1) or collate(examples))
    gradient([[0]] * 4000, 0.01, 0)
    assert 10 < len(drawn) < 80


def test_a_stored_budget_has_spent_what_it_had(tmp_path):
    """The sample never changes."""
    budget = Budget.open(Path(shutil.copy(Path(__file__).parents[1] / "stored/privacy-1.json", tmp_path)))
    assert budget.run("a", np.ones((9, 5))).photos_by_grade[0] == pytest.approx(6.105, abs=1e-3)
    assert str(budget) == "epsilon 1.03 of 3 spent"
