"""What each kind of task minimises: one loss for each photo, which is 0 where nothing is known."""

import torch
from torch import Tensor
from torch.nn import functional

from retigrade.grades import GRADE_COUNT
from retigrade.models.tasks import TASKS
from retigrade.training.data.labels import Labels
from retigrade.training.networks.heads import cell_centres
from retigrade.training.recipes.recipe import Learning

# Nearly all of a map's cells are easy, so their mean loss is tiny.
_MAP_SCALE = 20
_POINT_SPREAD = 0.06  # where the field's radius is 1


def task_loss(name: str, logits: Tensor, labels: Labels, learning: Learning, taught: Tensor | None = None) -> Tensor:
    """`taught` is a teacher's probabilities, which stand in for the labels that are unknown; not for the grade's."""
    kind = TASKS[name].kind
    if kind == "ordinal":
        return grading_loss(logits, labels[name], learning)
    targets, weights = targets_for(name, logits, labels)
    scale = 1 if kind == "yes_no" else _MAP_SCALE
    losses = scale * _cross_entropy(logits, targets, weights)
    if taught is not None:
        losses = losses + scale * _cross_entropy(logits, taught, (weights == 0).float())
    return losses if kind == "yes_no" else losses + _dice_loss(logits, targets, weights)


def grading_loss(logits: Tensor, possible: Tensor, learning: Learning) -> Tensor:
    """Minus the log of the possible grades' probability, plus the expected grade's distance from the nearest."""
    log_probabilities = logits.log_softmax(1)
    probabilities = log_probabilities.exp()
    nll = -log_probabilities.masked_fill(possible == 0, -torch.inf).logsumexp(1)
    if learning.loss == "mpce":  # scaled by how far the true grade trails the likeliest
        nll = nll * (probabilities.amax(1) - (probabilities * possible).amax(1)).detach()
    expected = (probabilities * torch.arange(GRADE_COUNT, device=logits.device)).sum(1)
    nearest = expected.detach().clamp(possible.argmax(1), GRADE_COUNT - 1 - possible.flip(1).argmax(1))
    return nll + learning.ordinal_weight * functional.smooth_l1_loss(expected, nearest, reduction="none")


def targets_for(name: str, logits: Tensor, labels: Labels) -> tuple[Tensor, Tensor]:
    """Probabilities shaped like the logits, and how much each photo's channels count."""
    label, kind = labels[name], TASKS[name].kind
    if kind == "mask":
        return functional.adaptive_max_pool2d(label, logits.shape[-2:]), labels["lesion_weights"]
    if kind == "point":
        squared = (cell_centres(logits) - label[..., None, None]).square().sum(2)
        return (squared / (-2 * _POINT_SPREAD**2)).exp().nan_to_num(), label[..., 0].isfinite().float()
    return label.nan_to_num(), label.isfinite().float()


def _cross_entropy(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """A task with few labels in the batch still counts as a quarter of one that has all."""
    each = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (each.reshape(*weights.shape, -1).mean(2) * weights).mean(1) / weights.mean().clamp(min=0.25)


def _dice_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Over the whole batch, for each channel that has something to find in it."""
    probabilities = logits.sigmoid()
    overlap, found, true = (
        (part.sum((2, 3)) * weights).sum(0) for part in (probabilities * targets, probabilities**2, targets**2)
    )
    present = (true > 0.5).float()
    return ((1 - 2 * overlap / (found + true + 1)) * present).sum() / present.sum().clamp(min=1)
