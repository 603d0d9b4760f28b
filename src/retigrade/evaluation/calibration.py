"""Fit a temperature and a referral threshold."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.probabilities import Floats, softmax
from retigrade.models.manifest import Calibration

LOG_TEMPERATURES = (-2, 3)

_CONFIDENCE = 0.95


def negative_log_likelihood(logits: Floats, truth: NDArray[np.integer], log_temperature: float) -> float:
    """Cross-entropy, summed over the photos."""
    return float(-np.log(softmax(logits, math.exp(log_temperature))[np.arange(len(truth)), truth] + 1e-12).sum())


def temperature_prior(log_temperature: Any) -> Any:
    """Added to the negative log-likelihood: a handful of photos must not make a model sure of itself."""
    return 5 * log_temperature**2


def fit_calibration(
    logits: Floats,
    truth: NDArray[np.integer],
    sensitivity: float,
    highest: float = 0.5,
    specificity: float = 0,
    among: NDArray[np.bool_] | bool = True,
) -> Calibration:
    """The threshold, at most `highest`, is fitted `among` those photos: for any `specificity`, else `sensitivity`."""
    best = _lowest(lambda x: negative_log_likelihood(logits, truth, x) + temperature_prior(x), *LOG_TEMPERATURES)
    temperature = round(math.exp(best), 4)
    p_refer = softmax(logits, temperature)[:, FIRST_REFERABLE_GRADE:].sum(axis=1)
    referable = truth >= FIRST_REFERABLE_GRADE
    if specificity:
        threshold = threshold_for_specificity(p_refer[among & ~referable], specificity)
    else:
        threshold = threshold_for_sensitivity(p_refer[among & referable], sensitivity)
    return Calibration(temperature=temperature, referral_threshold=min(threshold, highest), photos=len(truth))


def threshold_for_sensitivity(positives: Floats, sensitivity: float) -> float:
    """The highest that this share of the positives' probabilities reach; 1 if there are none."""
    may_miss = int((1 - sensitivity) * len(positives) + 1e-9)
    return math.floor(np.sort(positives)[may_miss] * 1e4) / 1e4 if len(positives) else 1


def loosened_on_evidence(fitted: float, earlier: float, positives: Floats, sensitivity: float) -> float:
    """`fitted`, but above `earlier` only as far as the positives show, 95% surely, that `sensitivity` holds."""
    # The threshold at the positive with k below it falls short only if k or fewer lie under the true quantile.
    vouching = int((_binomial_cdf(len(positives), 1 - sensitivity) <= 1 - _CONFIDENCE).sum())
    sure = math.floor(np.sort(positives)[vouching - 1] * 1e4) / 1e4 if vouching else 0
    return min(fitted, max(earlier, sure))


def threshold_for_specificity(negatives: Floats, specificity: float) -> float:
    """The lowest that this share of the negatives' probabilities stay under; 1 if there are none."""
    must_clear = math.ceil(specificity * len(negatives) - 1e-9)
    return min(1, (math.floor(np.sort(negatives)[must_clear - 1] * 1e4) + 1) / 1e4) if must_clear else 1


def _lowest(function: Callable[[float], float], low: float, high: float) -> float:
    """Where a function with one valley is lowest."""
    while high - low > 1e-5:
        left, right = (2 * low + high) / 3, (low + 2 * high) / 3
        low, high = (low, right) if function(left) < function(right) else (left, high)
    return (low + high) / 2


def _binomial_cdf(trials: int, chance: float) -> Floats:
    """The chance of at most 0, 1, ... `trials` successes."""
    counts = np.arange(trials + 1)
    log_ways = np.r_[0, np.log((trials - counts[:-1]) / counts[1:]).cumsum()]
    return np.asarray(
        np.exp(log_ways + counts * math.log(chance or 1e-300) + (trials - counts) * math.log1p(-chance)).cumsum()
    )
