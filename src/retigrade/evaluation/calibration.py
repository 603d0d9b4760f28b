"""Fit a temperature and a referral threshold."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import bdtr

from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.probabilities import Floats, softmax
from retigrade.models.manifest import Calibration

LOG_TEMPERATURES = (-2, 3)

_CONFIDENCE = 0.95


def surprise(logits: Floats, truth: NDArray[np.integer], log_temperature: float) -> float:
    """Cross-entropy, summed over the photos."""
    return float(-np.log(softmax(logits, math.exp(log_temperature))[np.arange(len(truth)), truth] + 1e-12).sum())


def doubt(log_temperature: Any) -> Any:
    """A prior, added to the surprise: a handful of photos must not make a model sure of itself."""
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
    best = minimize_scalar(lambda x: surprise(logits, truth, x) + doubt(x), bounds=LOG_TEMPERATURES, method="bounded")
    temperature = round(math.exp(best.x), 4)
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
    vouching = int((bdtr(np.arange(len(positives)), len(positives), 1 - sensitivity) <= 1 - _CONFIDENCE).sum())
    sure = math.floor(np.sort(positives)[vouching - 1] * 1e4) / 1e4 if vouching else 0
    return min(fitted, max(earlier, sure))


def threshold_for_specificity(negatives: Floats, specificity: float) -> float:
    """The lowest that this share of the negatives' probabilities stay under; 1 if there are none."""
    must_clear = math.ceil(specificity * len(negatives) - 1e-9)
    return min(1, (math.floor(np.sort(negatives)[must_clear - 1] * 1e4) + 1) / 1e4) if must_clear else 1
