"""Search a grid for an ensemble's weights."""

from itertools import combinations
from math import comb
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from retigrade.evaluation.metrics import ranked_probability_score
from retigrade.grades import GradeRule
from retigrade.grading.probabilities import Floats, choose_grade

#: What the weights are chosen for: the ranked probability score, or accuracy with that score for its ties.
Aim = Literal["score", "accuracy"]

_FINEST_STEPS = 20
_MOST_CANDIDATES = 4000


def weight_grid(members: int) -> Floats:
    """Every way to share out 1 in steps of 0.05, at least one step each. Over five members take coarser steps."""
    steps = next(steps for steps in range(_FINEST_STEPS, 0, -1) if comb(steps - 1, members - 1) <= _MOST_CANDIDATES)
    return np.array([np.diff([0, *cuts, steps]) / steps for cuts in combinations(range(1, steps), members - 1)])


def search_weights(probabilities: Floats, truth: NDArray[np.integer], rule: GradeRule, aim: Aim) -> Floats:
    """`probabilities` is shaped (members, photos, grades)."""

    def badness(weights: Floats) -> tuple[float, float]:
        mean = np.tensordot(weights, probabilities, axes=1)
        wrong = (choose_grade(mean, rule) != truth).sum() if aim == "accuracy" else 0
        return float(wrong), float(ranked_probability_score(mean, truth))

    return np.asarray(min(weight_grid(len(probabilities)), key=badness))
