"""Validation figures as sums, which add up across sites and hold no row for any photo."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retigrade.evaluation.calibration import LOG_TEMPERATURES, negative_log_likelihood, temperature_prior
from retigrade.evaluation.metrics import (
    Metrics,
    area_under_roc,
    average_precision,
    confusion_metrics,
    one_grade_failure,
    ranked_probability_score,
)
from retigrade.evaluation.thresholds import FIRST_THRESHOLDS
from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT, GradeRule
from retigrade.grading.probabilities import Floats, choose_grade, sigmoid, softmax
from retigrade.models.tasks import TASKS

#: The terms of a site's scores: the grade's sums; the score's rise since the best round; the confusion matrix of a
#: site with a privacy budget; and, followed by a name, a task's metric and the strengths that a threshold is fitted on.
GRADES, RISE, NOISY, METRIC, STRENGTH = "grades", "rise", "noisy_confusion", "metric.", "strength."

_GRID = np.linspace(*LOG_TEMPERATURES, 51)
# Each bin's lowest probability. They are even in the odds' logarithm, since most photos lie near 0 or 1.
_EDGES = np.r_[0, 1 / (1 + np.exp(np.linspace(7.875, -7.875, 64)))]
_BINS = len(_EDGES)
_ERROR_EDGES = np.linspace(0, 0.16, _BINS)  # of the field's width
_CELLS = GRADE_COUNT**2
# Within GRADES: the confusion matrix, two histograms, the score, and the loss at each temperature.
_SECTIONS = np.cumsum([_CELLS, 2 * _BINS, 1, len(_GRID)])
_CHANCE_AUC, _FEWEST_FOR_AUC = 0.55, 5


def _metrics() -> list[str]:
    suffixes = {"mask": "ap", "point": "error"}
    mapped = [f"{channel}_{suffixes[task.kind]}" for task in TASKS.values() if task.is_map for channel in task.channels]
    return [f"{name}_auc" for name, task in TASKS.items() if task.kind == "yes_no"] + mapped


#: Of every term.
LENGTHS = (
    {GRADES: int(_SECTIONS[-1]), RISE: 1, NOISY: _CELLS}
    | {METRIC + name: _BINS if name.endswith("_error") else 2 * _BINS for name in _metrics()}
    | {STRENGTH + name: _BINS for name in FIRST_THRESHOLDS}
)


def grade_row(logits: Floats, truth: int, rule: GradeRule, temperature: float) -> Floats:
    """What one graded photo adds to GRADES."""
    logits, truths = logits[None], np.array([truth])
    probabilities = softmax(logits, temperature)
    return np.concatenate(
        [
            np.arange(_CELLS) == truth * GRADE_COUNT + choose_grade(probabilities, rule),
            _two_histograms(probabilities[:, FIRST_REFERABLE_GRADE:].sum(axis=1), truths >= FIRST_REFERABLE_GRADE),
            [ranked_probability_score(softmax(logits), truths)],
            [negative_log_likelihood(logits, truths, log_temperature) for log_temperature in _GRID],
        ]
    )


def confusion_and_score(rows: Floats) -> tuple[Floats, Floats]:
    """Those columns of several photos' `grade_row`."""
    confusion, _, score, _ = np.split(rows, _SECTIONS[:-1], axis=1)
    return confusion, score


def metric_row(observed: Floats) -> Floats:
    """What one photo adds to a METRIC, from a landmark's error or from rows of logit and truth."""
    if observed.ndim == 1:
        return np.bincount(np.digitize(observed, _ERROR_EDGES) - 1, minlength=_BINS).astype(float)
    return _two_histograms(sigmoid(observed[:, 0]), observed[:, 1] > 0.5)


def strength_row(strength: float) -> Floats:
    """What one photo adds to a STRENGTH."""
    return np.asarray(np.arange(_BINS) == np.digitize(strength, _EDGES) - 1, float)


