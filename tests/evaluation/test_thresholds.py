from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit
from scipy.stats import binomtest
from sklearn.metrics import average_precision_score, log_loss

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.records import LabelledPhoto
from retigrade.evaluation.calibration import fit_calibration, loosened_on_evidence, threshold_for_specificity
from retigrade.evaluation.metrics import average_precision, ranks_of
from retigrade.evaluation.thresholds import carried_thresholds, refit_thresholds, starting_thresholds
from retigrade.grading.probabilities import softmax


def test_the_threshold_is_the_lowest_that_keeps_the_specificity():
    negatives = np.arange(200) / 1000
    threshold = threshold_for_specificity(negatives, 0.825)
    assert (negatives < threshold).mean() == 0.825 > (negatives < threshold - 2e-4).mean()


@pytest.mark.parametrize("count", [20, 58, 59, 400])
def test_a_threshold_rises_only_as_far_as_the_exact_lower_bound_allows(count):
    positives = 0.3 + np.arange(count) / 1024

    def is_vouched_for(found):
        return binomtest(found, count, alternative="greater").proportion_ci().low >= 0.95

    threshold = loosened_on_evidence(0.5, 0.2, positives, 0.95)
    found = int((positives >= threshold).sum())
    assert (threshold > 0.2) == is_vouched_for(found) == (count >= 59)
    assert not is_vouched_for(found - 1)
    assert loosened_on_evidence(0.1, 0.2, positives, 0.95) == 0.1


def test_an_inherited_threshold_moves_with_the_photos_near_it():
    logits = np.linspace(-8, 8, 80)
    drift = np.where(abs(logits) < 4, -0.5, 2)
    before, after = (
        [{"oedema": expit(each), "eye": expit(each), "laser_scars": expit(each / 9 - 6)} for each in values]
        for values in (logits, logits + drift)
    )
    carried = carried_thresholds(dict.fromkeys(before[0], 0.5), before, after)
    assert carried == pytest.approx({"oedema": expit(-0.5), "eye": 0.5, "laser_scars": 0.5}, abs=1e-4)


@pytest.mark.parametrize("scale", [0.3, 1, 6])
def test_the_temperature_is_scipys_minimum(scale):
    random = np.random.default_rng(0)
    truth = random.integers(5, size=300)
    logits = scale * (random.normal(size=(300, 5)) + 2 * np.eye(5)[truth])
    best = minimize_scalar(lambda x: log_loss(truth, softmax(logits, np.exp(x)), normalize=False) + 5 * x**2)
    assert fit_calibration(logits, truth, 0.95).temperature == pytest.approx(np.exp(best.x), abs=2e-4)


def test_average_precision_is_scikit_learns():
    random = np.random.default_rng(0)
    truth = random.random(500) < 0.1
    scores = (random.normal(size=500) + truth).round(1)
    assert average_precision(ranks_of(scores), truth, np.ones(500)) == pytest.approx(
        average_precision_score(truth, scores)
    )


def test_a_head_is_used_if_it_validates_or_was_used_before():
    outputs = ("urgent", "oedema", "other_disease", "eye", "haemorrhages")
    figures = {"oedema_auc": 0.6, "other_disease_auc": 0.9, "eye_auc": np.nan}
    thresholds = starting_thresholds(outputs, {"oedema": 0.2, "haemorrhages": 0.8}, figures)
    assert thresholds == {"urgent": 0.5, "other_disease": 0.5, "haemorrhages": 0.8}


def test_each_threshold_is_fitted_on_its_own_photos():
    def photos(source, grade, oedema):
        return [LabelledPhoto(Path(), grade, acquisition=Acquisition(source=source), findings={"oedema": oedema})] * 100

    labelled = photos("outside", 3, True) + photos("home", 3, True) + photos("home", 0, False)
    names = ("urgent", "oedema", "haemorrhages")
    strengths = [dict.fromkeys(names, (position + 0.55) / 1000 + 0.5) for position in range(300)]
    fitted = refit_thresholds(dict.fromkeys(names, 0.1), labelled, strengths, "outside")
    assert fitted == pytest.approx({"oedema": 0.5105, "urgent": 0.6115, "haemorrhages": 0.7966}, abs=1e-4)
    assert refit_thresholds({"oedema": 0.1}, labelled[:19], strengths[:19]) == {"oedema": 0.1}


@pytest.mark.parametrize(("outside", "home", "fitted"), [(0.9, 0.5, 0.9), (0.5, 0.9, 0.9), (0.1, 0.1, 0.4)])
def test_a_lesions_threshold_spares_the_healthy_eyes_of_every_source(outside, home, fitted):
    healthy = [LabelledPhoto(Path(), 0).with_source(source) for source in ("outside", "home") for _ in range(100)]
    strengths = [{"haemorrhages": strength} for strength in (outside, home) for _ in range(100)]
    refitted = refit_thresholds({"haemorrhages": 0.5}, healthy, strengths, "outside")
    assert refitted["haemorrhages"] == pytest.approx(fitted, abs=2e-4)


def test_twenty_photos_are_too_few_to_loosen_a_threshold_cautiously():
    photos, strengths = [LabelledPhoto(Path(), 3)] * 20, [{"urgent": 0.75}] * 20
    refitted = [refit_thresholds({"urgent": 0.25}, photos, strengths, cautious=cautious) for cautious in (False, True)]
    assert refitted == [{"urgent": 0.75}, {"urgent": 0.25}]


def test_easy_photos_leave_the_referral_threshold_at_its_cap():
    truth = np.arange(100) % 5
    assert fit_calibration(9 * np.eye(5)[truth], truth, 0.95, highest=0.3).referral_threshold == 0.3


def test_the_referral_threshold_is_fitted_among_the_chosen_photos():
    random = np.random.default_rng(0)
    truth, chosen = random.integers(5, size=2000), np.arange(2000) < 1000
    logits = random.normal(size=(2000, 5)) - 2 * np.abs(np.arange(5) - (truth + ~chosen)[:, None])
    fitted = fit_calibration(logits, truth, 0.95, specificity=0.825, among=chosen)
    cleared = softmax(logits, fitted.temperature)[:, 2:].sum(axis=1) < fitted.referral_threshold
    assert cleared[chosen & (truth < 2)].mean() == pytest.approx(0.825, abs=0.005)
    assert cleared[~chosen & (truth < 2)].mean() < 0.6
