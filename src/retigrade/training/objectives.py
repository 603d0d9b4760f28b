"""What the loop minimises and how it scores an epoch: from labels, and in pre-training."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.evaluation.metrics import Metrics
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels
from retigrade.training.losses import task_loss
from retigrade.training.networks.heads import Outputs
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.teacher import on_grid_of
from retigrade.training.validation import Observed, observe, validation_metrics


class Objective(Protocol):
    """What the loop needs to know of a way to learn."""

    @property
    def tasks(self) -> Collection[str]:
        """Those whose labels it needs."""

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        """One for each photo. `progress` runs from 0 to 1."""

    def observe(self, network: nn.Module, photos: Tensor, labels: Labels) -> Observed:
        """What `metrics` needs of a batch of validation photos."""

    def metrics(self, observed: Observed, data: TrainingData) -> Metrics:
        """A `loss`, and a `score` that is best when lowest."""


@dataclass(frozen=True)
class Supervised:
    """Learns from labels, and from a teacher's logits."""

    recipe: Recipe
    tasks: Collection[str] = ("grade",)
    teacher: Callable[[Tensor], Outputs] | None = None
    #: The network that training started from. It teaches all but the grade, so that unlabelled heads keep working.
    origin: Callable[[Tensor], Outputs] | None = None

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        taught = self.remembered(photos) | (self.teacher(photos) if self.teacher else {})
        outputs = {name: logits.float() for name, logits in network(photos).items()}
        with torch.autocast(photos.device.type, enabled=False):
            return self.against(outputs, labels, taught)

    def remembered(self, photos: Tensor) -> Outputs:
        """What `origin` teaches."""
        return {name: logits for name, logits in self.origin(photos).items() if name != "grade"} if self.origin else {}

    def against(self, outputs: Outputs, labels: Labels, taught: Outputs) -> Tensor:
        """Each photo's loss, summed over the tasks. `taught` holds a teacher's logits."""
        return torch.stack([self.recipe.tasks[n] * self._loss(n, outputs, labels, taught) for n in self.tasks]).sum(0)

    def _loss(self, name: str, outputs: Outputs, labels: Labels, taught: Outputs) -> Tensor:
        logits, lesson, learning = outputs[name], taught.get(name), self.recipe.learning
        if lesson is not None:
            lesson = lesson.softmax(1) if name == "grade" else on_grid_of(logits, lesson).sigmoid()
        losses = task_loss(name, logits, labels, learning, lesson)
        if name != "grade" or lesson is None:
            return losses
        if "distilled" in outputs:  # DeiT's distillation token learns the teacher's decision
            logits, lesson = outputs["distilled"], lesson.argmax(1)
        return torch.lerp(losses, functional.cross_entropy(logits, lesson, reduction="none"), learning.teacher_weight)

    def observe(self, network: nn.Module, photos: Tensor, labels: Labels) -> Observed:
        return observe({name: logits.float().cpu() for name, logits in network(photos).items()}, labels)

    def metrics(self, observed: Observed, data: TrainingData) -> Metrics:
        return validation_metrics(observed, data, self.recipe)


class Pretraining:
    """For networks that return their own losses."""

    tasks = ()

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        losses: Tensor = network(photos, progress)
        return losses

    def observe(self, network: nn.Module, photos: Tensor, labels: Labels) -> Observed:
        return {"losses": network(photos).float().cpu()}

    def metrics(self, observed: Observed, data: TrainingData) -> Metrics:
        return dict.fromkeys(("loss", "score"), float(observed["losses"].mean()))
