"""From a network's logits to probabilities, a grade and a heat map."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from retigrade.grades import GradeRule

Floats = NDArray[np.floating[Any]]


def softmax(logits: Floats, temperature: float = 1) -> Floats:
    scaled = logits.astype(np.float64) / temperature
    powers = np.exp(scaled - scaled.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def choose_grade(probabilities: Floats, rule: GradeRule) -> NDArray[np.intp]:
    if rule == "most_likely":
        return np.asarray(probabilities.argmax(axis=-1))
    return np.asarray((probabilities.cumsum(axis=-1) <= 0.5).sum(axis=-1))  # an even split goes to the worse grade


def disease_map(class_maps: Floats, logits: Floats) -> NDArray[np.float32]:
    """Grad-CAM of grades 1-4, each weighted by its chance among them, against grade 0."""
    evidence = np.tensordot(softmax(logits[1:]), class_maps[1:], axes=1) - class_maps[0]
    return np.asarray(np.maximum(evidence, 0), np.float32)
