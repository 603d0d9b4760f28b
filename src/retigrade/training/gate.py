"""Learn the quality gate on the early features of a trained grader, which stays as it is."""

from collections.abc import Iterator

import numpy as np
import torch
from accelerate import Accelerator
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.values import as_number
from retigrade.errors import DataError, RetigradeError
from retigrade.grading.gate import QUALITY_CLASSES
from retigrade.photos.picture import Pixels
from retigrade.progress import track
from retigrade.training import spoil
from retigrade.training.augment import augment
from retigrade.training.data import TrainingData
from retigrade.training.network import Network, as_batch
from retigrade.training.recipe import Recipe
from retigrade.training.scenes import scene

GRADABLE, NOT_FUNDUS, DARK, WASHED_OUT, BLURRED = range(len(QUALITY_CLASSES))
WORST_GRADABLE_CLARITY = 5

# Leaving out the last stage keeps the gate cheap where it runs as a second pass.
_STAGES = 4
_SPOILERS = ((spoil.darken, DARK), (spoil.wash_out, WASHED_OUT), (spoil.blur, BLURRED), (spoil.blur, BLURRED))
_BATCH = 16
_GOOD_PHOTOS_REFUSED = 0.01


class QualityHead(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, features: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", features.mean(0))
        self.register_buffer("spread", features.std(0) + 1e-3)
        self.layers = nn.Sequential(
            nn.Dropout(0.1), nn.Linear(features.shape[1], 128), nn.ReLU(), nn.Linear(128, len(QUALITY_CLASSES))
        )

    def logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.layers((features - self.centre) / self.spread)
        return logits

    def forward(self, photos: Tensor, stages: list[Tensor]) -> Tensor:
        return self.logits(quality_features(photos, stages)).softmax(1)


def quality_features(photos: Tensor, stages: list[Tensor]) -> Tensor:
    """Each channel's mean and deviation. The colours are added because normalising the input hides them."""
    features = []
    for planes in (functional.avg_pool2d(photos, 8), *stages[1:_STAGES]):
        mean = planes.float().mean((2, 3), keepdim=True)
        features += [mean.flatten(1), ((planes - mean).square().mean((2, 3)) + 1e-6).log() / 2]
    return torch.cat(features, dim=1)


def check_gate_can_be_learned(network: Network, photos: list[LabelledPhoto]) -> None:
    if not hasattr(network.backbone, "forward_intermediates") or not isinstance(network.backbone.feature_info, list):
        raise RetigradeError('gate = "learn" needs a convolutional backbone; use gate = "built-in"')
    if not any(_is_unclear(photo) for photo in photos):
        raise DataError('gate = "learn" needs a clarity column (1 worst to 10 best) with some photos at 4 or less')


def learn_gate(
    network: Network, data: TrainingData, recipe: Recipe, accelerator: Accelerator
) -> tuple[QualityHead, float]:
    """Return the head, and the threshold that refuses one in a hundred of the clear validation photos."""
    torch.manual_seed(recipe.seed)
    network.eval()

    @torch.no_grad()
    def features_of(photos: Tensor) -> Tensor:
        with accelerator.autocast():
            stages = network.backbone.forward_intermediates(
                network.normalised(photos), indices=list(range(_STAGES)), stop_early=True, intermediates_only=True
            )
        return quality_features(photos, stages).cpu()

    def on_device(pixels: Pixels) -> Tensor:
        return as_batch(torch.from_numpy(pixels).to(accelerator.device))

    random = np.random.default_rng(recipe.seed)
    lessons = _lessons(data, random)
    features = []
    labels: list[int] = []
    for kind, label, batch in track(lessons, len(lessons), "Learning the quality gate"):
        if kind == "spoiled":
            pixels, made = zip(*(_spoiled(data.pixels[position], random) for position in batch), strict=True)
            features.append(features_of(on_device(np.stack(pixels))))
            labels += made
        else:
            photos = on_device(data.pixels[batch])
            features.append(features_of(augment(photos, recipe.augment) if kind == "varied" else photos))
            labels += [label] * len(batch)
    head = _fit_head(torch.cat(features), torch.tensor(labels))
    clear = np.array([position for position in data.part("val") if not _is_unclear(data.photos[position])], np.intp)
    with torch.no_grad():
        validation = torch.cat([features_of(on_device(data.pixels[batch])) for batch in _batched(clear)])
        threshold = head.logits(validation).softmax(1)[:, GRADABLE].quantile(_GOOD_PHOTOS_REFUSED)
    return head, round(float(threshold.clamp(0.1, 0.9)), 4)


def _is_unclear(photo: LabelledPhoto) -> bool:
    clarity = as_number(photo.cells.get("clarity", ""))
    return clarity is not None and clarity < WORST_GRADABLE_CLARITY


def _lessons(data: TrainingData, random: Generator) -> list[tuple[str, int, Indices]]:
    training = random.permutation(data.part("train"))
    is_unclear = np.array([_is_unclear(data.photos[position]) for position in training])
    clear, unclear = training[~is_unclear], training[is_unclear]
    parts = (
        ("plain", GRADABLE, clear),
        ("varied", GRADABLE, clear),
        ("plain", BLURRED, unclear),
        ("varied", BLURRED, np.tile(unclear, 6)),  # they are few
        ("spoiled", -1, clear),
    )
    return [(kind, label, batch) for kind, label, positions in parts for batch in _batched(positions)]


def _batched(positions: Indices) -> Iterator[Indices]:
    return (positions[start : start + _BATCH] for start in range(0, len(positions), _BATCH))


def _spoiled(pixels: Pixels, random: Generator) -> tuple[Pixels, int]:
    if random.random() < 0.45:
        made, label = scene(len(pixels), random), NOT_FUNDUS
    else:
        change, label = (spoil.miscolour, NOT_FUNDUS) if random.random() < 0.1 else _SPOILERS[random.integers(4)]
        made = np.clip(change(pixels / np.float32(255), random), 1 / 255, 1) * pixels.any(axis=2, keepdims=True)
    return (made * 255).round().astype(np.uint8), label


def _fit_head(features: Tensor, labels: Tensor) -> QualityHead:
    head = QualityHead(features)
    steps = 3000
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(labels), (128,))
        optimizer.zero_grad()
        functional.cross_entropy(head.logits(features[batch]), labels[batch], label_smoothing=0.01).backward()
        optimizer.step()
        schedule.step()
    return head.eval()