def _two_histograms(probabilities: Floats, is_positive: NDArray[np.bool_]) -> Floats:
    return np.bincount(np.digitize(probabilities, _EDGES) - 1 + _BINS * is_positive, minlength=2 * _BINS).astype(float)


@dataclass(frozen=True)
class Sums:
    """The terms, summed over photos and sites. Any of them may be missing."""

    terms: Mapping[str, Any]

    @property
    def is_exact(self) -> bool:
        """Whether it holds the grade's sums, without noise."""
        return GRADES in self.terms and bool(self._section(0).sum() > 0)

    @property
    def matrix(self) -> Floats:
        """Rows are true grades. All 0 where nothing was scored."""
        cells = self._section(0) if self.is_exact else np.array(self.terms.get(NOISY, [0] * _CELLS))
        return np.asarray(cells.clip(0).round().reshape(GRADE_COUNT, GRADE_COUNT), float)

    @property
    def photos(self) -> int:
        """Those that were scored."""
        return int(self.matrix.sum())

    def metrics(self) -> Metrics:
        """The grade's; NaN where unknown."""
        found = confusion_metrics(self.matrix) if self.photos else {}
        if self.is_exact:
            found["loss"] = float(np.interp(0, _GRID, self._section(3))) / self.photos
            found["score"] = float(self._section(2)[0]) / self.photos
            found["auc"] = area_under_roc(*_ranked(self._section(1)))
        return {name: found.get(name, math.nan) for name in ("loss", "score", "accuracy", "kappa", "auc")}

    def task_metrics(self) -> Metrics:
        """As training's validation gives them, to within a bin."""
        metrics = {}
        for name in _metrics():
            if (counts := np.array(self.terms.get(METRIC + name, []))).any():
                if name.endswith("_error"):
                    middle = np.searchsorted(counts.cumsum(), counts.sum() / 2)
                    metrics[name] = float(_ERROR_EDGES[middle] + _ERROR_EDGES[1] / 2)
                else:
                    metrics[name] = (area_under_roc if name.endswith("_auc") else average_precision)(*_ranked(counts))
        return metrics

    def strengths(self, name: str) -> Floats:
        """One for each photo that this threshold is fitted on, rounded down to its bin."""
        return np.repeat(_EDGES, np.rint(self.terms.get(STRENGTH + name, [0] * _BINS)).astype(int))

    def temperature(self) -> float:
        """The grid's best."""
        return round(math.exp(_GRID[np.argmin(self._section(3) + temperature_prior(_GRID))]), 4)

    def referral_threshold(self, sensitivity: float, highest: float) -> float:
        """The highest bin edge, up to `highest`, that refers that share of the referable photos."""
        referable = self._section(1)[_BINS:]
        may_miss = int((1 - sensitivity) * referable.sum() + 1e-9)
        edge = _EDGES[min(int((referable.cumsum() <= may_miss).sum()), _BINS - 1)]
        return min(math.floor(edge * 1e4) / 1e4, highest)

    def failure(self, taught: list[int]) -> str | None:
        """Why the model must not grade, if the exact sums show it. `taught` counts the training photos by grade."""
        if not self.is_exact:
            return None
        auc, fewest = self.metrics()["auc"], self._section(1).reshape(2, _BINS).sum(axis=1).min()
        by_chance = (
            f"training failed to learn (its referral AUC is {auc:.2f}); try more rounds or another learning_rate"
        )
        is_chance = fewest >= _FEWEST_FOR_AUC and auc <= _CHANCE_AUC
        return one_grade_failure(self.matrix, taught) or (by_chance if is_chance else None)

    def _section(self, number: int) -> Floats:
        return np.split(np.asarray(self.terms[GRADES], float), _SECTIONS)[number]


def _ranked(histograms: Floats) -> tuple[NDArray[np.intp], NDArray[np.bool_], Floats]:
    return np.arange(2 * _BINS) % _BINS, np.arange(2 * _BINS) >= _BINS, histograms
