import numpy as np
import pytest
from sklearn import metrics as reference

from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import Outcomes, confusion_metrics, measure
from retigrade.evaluation.summary import summarise
from retigrade.grading.probabilities import softmax


def outcomes(truth, probabilities, graded=None):
    grade = np.argmax(probabilities, axis=1)
    graded = np.ones(len(truth), bool) if graded is None else np.array(graded)
    return Outcomes(np.array(truth), graded, grade, np.array(probabilities), (grade >= 2) & graded)


def random_outcomes(count):
    random = np.random.default_rng(0)
    truth = random.integers(5, size=count)
    return outcomes(truth, softmax(random.integers(3, size=(count, 5)) + 1.5 * np.eye(5)[truth]))


def test_agrees_with_scikit_learn():
    found = random_outcomes(400)
    truth, grade, counts = found.truth, found.grade, np.random.default_rng(1).integers(3, size=400).astype(float)
    weighted = {"sample_weight": counts}
    precision, recall, f1, _ = reference.precision_recall_fscore_support(truth, grade, average="macro", **weighted)
    expected = {
        "accuracy": reference.accuracy_score(truth, grade, **weighted),
        "kappa": reference.cohen_kappa_score(truth, grade, weights="quadratic", **weighted),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, grade, **weighted),
        "macro.precision": precision,
        "macro.recall": recall,
        "macro.f1": f1,
        "per_grade.3.specificity": reference.recall_score(truth != 3, grade != 3, **weighted),
        "referable.auc": reference.roc_auc_score(truth >= 2, found.probabilities[:, 2:].sum(1), **weighted),
        "referable.sensitivity": reference.recall_score(truth >= 2, grade >= 2, **weighted),
        "any_retinopathy.auc": reference.roc_auc_score(truth >= 1, found.probabilities[:, 1:].sum(1), **weighted),
        "any_retinopathy.specificity": reference.recall_score(truth == 0, grade == 0, **weighted),
    }
    figures = measure(found, counts)
    assert {name: figures[name] for name in expected} == pytest.approx(expected)


def test_fedddr_table_4():
    """The confusion matrix in Singh and Singh, IDDM 2023."""
    cells = [[344, 2, 3, 1, 3], [3, 76, 4, 2, 2], [3, 2, 195, 3, 2], [2, 1, 1, 35, 1], [1, 2, 2, 3, 41]]
    figures = confusion_metrics(np.array(cells, float))
    recalls = [figures[f"per_grade.{grade}.recall"] for grade in range(5)]
    assert recalls == pytest.approx([344 / 353, 76 / 87, 195 / 205, 35 / 40, 41 / 49])
    assert figures["per_grade.3.precision"] == pytest.approx(35 / 44)
    assert figures["accuracy"] == pytest.approx(691 / 734)


def test_refusing_cannot_flatter_referral():
    figures = measure(outcomes([0, 0, 3, 3, 3], np.eye(5)[[0, 0, 3, 0, 0]], graded=[True, False, True, True, False]))
    assert (figures["referable.sensitivity"], figures["referable.specificity"]) == (0.5, 1)
    assert (figures["referable_with_retakes.sensitivity"], figures["referable_with_retakes.specificity"]) == (
        2 / 3,
        0.5,
    )
    assert (figures["ungraded_share"], figures["per_grade.3.ungraded_share"]) == pytest.approx((0.4, 1 / 3))


def test_calibration_error_by_hand():
    sure, unsure = [0.95, 0.05, 0, 0, 0], [0.55, 0.45, 0, 0, 0]
    figures = measure(outcomes([0, 0, 0, 1], [sure, sure, unsure, unsure]))
    assert figures["calibration_error"] == pytest.approx((2 * 0.05 + 2 * 0.05) / 4)


@pytest.mark.filterwarnings("error")
def test_what_the_photos_do_not_define_is_none():
    healthy = summarise(outcomes([0, 0, 0], np.eye(5)[[0, 0, 0]]), np.arange(3))
    assert healthy["accuracy"] == healthy["macro"]["f1"] == 1
    assert healthy["kappa"] is healthy["referable"]["auc"] is healthy["per_grade"]["4"]["recall"] is None
    assert healthy["intervals"]["kappa"] is None
    refused = summarise(outcomes([0, 3], np.zeros((2, 5)), graded=[False, False]), np.arange(2))
    assert (refused["accuracy"], refused["ungraded_share"]) == (None, 1)


def test_intervals_widen_when_photos_share_patients():
    once = random_outcomes(50)
    eightfold = outcomes(np.repeat(once.truth, 8), np.repeat(once.probabilities, 8, axis=0))
    by_photo, by_patient = (summarise(eightfold, np.arange(400) // size) for size in (1, 8))
    error = np.sqrt(by_photo["accuracy"] * (1 - by_photo["accuracy"]))
    assert np.ptp(by_photo["intervals"]["accuracy"]) == pytest.approx(3.92 * error / np.sqrt(400), rel=0.15)
    assert np.ptp(by_patient["intervals"]["accuracy"]) == pytest.approx(3.92 * error / np.sqrt(50), rel=0.15)


def test_calibration_recovers_a_temperature_and_meets_its_sensitivity():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (4000, 5))
    truth = (softmax(logits).cumsum(1) < random.random((4000, 1))).sum(1)
    fitted = fit_calibration(logits * 3, truth, sensitivity=0.95)
    assert fitted.temperature == pytest.approx(3, rel=0.05)
    p_refer = softmax(logits[truth >= 2] * 3, fitted.temperature)[:, 2:].sum(1)
    assert 0.95 <= (p_refer >= fitted.referral_threshold).mean() < 0.952


def test_a_grade_that_is_given_but_never_true_has_a_precision_of_0():
    figures = confusion_metrics(np.diag([5.0, 0, 5, 0, 0]) + np.eye(5, k=4))
    assert (figures["per_grade.4.precision"], figures["per_grade.4.f1"]) == (0, 0)
    assert np.isnan(figures["per_grade.3.precision"])
