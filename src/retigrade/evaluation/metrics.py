"""Figures of merit. One that the photos do not define is NaN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT, GRADE_LABELS
from retigrade.grading.probabilities import Floats
from retigrade.screening.result import Result

Metrics = dict[str, float]
Flags = NDArray[np.bool_]

_CALIBRATION_BINS = 10
_GRADES = np.arange(GRADE_COUNT)


@dataclass(frozen=True)
class Outcomes:
    """What is true and what the model said, with one row for each photo, eye or visit."""

    truth: NDArray[np.intp]
    graded: Flags
    #: These two mean nothing where `graded` is false.
    grade: NDArray[np.intp]
    probabilities: Floats
    #: An ungradable photo with plain disease is referred too.
    refer: Flags

    @classmethod
    def of(cls, truth: Sequence[int | None], results: Sequence[Result]) -> Self:
        """From each photo's labelled grade and result."""
        return cls(
            np.array(truth, np.intp),
            np.array([result.status == "graded" for result in results]),
            np.array([result.grade or 0 for result in results]),
            np.array([result.probabilities or (0.0,) * GRADE_COUNT for result in results]),
            np.array([bool(result.refer) for result in results]),
        )

    @classmethod
    def all_graded(cls, truth: NDArray[np.intp], grades: NDArray[np.intp], probabilities: Floats) -> Self:
        """With no gate and no threshold: a referable grade refers."""
        return cls(truth, np.ones(len(truth), bool), grades, probabilities, grades >= FIRST_REFERABLE_GRADE)

    @cached_property
    def ranks(self) -> dict[int, NDArray[np.intp]]:
        """By grade: each photo's rank in the chance of that grade or worse."""
        return {first: ranks_of(self.probabilities[:, first:].sum(axis=1)) for first in (1, FIRST_REFERABLE_GRADE)}

    @cached_property
    def confidence(self) -> Floats:
        """The probability of the grade that was given."""
        return np.asarray(self.probabilities[np.arange(len(self.grade)), self.grade])


def measure(outcomes: Outcomes, counts: Floats | None = None) -> Metrics:
    """Every figure, under a dotted name. `counts` says how often each photo counts, for resampling."""
    counts = np.ones(len(outcomes.truth)) if counts is None else counts
    graded = counts * outcomes.graded
    metrics = confusion_metrics(confusion_matrix(outcomes, graded))
    for name, first, flagged in (
        ("referable", FIRST_REFERABLE_GRADE, outcomes.refer),
        ("any_retinopathy", 1, outcomes.grade > 0),
    ):
        diseased = outcomes.truth >= first
        metrics |= screening_metrics(diseased, flagged, graded, f"{name}.")
        metrics[f"{name}.auc"] = area_under_roc(outcomes.ranks[first], diseased, graded)
    referable = outcomes.truth >= FIRST_REFERABLE_GRADE
    metrics |= screening_metrics(referable, outcomes.refer | ~outcomes.graded, counts, "referable_with_retakes.")
    metrics |= screening_metrics(referable, outcomes.refer, counts, "referable_retakes_not_referred.")
    photos, stated, right = reliability(outcomes, graded)
    metrics["calibration_error"] = float(_ratio(np.abs(stated - right).sum(), photos.sum()))
    metrics["ungraded_share"] = float(1 - _ratio(graded.sum(), counts.sum()))
    shares = _ratio(*(np.bincount(outcomes.truth, weights, GRADE_COUNT) for weights in (counts - graded, counts)))
    return metrics | {f"per_grade.{grade}.ungraded_share": share for grade, share in enumerate(shares.tolist())}


def headline(outcomes: Outcomes) -> Metrics:
    """Accuracy, kappa and referral AUC."""
    metrics = measure(outcomes)
    return {"accuracy": metrics["accuracy"], "kappa": metrics["kappa"], "auc": metrics["referable.auc"]}


def rounded(metrics: Metrics) -> dict[str, float | None]:
    """As a manifest holds them."""
    return {name: None if math.isnan(value) else round(value, 4) for name, value in metrics.items()}


def ranked_probability_score(probabilities: Floats, truth: NDArray[np.integer]) -> Floats:
    """Squared error of the cumulative probabilities, over the last two axes; lower is better.

    On a few hundred photos it ranks models more steadily than kappa, and it too counts far misses most.
    """
    errors = probabilities.cumsum(axis=-1) - (truth[:, None] <= _GRADES)
    return np.asarray(np.square(errors).sum(axis=-1).mean(axis=-1) / (GRADE_COUNT - 1))


