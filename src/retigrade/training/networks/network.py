"""A timm backbone that takes prepared photos as they are."""

from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

from retigrade.errors import ModelError, RetigradeError
from retigrade.grades import GRADE_COUNT
from retigrade.models.folder import Model
from retigrade.models.manifest import WEIGHTS_FILE
from retigrade.training.networks.contrast import clahe, local_contrast, standardised
from retigrade.training.networks.transformers import create_transformer
from retigrade.training.recipes.plan import saved_recipe
from retigrade.training.recipes.recipe import Recipe


class Network(nn.Module):
    """RGB in 0-1, shaped (photos, 3, size, size) -> one logit for each grade."""

    backbone: Any
    mean: Tensor
    deviation: Tensor

    def __init__(self, recipe: Recipe, pretrained: bool) -> None:
        super().__init__()
        self.backbone = _create_backbone(recipe, pretrained)
        self._clahe, self._normalise = recipe.clahe, recipe.normalise
        usual = timm.get_pretrained_cfg(recipe.backbone) or PretrainedCfg()
        self.register_buffer("mean", torch.tensor(usual.mean).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(usual.std).view(1, 3, 1, 1))

    def normalised(self, photos: Tensor) -> Tensor:
        photos = clahe(photos) if self._clahe else photos
        if self._normalise == "backbone":
            return (photos - self.mean) / self.deviation
        return local_contrast(photos) if self._normalise == "local" else standardised(photos)

    def forward(self, photos: Tensor) -> Tensor:
        logits: Tensor = self.backbone(self.normalised(photos))
        return logits


def as_batch(pixels: Tensor) -> Tensor:
    """Prepared photos, (photos, size, size, 3) in bytes -> what a Network takes."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def saved_network(model: Model) -> Network:
    network = Network(saved_recipe(model), pretrained=False)
    load_weights(network, model.files[WEIGHTS_FILE], model.folder)
    return network.eval()


def load_weights(network: nn.Module, weights: bytes, source: Path) -> None:
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except RuntimeError:
        raise ModelError(f"the weights of {source} do not fit this recipe's network and size") from None


def _create_backbone(recipe: Recipe, pretrained: bool) -> Any:
    options: dict[str, Any] = {"num_classes": GRADE_COUNT, "drop_rate": recipe.dropout}
    try:
        defaults = timm.get_pretrained_cfg(recipe.backbone)
        if defaults and defaults.fixed_input_size:
            options["img_size"] = recipe.size
        if recipe.transformer == "none":
            backbone = timm.create_model(recipe.backbone, pretrained=pretrained, **options)
        else:
            backbone = create_transformer(recipe, pretrained)
    except RetigradeError:
        raise
    except Exception as error:  # timm and the hub client raise many kinds
        hint = " With no network, use --from MODEL or --set pretrained=false." if pretrained else ""
        raise RetigradeError(f"cannot build {recipe.backbone!r} at {recipe.size} px: {error}.{hint}") from error
    # timm scales some heads' first weights by the number of classes, which for five makes wild logits.
    for layer in backbone.modules():
        if isinstance(layer, nn.Linear) and layer.out_features == GRADE_COUNT:
            nn.init.normal_(layer.weight, std=0.01)
    return backbone
