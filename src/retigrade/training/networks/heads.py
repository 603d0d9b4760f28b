"""What a trunk's features are turned into, besides the backbone's own grade."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.grades import GRADE_COUNT, LANDMARKS, LESIONS
from retigrade.models.tasks import TASKS

#: Logits, by the task's name.
Outputs = dict[str, Tensor]

#: The decoder reads this many of the trunk's last stages: in most trunks, those at strides 8, 16 and 32.
DECODED_STAGES = 3
_RARE = -6.0  # a map's first logit: nearly every cell is empty
_STRONGEST_CELLS = 4
_MACULA_RADIUS = 0.3  # a disc diameter, where the field's radius is 1
_EXUDATES, _FOVEA = LESIONS.index("hard_exudates"), LANDMARKS.index("fovea")


class Decoder(nn.Module):
    """Sums the stages on the finest one's grid."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1, bias=False), nn.BatchNorm2d(width)) for count in channels
        )

    def forward(self, stages: Sequence[Tensor]) -> Tensor:
        *finer, total = (lateral(stage) for lateral, stage in zip(self.laterals, stages, strict=True))
        for planes in reversed(finer):
            total = planes + functional.interpolate(total, planes.shape[-2:], mode="nearest")
        return functional.relu(total)


class Heads(nn.Module):
    """Each part exists only if its task does, and one that is added to a trained network leaves its answers alone."""

    def __init__(self, tasks: Collection[str], features: int, stage_channels: Sequence[int], width: int) -> None:
        super().__init__()
        mapped = [name for name in tasks if TASKS[name].is_map]
        self.decoder = Decoder(stage_channels, width) if mapped else None
        self.maps = nn.ModuleDict({name: _map_head(width, len(TASKS[name].channels)) for name in mapped})
        self.answers = nn.ModuleDict({n: _zeroed(nn.Linear(features, 1)) for n in tasks if TASKS[n].kind == "yes_no"})
        self.lesions_to_grade = _small_network(2 * len(LESIONS), GRADE_COUNT) if "lesions" in tasks else None
        self.macula_to_oedema = _small_network(4, 1) if {"lesions", "landmarks", "oedema"} <= set(tasks) else None

    def forward(self, grade: Tensor, pooled: Tensor, stages: Sequence[Tensor]) -> Outputs:
        outputs = {"grade": grade} | {name: head(pooled) for name, head in self.answers.items()}
        if self.decoder:
            decoded = self.decoder(stages[-DECODED_STAGES:])
            outputs |= self._mapped(decoded)
        if self.lesions_to_grade:
            outputs["grade"] = grade + self.lesions_to_grade(_evidence(outputs["lesions"]))
        if self.macula_to_oedema:
            exudates = torch.cat([outputs["lesions"][:, _EXUDATES, None], _macular_exudates(outputs)], 1)
            outputs["oedema"] = outputs["oedema"] + self.macula_to_oedema(_evidence(exudates))
        return outputs

    def _mapped(self, decoded: Tensor) -> Outputs:
        """One convolution for all maps costs no more than one for each, since a CPU computes 8 or 16 at once."""
        weight, bias = (torch.cat([getattr(head, part) for head in self.maps.values()]) for part in ("weight", "bias"))
        maps = functional.conv2d(decoded, weight, bias, padding=1).float()
        return dict(zip(self.maps, maps.split([len(TASKS[name].channels) for name in self.maps], 1), strict=True))


def oedema_by_definition(outputs: Outputs) -> Tensor:
    """The mean of the oedema head's logit and that of the strongest exudates near the fovea.

    The head learns from few photos, and soon fits them too well to heed the maps. They hold up better at other clinics.
    """
    return (outputs["oedema"] + _strongest(_macular_exudates(outputs))) / 2


def cell_centres(maps: Tensor) -> Tensor:
    """(2, rows, columns): each cell's x and y, where the photo spans -1 to 1."""
    y, x = ((torch.arange(side, device=maps.device) + 0.5) * 2 / side - 1 for side in maps.shape[-2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def _macular_exudates(outputs: Outputs) -> Tensor:
    return outputs["lesions"][:, _EXUDATES, None] - _beyond_macula(outputs["landmarks"].detach())


def _beyond_macula(landmarks: Tensor) -> Tensor:
    """What is taken off a logit: nothing at the fovea, and much past a disc diameter from it."""
    centres, weights = cell_centres(landmarks), (4 * landmarks[:, _FOVEA, None].flatten(2)).softmax(2)
    fovea = (weights * centres.flatten(1)).sum(2)[..., None, None]
    squared = (centres - fovea).square().sum(1, keepdim=True) / _MACULA_RADIUS**2
    return (2 * squared.square()).clamp(max=20)


def _evidence(maps: Tensor) -> Tensor:
    """Two numbers for each map: how sure its strongest cells are, and how much it finds in all."""
    return torch.cat([_strongest(maps) / 3, (1 + maps.flatten(2).sigmoid().sum(2)).log() / 2 - 1], dim=1)


def _strongest(maps: Tensor) -> Tensor:
    cells = maps.flatten(2)
    return cells.topk(min(_STRONGEST_CELLS, cells.shape[2])).values.mean(2)


def _map_head(width: int, channels: int) -> nn.Module:
    head = nn.Conv2d(width, channels, 3, padding=1)
    assert head.bias is not None
    nn.init.constant_(head.bias, _RARE)
    return head


def _small_network(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), _zeroed(nn.Linear(64, outputs)))


def _zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
