"""Figures with their bootstrap intervals, in the shape of metrics.json."""

import math
from typing import Any

import numpy as np

from retigrade.datasets.duplicates import Indices
from retigrade.evaluation.metrics import Outcomes, confusion_matrix, measure

RESAMPLES = 1000


def summarise(outcomes: Outcomes, groups: Indices) -> dict[str, Any]:
    """Photos that share a group, such as one patient's, are resampled together."""
    figures = measure(outcomes)
    return {
        "photos": len(outcomes.truth),
        "graded": int(outcomes.graded.sum()),
        **_nested({name: None if math.isnan(value) else value for name, value in figures.items()}),
        "confusion_matrix": confusion_matrix(outcomes, outcomes.graded.astype(float)).astype(int).tolist(),
        "intervals": _nested(dict(zip(figures, _intervals(outcomes, groups), strict=True))),
    }


def _intervals(outcomes: Outcomes, groups: Indices) -> list[list[float] | None]:
    distinct, group_of = np.unique(groups, return_inverse=True)
    count = len(distinct)
    random = np.random.default_rng(0)
    draws = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(RESAMPLES))
    samples = np.array([list(measure(outcomes, drawn[group_of].astype(float)).values()) for drawn in draws])
    defined = [column[~np.isnan(column)] for column in samples.T]
    return [
        np.percentile(column, [2.5, 97.5]).tolist() if count > 1 and len(column) > RESAMPLES / 2 else None
        for column in defined
    ]


def _nested(flat: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for dotted, value in flat.items():
        *parents, name = dotted.split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
        level[name] = value
    return nested
