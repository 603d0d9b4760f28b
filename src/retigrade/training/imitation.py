"""A network learns how another comes to its answers, and not only what they are."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.training.data.labels import Labels
from retigrade.training.networks.heads import Outputs
from retigrade.training.networks.network import STAGES
from retigrade.training.objectives import Supervised
from retigrade.training.teacher import Teacher, on_grid_of

_FEATURES_WEIGHT, _LOGITS_WEIGHT = 2, 0.5
_FEWEST_CELLS = 4  # so that a batch with no lesion of a kind does not blow up its loss
_RIDGE = 1e-3


@dataclass(frozen=True, kw_only=True)
class Imitation(Supervised):
    """Besides the labels, it learns the teacher's logits, and its features at each stride."""

    teacher: Teacher

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        wanted = self.teacher(photos, with_stages=True)
        found: Outputs = {name: logits.float() for name, logits in network(photos, with_stages=True).items()}
        taught = self.remembered(photos) | wanted
        with torch.autocast(photos.device.type, enabled=False):
            gaps = [
                self.feature_gap(own, on_grid_of(own, wanted[name]), progress)
                if name in STAGES
                else self.recipe.tasks[name] * _logit_gap(name, own, on_grid_of(own, wanted[name]))
                for name, own in found.items()
                if name in wanted
            ]
            return self.against(found, labels, taught) + torch.stack(gaps).sum()

    def feature_gap(self, found: Tensor, wanted: Tensor, progress: float) -> Tensor:
        """The share of the teacher's features that no linear map of the student's gives.

        It fades out, since a small network has no room to spare for what its answers do not need.
        """
        found, wanted = _standard_cells(found), _standard_cells(wanted)
        with torch.no_grad():
            gram = found.T @ found / len(found) + _RIDGE * torch.eye(found.shape[1], device=found.device)
            fitted = torch.linalg.inv_ex(gram).inverse @ (found.T @ wanted / len(found))
        return (1 - progress) * functional.mse_loss(found @ fitted, wanted)


class Recovery(Imitation):
    """A pruned network learns back from the original what it lost."""

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        # A small batch's own statistics would move the logits as much as pruning does.
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        return super().losses(network, photos, labels, progress)

    def feature_gap(self, found: Tensor, wanted: Tensor, progress: float) -> Tensor:
        """Its channels are the original's, one for one."""
        return _FEATURES_WEIGHT * functional.mse_loss(found, wanted) / wanted.var()


def _logit_gap(name: str, found: Tensor, wanted: Tensor) -> Tensor:
    gap = _LOGITS_WEIGHT * functional.smooth_l1_loss(found.log_softmax(1) if name == "grade" else found, wanted)
    if found.ndim == 4:  # among a map's logits, the few cells that hold something would count for nothing
        missed, held = ((part**2).sum((0, 2, 3)) for part in (found.sigmoid() - wanted.sigmoid(), wanted.sigmoid()))
        gap = gap + (missed / (held + _FEWEST_CELLS)).mean()
    return gap


def _standard_cells(planes: Tensor) -> Tensor:
    """A row for each cell of each photo; every column has a mean of 0 and a deviation of 1."""
    cells = planes.movedim(1, -1).flatten(0, 2)
    variance, mean = torch.var_mean(cells, 0)
    return (cells - mean) * (variance + 1e-4).rsqrt()
