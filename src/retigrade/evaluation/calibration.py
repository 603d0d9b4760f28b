"""Fit a temperature and a referral threshold."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.grading.decide import Floats, softmax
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
    best = minimize_scalar(lambda x: surprise(logits, truth, x) + doubt(x), bounds=LOG_TEMPERATURES, method="bounded")
    temperature = round(math.exp(best.x), 4)
    referable = softmax(logits[truth >= FIRST_REFERABLE_GRADE], temperature)
    p_refer = np.sort(referable[:, FIRST_REFERABLE_GRADE:].sum(axis=1))
    may_miss = int((1 - sensitivity) * len(p_refer) + 1e-9)
    threshold = math.floor(p_refer[may_miss] * 1e4) / 1e4 if len(p_refer) else highest
    return Calibration(temperature=temperature, referral_threshold=min(threshold, highest), photos=len(truth))
