"""A trained network, or an ensemble, that answers for the very photos that a student sees."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.models.folder import Model
from retigrade.models.tasks import TASKS
from retigrade.training.networks.heads import Outputs
from retigrade.training.networks.network import Network, saved_network

_CACHED_PHOTOS = 2  # a CPU is faster on as few as fit its cache


class Teacher(nn.Module):
    """Photos -> logits: of the members' mean probabilities for the grade, and their mean for any other task."""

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
    def forward(self, photos: Tensor, with_stages: bool = False) -> Outputs:
        """The stages are those of the first member that has any."""
        parts = [
            self._joined(few, with_stages) for few in photos.split(_CACHED_PHOTOS if photos.is_cpu else len(photos))
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _joined(self, photos: Tensor, with_stages: bool) -> Outputs:
        answers: dict[str, list[Tensor]] = {}
        for network, size in zip(self.networks, self._sizes, strict=True):
            seen = photos if size == photos.shape[-1] else functional.interpolate(photos, size, mode="bilinear")
            for name, logits in network(seen, with_stages).items():
                answers.setdefault(name, []).append(logits.float())
        members = zip(answers.pop("grade"), self._temperatures, self._weights, strict=True)
        grade = torch.stack([weight * (logits / temperature).softmax(1) for logits, temperature, weight in members])
        return {"grade": grade.sum(0).clamp(min=1e-30).log()} | {
            name: torch.stack([on_grid_of(each[0], one) for one in each]).mean(0) if name in TASKS else each[0]
            for name, each in answers.items()
        }


def on_grid_of(model: Tensor, planes: Tensor) -> Tensor:
    """`planes` with as many rows and columns as `model`. What is no map stays as it is."""
    is_alike = planes.shape[2:] == model.shape[2:]
    return planes if is_alike else functional.interpolate(planes, model.shape[2:], mode="bilinear")
