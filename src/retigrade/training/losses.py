"""What training minimises, and what validation scores."""

import torch
from torch import Tensor
from torch.nn import functional

from retigrade.grades import GRADE_COUNT


def grading_loss(logits: Tensor, grades: Tensor, ordinal_weight: float) -> Tensor:
    """For each photo: cross-entropy, which treats all mistakes alike, plus the expected grade's distance."""
    expected = (logits.softmax(1) * torch.arange(GRADE_COUNT, device=logits.device)).sum(1)
    distance = functional.smooth_l1_loss(expected, grades.float(), reduction="none")
    return functional.cross_entropy(logits, grades, reduction="none") + ordinal_weight * distance


def ranked_probability_score(logits: Tensor, grades: Tensor) -> float:
    """Squared error of the cumulative probabilities; lower is better.

    On a few hundred photos it picks checkpoints more steadily than kappa, and it too counts far misses most.
    """
    errors = (logits.softmax(1) - functional.one_hot(grades, GRADE_COUNT)).cumsum(1)
    return float(errors.square().sum(1).mean() / (GRADE_COUNT - 1))
