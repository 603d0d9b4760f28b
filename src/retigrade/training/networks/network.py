"""A timm backbone with a head for each task, which takes prepared photos as they are."""

from collections.abc import Collection
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

from retigrade.errors import ModelError, RetigradeError
from retigrade.grades import GRADE_COUNT
from retigrade.models.folder import Model
from retigrade.models.manifest import WEIGHTS_FILE, Architecture
from retigrade.models.tasks import TASKS
from retigrade.training.networks.contrast import clahe, local_contrast, standardised
from retigrade.training.networks.heads import DECODED_STAGES, Heads, Outputs
from retigrade.training.networks.pruning import narrow_blocks, prune_blocks
from retigrade.training.networks.transformers import create_transformer
from retigrade.training.recipes.recipe import Recipe

STAGES = ("stride 32", "stride 16", "stride 8", "stride 4")


class Network(nn.Module):
    """RGB in 0-1, shaped (photos, 3, size, size) -> logits for each task."""

    backbone: Any
    mean: Tensor
    deviation: Tensor

    def __init__(
        self, architecture: Architecture, tasks: Collection[str], pretrained: bool = False, dropout: float = 0
    ) -> None:
        """Only a convolutional backbone gets the tasks whose outputs are maps."""
        super().__init__()
        self.architecture = Architecture(**architecture.model_dump(include=set(Architecture.model_fields)))
        self.backbone = _create_backbone(architecture, pretrained, dropout)
        self.has_stages = not hasattr(self.backbone, "patch_embed") and hasattr(self.backbone, "forward_intermediates")
        usual = timm.get_pretrained_cfg(architecture.backbone) or PretrainedCfg()
        self.register_buffer("mean", torch.tensor(usual.mean).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(usual.std).view(1, 3, 1, 1))
        self.tasks = [name for name, task in TASKS.items() if name in tasks and (self.has_stages or not task.is_map)]
        self.heads = self._create_heads() if len(self.tasks) > 1 else None

    @classmethod
    def of(cls, recipe: Recipe, tasks: Collection[str] = ("grade",), pretrained: bool = False) -> Self:
        """The recipe's network, with a head for each of `tasks`."""
        return cls(recipe.network, tasks, pretrained, recipe.network.dropout)

    def normalised(self, photos: Tensor) -> Tensor:
        """The photos as the backbone takes them."""
        photos = clahe(photos) if self.architecture.clahe else photos
        if self.architecture.normalise == "backbone":
            return (photos - self.mean) / self.deviation
        return local_contrast(photos) if self.architecture.normalise == "local" else standardised(photos)

    def trunk(self, photos: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The last features and, of a convolutional backbone, those at each stride."""
        if self.has_stages:
            features, stages = self.backbone.forward_intermediates(self.normalised(photos))
            return features, stages
        return self.backbone.forward_features(self.normalised(photos)), []

    def outputs(self, features: Tensor, stages: list[Tensor]) -> Outputs:
        """Each task's logits, from what `trunk` gives."""
        grade = self.backbone.forward_head(features)
        # In training, DeiT's distillation token has an answer of its own.
        outputs = dict(zip(("grade", "distilled"), grade if isinstance(grade, tuple) else [grade], strict=False))
        if self.heads:
            outputs |= self.heads(outputs["grade"], self.backbone.forward_head(features, pre_logits=True), stages)
        return outputs

    def forward(self, photos: Tensor, with_stages: bool = False) -> Outputs:
        """Each task's logits and, if asked, the features at the last four strides, by STAGES."""
        features, stages = self.trunk(photos)
        return self.outputs(features, stages) | dict(zip(STAGES, reversed(stages if with_stages else []), strict=False))

    def pruned(self, expansions: list[int], photos: Tensor) -> Self:
        """A copy with narrower blocks, which answers about alike on `photos`. Raises RetigradeError if it cannot be."""
        copy = deepcopy(self)
        prune_blocks(copy.backbone, expansions, self.normalised(photos))
        copy.architecture = self.architecture.model_copy(update={"expansions": expansions})
        return copy

    @torch.no_grad()
    def _create_heads(self) -> Heads:
        self.eval()
        features, stages = self.trunk(torch.zeros(1, 3, self.architecture.size, self.architecture.size))
        pooled = self.backbone.forward_head(features, pre_logits=True)
        self.train()
        channels = [stage.shape[1] for stage in stages[-DECODED_STAGES:]]
        return Heads(self.tasks, pooled.shape[1], channels, self.architecture.decoder_width)


def as_batch(pixels: Tensor) -> Tensor:
    """Prepared photos, (photos, size, size, 3) in bytes -> what a Network takes."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def saved_network(model: Model) -> Network:
    """A model folder's network, ready to evaluate. Raises ModelError if its weights do not fit."""
    assert model.manifest.architecture
    network = Network(model.manifest.architecture, model.manifest.outputs)
    load_weights(network, model.files[WEIGHTS_FILE], model.folder)
    return network.eval()


def load_weights(network: nn.Module, weights: bytes, source: Path) -> None:
    """Heads that only one side has are left as they are."""
    try:
        unmatched = network.load_state_dict(safetensors.torch.load(weights), strict=False)
        fits = all(name.startswith("heads.") for names in unmatched for name in names)
    except RuntimeError:
        fits = False
    if not fits:
        raise ModelError(f"the weights of {source} do not fit this recipe's network and size")


def _create_backbone(architecture: Architecture, pretrained: bool, dropout: float) -> Any:
    options: dict[str, Any] = {"num_classes": GRADE_COUNT, "drop_rate": dropout}
    name, size = architecture.backbone, architecture.size
    backbone: Any
    try:
        defaults = timm.get_pretrained_cfg(name)
        if defaults and defaults.fixed_input_size:
            options["img_size"] = size
        if architecture.transformer == "none":
            backbone = timm.create_model(name, pretrained=pretrained, **options)
        else:
            backbone = create_transformer(architecture, pretrained, dropout)
    except RetigradeError:
        raise
    except Exception as error:  # timm and the hub client raise many kinds
        hint = " With no network, use --from MODEL or --set pretrained=false." if pretrained else ""
        raise RetigradeError(f"cannot build {name!r} at {size} px: {error}.{hint}") from error
    if architecture.expansions:
        narrow_blocks(backbone, architecture.expansions)
    if architecture.linear_head and hasattr(backbone, "norm_head"):
        backbone.conv_head = backbone.norm_head = backbone.act2 = nn.Identity()
        backbone.classifier = nn.Linear(backbone.num_features, GRADE_COUNT)
    # timm scales some heads' first weights by the number of classes, which for five makes wild logits.
    for layer in backbone.modules():
        if isinstance(layer, nn.Linear) and layer.out_features == GRADE_COUNT:
            nn.init.normal_(layer.weight, std=0.01)
    return backbone
