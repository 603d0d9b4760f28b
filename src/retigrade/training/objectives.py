"""What the loop minimises and how it scores an epoch: for grades, and for pre-training."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from retigrade.evaluation.metrics import Figures, Outcomes, headline, ranked_probability_score
from retigrade.grading.decide import Floats, choose_grade, softmax
from retigrade.models.folder import Model
from retigrade.training.losses import grading_loss
from retigrade.training.networks.network import saved_network
from retigrade.training.recipes.recipe import Recipe


class Objective(Protocol):
    def losses(self, network: nn.Module, photos: Tensor, grades: Tensor, progress: float) -> Tensor:
        """One for each photo. `progress` runs from 0 to 1."""

    def figures(self, outputs: Tensor, grades: Tensor) -> Figures:
        """From the network's outputs on the validation photos: a `loss`, and a `score` that is best when lowest."""


class Teacher(nn.Module):
    """Any saved model's probabilities, for the very photos that the student sees."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._manifests = [member.manifest for member in model.networks]
        self._weights = model.manifest.weights
        self.networks = nn.ModuleList(saved_network(member) for member in model.networks)
        self.eval()

    @torch.no_grad()
    def forward(self, photos: Tensor) -> Tensor:
        chances = [
            (network(functional.interpolate(photos, manifest.size, mode="bilinear")).float())
            .div(manifest.calibration.temperature)
            .softmax(1)
            for network, manifest in zip(self.networks, self._manifests, strict=True)
        ]
        return torch.stack([weight * part for weight, part in zip(self._weights, chances, strict=True)]).sum(0)


@dataclass(frozen=True)
class Grading:
    recipe: Recipe
    teacher: nn.Module | None = None

    def losses(self, network: nn.Module, photos: Tensor, grades: Tensor, progress: float) -> Tensor:
        if self.teacher is None:
            return grading_loss(network(photos).float(), grades, self.recipe)
        taught = self.teacher(photos)
        if self.recipe.transformer == "deit":  # its distillation token learns the teacher's decision
            logits, imitation = network(photos)
            taught = taught.argmax(1)
        else:
            logits = imitation = network(photos)
        from_teacher = functional.cross_entropy(imitation.float(), taught, reduction="none")
        return torch.lerp(grading_loss(logits.float(), grades, self.recipe), from_teacher, self.recipe.teacher_weight)

    def figures(self, outputs: Tensor, grades: Tensor) -> Figures:
        return {
            "loss": float(grading_loss(outputs, grades, self.recipe).mean()),
            "score": float(ranked_probability_score(softmax(outputs.numpy()), grades.numpy())),
            **headline(validation_outcomes(outputs.numpy(), grades.numpy(), self.recipe)),
        }


class Pretraining:
    """For networks that return their own losses."""

    def losses(self, network: nn.Module, photos: Tensor, grades: Tensor, progress: float) -> Tensor:
        losses: Tensor = network(photos, progress)
        return losses

    def figures(self, outputs: Tensor, grades: Tensor) -> Figures:
        return dict.fromkeys(("loss", "score"), float(outputs.mean()))


def validation_outcomes(logits: Floats, truth: NDArray[np.int64], recipe: Recipe) -> Outcomes:
    probabilities = softmax(logits)
    grades = choose_grade(probabilities, recipe.grade_rule)
    return Outcomes.all_graded(truth, grades, probabilities)
