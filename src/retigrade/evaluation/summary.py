"""Figures with their bootstrap intervals, in the shape of metrics.json."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from retigrade.datasets.duplicates import Indices
from retigrade.evaluation.metrics import Outcomes, confusion_matrix, measure
from retigrade.grading.probabilities import Floats
from retigrade.typed import Report

RESAMPLES = 1000


class Screening(Report):
    """How well one group is told from the rest. A figure that the photos do not define is None."""

    sensitivity: float | None
    specificity: float | None
    #: Absent where retakes are counted.
    auc: float | None


class GradeMetrics(Report):
    """One grade against the others, or the mean over the grades that occur."""

    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None


class LabelledUngradable(Report):
    """What became of the photos that the data calls ungradable."""

    photos: int
    #: Those that got no grade.
    refused: int
    #: Those that were called routine.
    cleared: int


class Summary(Report):
    """Figures for some photos, by key or as attributes. With no `cases`, the grade's figures are absent."""

    #: Those with a labelled grade.
    photos: int
    #: The photos, eyes or visits that the grade's figures count, and those of them that got a grade.
    cases: int
    graded: int
    ungraded_share: float | None
    accuracy: float | None
    kappa: float | None
    balanced_accuracy: float | None
    mean_of_recall_and_specificity: float | None
    calibration_error: float | None
    macro: GradeMetrics
    #: By "0" to "4".
    per_grade: dict[str, GradeMetrics]
    referable: Screening
    referable_with_retakes: Screening
    referable_retakes_not_referred: Screening
    any_retinopathy: Screening
    confusion_matrix: list[list[int]]
    #: Shaped like the figures, with a lower and an upper bound for each.
    intervals: dict[str, Any]
    labelled_ungradable: LabelledUngradable
    outputs: dict[str, dict[str, float | None]]


def summarise(outcomes: Outcomes, groups: Indices) -> dict[str, Any]:
    """Photos that share a group, such as one patient's, are resampled together."""
    metrics = measure(outcomes)
    return {
        "cases": len(outcomes.truth),
        "graded": int(outcomes.graded.sum()),
        **_nested({name: None if math.isnan(value) else value for name, value in metrics.items()}),
        "confusion_matrix": confusion_matrix(outcomes, outcomes.graded.astype(float)).astype(int).tolist(),
        "intervals": _nested(dict(zip(metrics, _intervals(outcomes, groups), strict=True))),
    }


def resamples(groups: Indices) -> Iterator[Floats]:
    """How often each position counts in each bootstrap draw of whole groups. The same groups give the same draws."""
    distinct, group_of = np.unique(groups, return_inverse=True)
    count, random = len(distinct), np.random.default_rng(0)
    for _ in range(RESAMPLES):
        yield np.bincount(random.integers(count, size=count), minlength=count)[group_of].astype(float)


def interval_of(samples: Floats, groups: Indices) -> list[float] | None:
    """The middle 95% of a figure's values over `resamples`; None for one group, or if most leave it undefined."""
    defined = samples[~np.isnan(samples)]
    has_interval = len(np.unique(groups)) > 1 and len(defined) > len(samples) / 2
    return np.percentile(defined, [2.5, 97.5]).tolist() if has_interval else None


def _intervals(outcomes: Outcomes, groups: Indices) -> list[list[float] | None]:
    samples = np.array([list(measure(outcomes, counts).values()) for counts in resamples(groups)])
    return [interval_of(column, groups) for column in samples.T]


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for dotted, value in flat.items():
        *parents, name = dotted.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = value
    return nested
