"""A pruned network learns back from the original what it lost."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.training.data.labels import Labels
from retigrade.training.networks.heads import Outputs
from retigrade.training.networks.network import Network
from retigrade.training.objectives import Supervised

_FEATURES_WEIGHT, _LOGITS_WEIGHT = 2, 0.5
_FEWEST_CELLS = 4  # so that a batch with no lesion of a kind does not blow up its loss


@dataclass(frozen=True, kw_only=True)
class Imitation(Supervised):
    """Besides the labels, it learns the original's features at each stride, and its logits."""

    original: Network

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        # A small batch's own statistics would move the logits as much as pruning does.
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval()
        with torch.no_grad():  # a CPU is faster on as few as fit its cache
            parts = [self.original(few, with_stages=True) for few in photos.split(2 if photos.is_cpu else len(photos))]
        wanted = {name: torch.cat([part[name] for part in parts]).float() for name in parts[0]}
        found: Outputs = {name: logits.float() for name, logits in network(photos, with_stages=True).items()}
        with torch.autocast(photos.device.type, enabled=False):
            taught = {name: wanted[name].sigmoid() for name in self.tasks} | {"grade": wanted["grade"].softmax(1)}
            gaps = torch.stack([self._gap(name, found[name], wanted[name]) for name in found])
            return self.against(found, labels, taught) + gaps.sum()

    def _gap(self, name: str, found: Tensor, wanted: Tensor) -> Tensor:
        if name not in self.tasks:
            return _FEATURES_WEIGHT * functional.mse_loss(found, wanted) / wanted.var()
        if name == "grade":
            found, wanted = found.log_softmax(1), wanted.log_softmax(1)
        gap = _LOGITS_WEIGHT * functional.smooth_l1_loss(found, wanted)
        if found.ndim == 4:  # among a map's logits, the few cells that hold something would count for nothing
            missed, held = ((part**2).sum((0, 2, 3)) for part in (found.sigmoid() - wanted.sigmoid(), wanted.sigmoid()))
            gap = gap + (missed / (held + _FEWEST_CELLS)).mean()
        return self.recipe.tasks[name] * gap
