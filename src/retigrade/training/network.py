"""A timm backbone that takes prepared photos as they are."""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from retigrade.errors import RetigradeError
from retigrade.grades import GRADE_COUNT
from retigrade.training.recipe import Recipe


class Network(nn.Module):
    """RGB in 0-1, shaped (photos, 3, size, size) -> one logit for each grade."""

    backbone: Any
    mean: Tensor
    deviation: Tensor

    def __init__(self, recipe: Recipe, pretrained: bool) -> None:
        super().__init__()
        self.backbone = _create_backbone(recipe, pretrained)
        self.is_local = recipe.normalise == "local"
        self.register_buffer("mean", torch.tensor(self.backbone.pretrained_cfg["mean"]).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(self.backbone.pretrained_cfg["std"]).view(1, 3, 1, 1))

    def normalised(self, photos: Tensor) -> Tensor:
        return local_contrast(photos) if self.is_local else (photos - self.mean) / self.deviation

    def forward(self, photos: Tensor) -> Tensor:
        logits: Tensor = self.backbone(self.normalised(photos))
        return logits


def as_batch(pixels: Tensor) -> Tensor:
    """Prepared photos, (photos, size, size, 3) in bytes -> what a Network takes."""
    return pixels.permute(0, 3, 1, 2).float() / 255


def local_contrast(photos: Tensor) -> Tensor:
    """Each pixel against its surroundings, which cancels a camera's exposure, tint and shading."""
    field = (photos[:, :1] + photos[:, 1:2] + photos[:, 2:] > 0).to(photos.dtype)

    def smoothed(planes: Tensor) -> Tensor:
        cells = functional.avg_pool2d(planes, max(1, photos.shape[-1] // 40))
        return functional.avg_pool2d(functional.avg_pool2d(cells, 3, 1, 1), 3, 1, 1)

    def enlarged(cells: Tensor) -> Tensor:
        return functional.interpolate(cells, photos.shape[-2:], mode="bilinear")

    background = smoothed(photos) / (smoothed(field) + 1e-4)
    # The constant keeps the noise of dark parts from being amplified.
    gain = 16 / (background.mean(1, keepdim=True) + 0.1)
    return (photos - enlarged(background)) * (enlarged(gain) * field)


def _create_backbone(recipe: Recipe, pretrained: bool) -> Any:
    if not timm.is_model(recipe.backbone):
        raise RetigradeError(f"timm has no backbone {recipe.backbone!r}; timm.list_pretrained() lists them")
    options: dict[str, Any] = {"num_classes": GRADE_COUNT, "drop_rate": recipe.dropout}
    try:
        defaults = timm.get_pretrained_cfg(recipe.backbone)
        if defaults and defaults.fixed_input_size:
            options["img_size"] = recipe.size
        backbone = timm.create_model(recipe.backbone, pretrained=pretrained, **options)
    except Exception as error:  # timm and the hub client raise many kinds
        hint = " With no network, use --from MODEL or --set pretrained=false." if pretrained else ""
        raise RetigradeError(f"cannot build {recipe.backbone!r} at {recipe.size} px: {error}.{hint}") from error
    # timm scales some heads' first weights by the number of classes, which for five makes wild logits.
    for layer in backbone.modules():
        if isinstance(layer, nn.Linear) and layer.out_features == GRADE_COUNT:
            nn.init.normal_(layer.weight, std=0.01)
    return backbone
