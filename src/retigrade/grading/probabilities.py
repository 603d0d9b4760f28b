"""From a network's logits to probabilities, a grade and a heat map."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from retigrade.grades import GRADE_COUNT, GradeRule
from retigrade.models.manifest import Combination

Floats = NDArray[np.floating[Any]]

#: A heat map's value where the network is sure of a lesion.
STRONG_EVIDENCE = 20.0


def softmax(logits: Floats, temperature: float = 1) -> Floats:
    """Probabilities along the last axis."""
    scaled = logits.astype(np.float64) / temperature
    powers = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def sigmoid(logits: Floats) -> Floats:
    """Through tanh, which cannot overflow."""
    return np.asarray((1 + np.tanh(logits / 2)) / 2)


def choose_grade(probabilities: Floats, rule: GradeRule) -> NDArray[np.intp]:
    """The grade that `rule` gives for each row of five probabilities."""
    if rule == "most_likely":
        return np.asarray(probabilities.argmax(axis=-1))
    return np.asarray((probabilities.cumsum(axis=-1) <= 0.5).sum(axis=-1))  # an even split goes to the worse grade


def combine(
    members: Floats, weights: Sequence[float], combination: Combination, rule: GradeRule, temperature: float = 1
) -> tuple[Floats, NDArray[np.intp]]:
    """Probabilities with the members on the first axis -> their calibrated weighted mean, and the grade."""
    probabilities = softmax(np.log(np.tensordot(weights, members, axes=1) + 1e-300), temperature)
    if combination == "mean":
        return probabilities, choose_grade(probabilities, rule)
    votes = np.eye(GRADE_COUNT)[choose_grade(members, rule)].sum(axis=0)
    return probabilities, np.asarray((votes + probabilities / 2).argmax(axis=-1))  # the likeliest of the tied


def blend(maps: Sequence[NDArray[np.float32]], weights: Sequence[float]) -> NDArray[np.float32]:
    """The weighted mean of heat maps, on the finest one's grid."""
    side = max(map(len, maps))
    return np.asarray(np.average([cv2.resize(heat, (side, side)) for heat in maps], 0, weights), np.float32)


def with_lesions(heat: NDArray[np.float32], lesions: Floats) -> NDArray[np.float32]:
    """Add a finer map of lesions' probabilities, which feed the grade by a way that Grad-CAM does not see."""
    shares = cv2.resize(np.asarray(lesions, np.float32), heat.shape[::-1], interpolation=cv2.INTER_AREA)
    return np.asarray(heat + 2 * STRONG_EVIDENCE * np.sqrt(shares), np.float32)


def disease_map(class_maps: Floats, logits: Floats) -> NDArray[np.float32]:
    """Grad-CAM of grades 1-4, each weighted by its chance among them, against grade 0."""
    evidence = np.tensordot(softmax(logits[1:]), class_maps[1:], axes=1) - class_maps[0]
    return np.asarray(np.maximum(evidence, 0), np.float32)
