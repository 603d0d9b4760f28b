"""What learning grades minimises."""

import torch
from torch import Tensor
from torch.nn import functional

from retigrade.grades import GRADE_COUNT
from retigrade.training.recipes.recipe import Recipe


def grading_loss(logits: Tensor, grades: Tensor, recipe: Recipe) -> Tensor:
    """For each photo: cross-entropy, which treats all mistakes alike, plus the expected grade's distance."""
    chances = logits.softmax(1)
    surprise = functional.cross_entropy(logits, grades, reduction="none")
    if recipe.loss == "mpce":  # scaled by how far the true grade trails the likeliest
        surprise = surprise * (chances.amax(1) - chances.gather(1, grades[:, None])[:, 0]).detach()
    expected = (chances * torch.arange(GRADE_COUNT, device=logits.device)).sum(1)
    return surprise + recipe.ordinal_weight * functional.smooth_l1_loss(expected, grades.float(), reduction="none")
