"""Fit a temperature and a referral threshold."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.probabilities import Floats, softmax
from retigrade.models.manifest import Calibration

LOG_TEMPERATURES = (-2, 3)


def surprise(logits: Floats, truth: NDArray[np.integer], log_temperature: float) -> float:
    """Cross-entropy, summed over the photos."""
    return float(-np.log(softmax(logits, math.exp(log_temperature))[np.arange(len(truth)), truth] + 1e-12).sum())


def doubt(log_temperature: Any) -> Any:
    """A prior, added to the surprise: a handful of photos must not make a model sure of itself."""
    return 5 * log_temperature**2


def fit_calibration(
    logits: Floats, truth: NDArray[np.integer], sensitivity: float, highest: float = 0.5
) -> Calibration:
    """The threshold is the highest, up to `highest`, that refers the wanted share of referable photos."""
    temperature = fit_temperature(logits, truth)
    p_refer = referral_probability(softmax(logits, temperature))
    threshold = threshold_for_sensitivity(p_refer[truth >= FIRST_REFERABLE_GRADE], sensitivity)
    return Calibration(temperature=temperature, referral_threshold=min(threshold, highest), photos=len(truth))


def fit_temperature(logits: Floats, truth: NDArray[np.integer]) -> float:
    best = minimize_scalar(lambda x: surprise(logits, truth, x) + doubt(x), bounds=LOG_TEMPERATURES, method="bounded")
    return round(math.exp(best.x), 4)


def referral_probability(probabilities: Floats) -> Floats:
    return np.asarray(probabilities[:, FIRST_REFERABLE_GRADE:].sum(axis=1))


def threshold_for_sensitivity(positives: Floats, sensitivity: float) -> float:
    """The highest that this share of the positives' probabilities reach; 1 if there are none."""
    may_miss = int((1 - sensitivity) * len(positives) + 1e-9)
    return math.floor(np.sort(positives)[may_miss] * 1e4) / 1e4 if len(positives) else 1


def threshold_for_specificity(negatives: Floats, specificity: float) -> float:
    """The lowest that this share of the negatives' probabilities stay under; 1 if there are none."""
    must_clear = math.ceil(specificity * len(negatives) - 1e-9)
    return min(1, (math.floor(np.sort(negatives)[must_clear - 1] * 1e4) + 1) / 1e4) if must_clear else 1
