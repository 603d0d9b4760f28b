"""Learn the quality gate beside a trained grader, which stays as it is."""

import numpy as np
import torch
from accelerate import Accelerator
from numpy.random import Generator
from torch import Tensor

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.values import as_number
from retigrade.errors import DataError, RetigradeError
from retigrade.photos.picture import Pixels
from retigrade.progress import track
from retigrade.training.data import spoil
from retigrade.training.data.augment import augment
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.scenes import scene
from retigrade.training.networks.network import Network, as_batch
from retigrade.training.networks.quality_head import (
    BLURRED,
    DARK,
    GRADABLE,
    NOT_FUNDUS,
    STAGES,
    WASHED_OUT,
    QualityHead,
    quality_features,
)
from retigrade.training.recipes.recipe import Recipe

_SPOILERS = ((spoil.darken, DARK), (spoil.wash_out, WASHED_OUT), (spoil.blur, BLURRED), (spoil.blur, BLURRED))
# DeepDRiD's clarity -> how surely the photo is too hazy. The middle scores show where the line lies.
_HAZINESS = {1: 1.0, 4: 0.9, 6: 0.3, 8: 0.05, 10: 0.0}
_CLEAR_PHOTOS_REFUSED = 0.015
_BATCH = 16


def check_backbone_for_gate(network: Network) -> None:
    if not network.has_stages:
        raise RetigradeError('gate = "learn" needs a convolutional backbone; use gate = "built-in"')


def check_photos_for_gate(photos: list[LabelledPhoto]) -> None:
    if all(_haziness(photo) < 0.5 for photo in photos):
        raise DataError('gate = "learn" needs a clarity column (1 worst to 10 best) with some photos at 4 or less')


def learn_gate(
    network: Network, data: TrainingData, recipe: Recipe, accelerator: Accelerator
) -> tuple[QualityHead, float]:
    """Return the head, and the threshold that refuses a small share of the clear validation photos."""
    torch.manual_seed(recipe.optimizer.seed)
    random = np.random.default_rng(recipe.optimizer.seed)
    network.eval()

    @torch.no_grad()
    def features_of(pixels: Pixels, varied: bool = False) -> Tensor:
        photos = as_batch(torch.from_numpy(pixels).to(accelerator.device))
        photos = augment(photos, {}, recipe.augment)[0] if varied else photos
        with accelerator.autocast():
            stages = network.backbone.forward_intermediates(
                network.normalised(photos), indices=list(range(STAGES)), stop_early=True, intermediates_only=True
            )
        return quality_features(photos, stages).cpu()

    haziness = np.array([_haziness(photo) for photo in data.photos], np.float32)
    real, real_haziness, spoiled = [], [], []
    faults: list[int] = []
    batches = _batched(data.part("train"))
    for batch in track(batches, len(batches), "Learning the quality gate"):
        pixels = data.pixels[batch]
        real += [features_of(pixels), features_of(pixels, varied=True)]
        real_haziness += [torch.from_numpy(haziness[batch])] * 2
        made, classes = zip(*(_spoiled(photo, random) for photo in pixels), strict=True)
        spoiled.append(features_of(np.stack(made)))
        faults += classes
    clear = torch.cat(real)[torch.cat(real_haziness) < 0.5]
    head = QualityHead(torch.cat(real))
    head.fit_faults(torch.cat([clear, *spoiled]), torch.tensor([GRADABLE] * len(clear) + faults))
    head.fit_haze(torch.cat(real), torch.cat(real_haziness))
    validation = data.part("val")
    held_out = torch.cat(
        [features_of(data.pixels[batch]) for batch in _batched(validation[haziness[validation] < 0.5])]
    )
    threshold = head.eval()(held_out).detach()[:, GRADABLE].quantile(_CLEAR_PHOTOS_REFUSED)
    return head, round(float(threshold.clamp(0.1, 0.9)), 4)


def _haziness(photo: LabelledPhoto) -> float:
    clarity = as_number(photo.cells.get("clarity", ""))
    return 0.0 if clarity is None else float(np.interp(clarity, list(_HAZINESS), list(_HAZINESS.values())))


def _batched(positions: Indices) -> list[Indices]:
    return [positions[start : start + _BATCH] for start in range(0, len(positions), _BATCH)]


def _spoiled(pixels: Pixels, random: Generator) -> tuple[Pixels, int]:
    if random.random() < 0.45:
        made, label = scene(len(pixels), random), NOT_FUNDUS
    else:
        change, label = (spoil.miscolour, NOT_FUNDUS) if random.random() < 0.1 else _SPOILERS[random.integers(4)]
        made = np.clip(change(pixels / np.float32(255), random), 1 / 255, 1) * pixels.any(axis=2, keepdims=True)
    return (made * 255).round().astype(np.uint8), label
