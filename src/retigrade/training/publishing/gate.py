"""Learn the quality gate beside a trained grader, which stays as it is."""

from collections import Counter
from dataclasses import dataclass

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
from retigrade.training.data.other_views import outer_eye, widefield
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

# How often each is made, and what it teaches.
_SPOILERS = {
    spoil.darken: (0.13, DARK),
    spoil.wash_out: (0.1, WASHED_OUT),
    spoil.blur: (0.2, BLURRED),
    spoil.miscolour: (0.12, NOT_FUNDUS),
}
_INVENTED = {scene: 0.28, outer_eye: 0.07}
_MOST_PHOTOS_OF_A_SOURCE = 250  # besides those with a clarity score
# DeepDRiD's clarity -> how surely the photo is too hazy. The middle scores show where the line lies.
_HAZINESS = {1: 1.0, 4: 0.9, 6: 0.3, 8: 0.05, 10: 0.0}
_CLEAR_PHOTOS_REFUSED = 0.015
_BATCH = 16


def check_backbone_for_gate(network: Network) -> None:
    """Raise RetigradeError unless it is convolutional."""
    if not network.has_stages:
        raise RetigradeError('gate = "learn" needs a convolutional backbone; use gate = "built-in"')


def check_photos_for_gate(photos: list[LabelledPhoto]) -> None:
    """Raise DataError unless some photos are scored as hazy."""
    if not any(_haziness(photo) >= 0.5 for photo in photos):
        raise DataError('gate = "learn" needs a clarity column (1 worst to 10 best) with some photos at 4 or less')


@dataclass(frozen=True)
class Samples:
    """Features of real photos and of generated pictures."""

    real: Tensor
    #: NaN where a photo may be hazy for all that is known.
    haziness: Tensor
    generated: Tensor
    faults: Tensor
    #: Clear validation photos.
    held_out: Tensor


def learn_gate(
    network: Network, data: TrainingData, recipe: Recipe, accelerator: Accelerator
) -> tuple[QualityHead, float]:
    """Return the head, and the threshold, at most a half, that refuses a small share of the clear validation photos."""
    torch.manual_seed(recipe.optimizer.seed)
    return fit_gate(sample_features(network.eval(), data, recipe, accelerator))


def fit_gate(samples: Samples) -> tuple[QualityHead, float]:
    """The head and its threshold."""
    clear, known = samples.real[~(samples.haziness >= 0.5)], samples.haziness.isfinite()
    head = QualityHead(samples.real)
    head.fit_faults(
        torch.cat([clear, samples.generated]), torch.cat([torch.full((len(clear),), GRADABLE), samples.faults])
    )
    head.fit_haze(samples.real[known], samples.haziness[known])
    head.fit_not_fundus_threshold(samples.held_out)
    threshold = head.eval()(samples.held_out).detach()[:, GRADABLE].quantile(_CLEAR_PHOTOS_REFUSED)
    return head, round(float(threshold.clamp(0.1, 0.5)), 4)


def sample_features(network: Network, data: TrainingData, recipe: Recipe, accelerator: Accelerator) -> Samples:
    """Of training photos, spoiled copies and generated pictures, and of clear validation photos."""
    random = np.random.default_rng(recipe.optimizer.seed)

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
    real, real_haziness, generated = [], [], []
    faults: list[int] = []
    batches = _batched(_chosen(data, random))
    for batch in track(batches, len(batches), "Learning the quality gate"):
        pixels = data.pixels[batch]
        real += [features_of(pixels), features_of(pixels, varied=True)]
        real_haziness += [torch.from_numpy(haziness[batch])] * 2
        made, classes = zip(*(_spoiled(photo, random) for photo in pixels), strict=True)
        generated.append(features_of(np.stack(made)))
        faults += classes
    validation = data.part("val")
    held_out = [features_of(data.pixels[batch]) for batch in _batched(validation[haziness[validation] < 0.5])]
    return Samples(
        torch.cat(real), torch.cat(real_haziness), torch.cat(generated), torch.tensor(faults), torch.cat(held_out)
    )


def _chosen(data: TrainingData, random: Generator) -> Indices:
    """Every camera must be among the real photos, but none needs all of its own."""
    taken: Counter[str] = Counter()
    chosen = []
    for position in random.permutation(data.part("train")):
        photo = data.photos[position]
        is_scored = as_number(photo.cells.get("clarity", "")) is not None
        if is_scored or (
            photo.findings.get("gradable") is not False and taken[photo.source] < _MOST_PHOTOS_OF_A_SOURCE
        ):
            taken[photo.source] += not is_scored
            chosen.append(position)
    return np.array(chosen)


def _haziness(photo: LabelledPhoto) -> float:
    clarity = as_number(photo.cells.get("clarity", ""))
    if clarity is not None:
        return float(np.interp(clarity, list(_HAZINESS), list(_HAZINESS.values())))
    # Cataract is among the other diseases.
    return np.nan if photo.findings.get("other_disease") or photo.findings.get("gradable") is False else 0


def _batched(positions: Indices) -> list[Indices]:
    return [positions[start : start + _BATCH] for start in range(0, len(positions), _BATCH)]


def _spoiled(pixels: Pixels, random: Generator) -> tuple[Pixels, int]:
    photo, draw = pixels / np.float32(255), random.random()
    for spoiler, (share, fault) in _SPOILERS.items():
        if (draw := draw - share) < 0:
            return _as_bytes(np.maximum(spoiler(photo, random), 1 / 255) * pixels.any(axis=2, keepdims=True)), fault
    for invent, share in _INVENTED.items():
        if (draw := draw - share) < 0:
            return _as_bytes(invent(len(pixels), random)), NOT_FUNDUS
    return _as_bytes(widefield(photo, random)), NOT_FUNDUS


def _as_bytes(picture: spoil.Planes) -> Pixels:
    return np.asarray((np.clip(picture, 0, 1) * 255).round(), np.uint8)
