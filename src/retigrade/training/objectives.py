"""What the loop minimises and how it scores an epoch: from labels, and in pre-training."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.evaluation.metrics import Metrics
from retigrade.models.folder import Model
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels
from retigrade.training.losses import task_loss
from retigrade.training.networks.heads import Outputs
from retigrade.training.networks.network import Network, saved_network
from retigrade.training.recipes.recipe import Recipe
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


class Teacher(nn.Module):
    """Networks' probabilities for each task, for the very photos that the student sees."""

    def __init__(
        self, networks: Sequence[Network], temperatures: Sequence[float] = (1,), weights: Sequence[float] = (1,)
    ) -> None:
        super().__init__()
        self._sizes = [network.architecture.size for network in networks]
        self.networks, self._temperatures, self._weights = nn.ModuleList(networks), temperatures, weights
        self.eval()

    @classmethod
    def of(cls, model: Model) -> Self:
        """From a saved network or ensemble."""
        temperatures = [member.manifest.calibration.temperature for member in model.networks]
        return cls([saved_network(member) for member in model.networks], temperatures, model.manifest.weights)

    @torch.no_grad()
    def forward(self, photos: Tensor) -> Outputs:
        taught: Outputs = {}
        members = zip(self.networks, self._sizes, self._temperatures, self._weights, strict=True)
        for network, size, temperature, weight in members:
            seen = photos if size == photos.shape[-1] else functional.interpolate(photos, size, mode="bilinear")
            outputs = network(seen)
            grade = weight * (outputs.pop("grade").float() / temperature).softmax(1) + taught.get("grade", 0)
            # Any other task is taught by the first member that has it.
            taught = {name: logits.float().sigmoid() for name, logits in outputs.items()} | taught | {"grade": grade}
        return taught


@dataclass(frozen=True)
class Supervised:
    """Learns from labels, and from a teacher's probabilities."""

    recipe: Recipe
    tasks: Collection[str] = ("grade",)
    teacher: Callable[[Tensor], Outputs] | None = None
    #: The network that training started from. It teaches all but the grade, so that unlabelled heads keep working.
    origin: Callable[[Tensor], Outputs] | None = None

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        taught = {name: value for name, value in self.origin(photos).items() if name != "grade"} if self.origin else {}
        taught |= self.teacher(photos) if self.teacher else {}
        outputs = {name: logits.float() for name, logits in network(photos).items()}
        with torch.autocast(photos.device.type, enabled=False):
            return self.against(outputs, labels, taught)

    def against(self, outputs: Outputs, labels: Labels, taught: Outputs) -> Tensor:
        """Each photo's loss, summed over the tasks. `taught` holds a teacher's probabilities."""
        return torch.stack([self.recipe.tasks[n] * self._loss(n, outputs, labels, taught) for n in self.tasks]).sum(0)

    def _loss(self, name: str, outputs: Outputs, labels: Labels, taught: Outputs) -> Tensor:
        logits, lesson, learning = outputs[name], taught.get(name), self.recipe.learning
        if lesson is not None and lesson.shape != logits.shape:
            lesson = functional.interpolate(lesson, logits.shape[-2:], mode="bilinear")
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