def one_grade_failure(matrix: Floats, taught: Sequence[int] = ()) -> str | None:
    """From the validation photos' confusion matrix, and the training photos' count for each grade."""
    shown, given = np.flatnonzero(matrix.sum(axis=1)), np.flatnonzero(matrix.sum(axis=0))
    if np.count_nonzero(taught) == 1 or len(given) == 1 < len(shown):
        return (
            f"training learned only one grade ({GRADE_LABELS[given[0]]}); "
            "try more photos of the other grades, more epochs or another learning_rate"
        )
    return None


def confusion_matrix(outcomes: Outcomes, counts: Floats) -> Floats:
    """Rows are true grades, columns the model's."""
    cells = np.bincount(outcomes.truth * GRADE_COUNT + outcomes.grade, counts, GRADE_COUNT**2)
    return cells.reshape(GRADE_COUNT, GRADE_COUNT).astype(float)


def confusion_metrics(matrix: Floats) -> Metrics:
    """All that a confusion matrix gives."""
    total, right, true, given = matrix.sum(), matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)
    distances = (_GRADES - _GRADES[:, None]) ** 2
    per_grade = {
        "precision": _ratio(right, given),
        "recall": _ratio(right, true),
        "specificity": _ratio(total - true - given + right, total - true),
        "f1": _ratio(2 * right, true + given),
    }
    # Means are over the grades that occur. One that occurs but is never given must pull precision down.
    present = true > 0
    for_mean = per_grade | {"precision": np.nan_to_num(per_grade["precision"])}
    macro = {name: float(_ratio(values[present].sum(), present.sum())) for name, values in for_mean.items()}
    return {
        "accuracy": float(_ratio(right.sum(), total)),
        "kappa": float(1 - _ratio((distances * matrix).sum() * total, (distances * np.outer(true, given)).sum())),
        "balanced_accuracy": macro["recall"],
        "mean_of_recall_and_specificity": (macro["recall"] + macro["specificity"]) / 2,
        **{f"macro.{name}": value for name, value in macro.items()},
        **{f"per_grade.{grade}.{name}": float(per_grade[name][grade]) for grade in _GRADES for name in per_grade},
    }


def area_under_roc(ranks: NDArray[np.intp], positive: Flags, counts: Floats) -> float:
    """The chance that a positive outranks a negative; a tie counts half."""
    positives, negatives = (np.bincount(ranks, counts * side) for side in (positive, ~positive))
    wins = (positives * (negatives.cumsum() - negatives / 2)).sum()
    return float(_ratio(wins, positives.sum() * negatives.sum()))


def roc_curve(outcomes: Outcomes, first_grade: int) -> tuple[Floats, Floats] | None:
    """False and true positive rates for that grade or worse, among those graded; None without both kinds."""
    diseased = outcomes.truth >= first_grade
    sides = (outcomes.graded & ~diseased, outcomes.graded & diseased)
    if not all(side.any() for side in sides):
        return None
    across, up = (
        np.r_[0, np.bincount(outcomes.ranks[first_grade], side)[::-1].cumsum()] / side.sum() for side in sides
    )
    return across, up


def average_precision(ranks: NDArray[np.intp], positive: Flags, counts: Floats) -> float:
    """The area under the precision-recall curve, in steps."""
    positives, everything = (np.bincount(ranks, weights)[::-1] for weights in (counts * positive, counts))
    return float(_ratio(np.nansum(positives * _ratio(positives.cumsum(), everything.cumsum())), positives.sum()))


def reliability(outcomes: Outcomes, counts: Floats) -> list[NDArray[Any]]:
    """For each tenth of confidence: the photos in it, their summed confidence, and how many were right."""
    bins = np.minimum(outcomes.confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.intp)
    sums = (counts, counts * outcomes.confidence, counts * (outcomes.grade == outcomes.truth))
    return [np.bincount(bins, weights, _CALIBRATION_BINS) for weights in sums]


def screening_metrics(diseased: Flags, flagged: Flags, counts: Floats, prefix: str = "") -> Metrics:
    """Sensitivity and specificity."""
    cleared, false_alarms, missed, found = np.bincount(2 * diseased + flagged, counts, 4)
    return {
        f"{prefix}sensitivity": float(_ratio(found, found + missed)),
        f"{prefix}specificity": float(_ratio(cleared, cleared + false_alarms)),
    }


def ranks_of(scores: Floats) -> NDArray[np.intp]:
    """Equal scores share a rank."""
    return np.unique(scores, return_inverse=True)[1]


def _ratio(part: Any, whole: Any) -> Floats:
    return np.asarray(np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=np.asarray(whole) > 0))
