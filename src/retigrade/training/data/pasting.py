"""Paste real lesions onto healthy photos of every camera, so that a camera cannot stand in for the disease."""

from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from retigrade.grades import LESIONS
from retigrade.photos.picture import Pixels
from retigrade.training.data.labels import Example, possible_grades

Planes = NDArray[np.float32]
#: The log of a photo over the same retina without the lesion; then its mask, as a fourth plane.
Lesion = Planes

#: For each kind: how often a referable eye gets it, the most that it gets, and the gap that still makes one cluster.
_KINDS = {
    "microaneurysms": (0.7, 10, 0.0),
    "haemorrhages": (0.7, 6, 0.0),
    "hard_exudates": (0.4, 4, 0.012),
    "soft_exudates": (0.15, 2, 0.0),
}
_MILD_SHARE = 0.4
# In the log of green. A fainter lesion would teach the network to see disease in noise.
_FAINTEST = 0.1
# As shares of the photo's side. A larger haemorrhage may be proliferative disease's.
_LARGEST, _REACH = 0.12, 0.4
_PLACES_TRIED = 4
_BLACK_LEVEL = 8


class LesionBank:
    """Real lesions, to paste into healthy photos."""

    def __init__(self, examples: Iterable[Example]) -> None:
        """Lift the lesions out of photos that have masks."""
        self.lesions: dict[str, list[Lesion]] = defaultdict(list)
        for example in examples:
            for kind, lesion in _lifted(example):
                self.lesions[kind].append(lesion)

    def paste(self, healthy: Example, random: Generator) -> Example:
        """Microaneurysms alone are grade 1. A few of anything else are grade 2, or perhaps 3."""
        kinds = [kind for kind, (share, _, _) in _KINDS.items() if random.random() < share]
        if random.random() < _MILD_SHARE:
            kinds = ["microaneurysms"]
        pixels, clutter = healthy.pixels.copy(), _clutter(healthy.pixels)
        masks = {kind: np.zeros(pixels.shape[:2], bool) for kind in kinds if kind in self.lesions}
        for kind, mask in masks.items():
            for _ in range(round(_KINDS[kind][1] ** random.uniform(0.15, 1))):
                lesion = self.lesions[kind][random.integers(len(self.lesions[kind]))]
                _paste(_turned(lesion, random), pixels, mask, clutter, random)
        if not (masks := {kind: mask for kind, mask in masks.items() if mask.any()}):
            return healthy
        labels = healthy.labels | {
            "grade": possible_grades(1, 1) if list(masks) == ["microaneurysms"] else possible_grades(2, 3),
            "lesion_weights": np.ones(len(LESIONS), np.float32),
            "oedema": np.array([np.nan if "hard_exudates" in masks else 0], np.float32),
        }
        return Example(pixels, labels, masks)


def _lifted(example: Example) -> Iterable[tuple[str, Lesion]]:
    pixels, size = example.pixels, len(example.pixels)
    masks = {kind: mask.view(np.uint8) for kind, mask in example.masks.items() if kind in _KINDS}
    if not masks:
        return
    # A lesion's blurred rim lies outside its mask.
    marked = _grown(np.maximum.reduce(list(masks.values())), 1)
    ratio = _log(pixels) - _log(np.asarray(cv2.inpaint(pixels, marked, 3, cv2.INPAINT_TELEA), np.uint8))
    inside = cv2.erode(np.asarray(pixels.any(axis=2), np.uint8), np.ones((9, 9), np.uint8), borderValue=(0,))
    for kind, mask in masks.items():
        _, clusters, boxes, _ = cv2.connectedComponentsWithStats(_grown(mask, 1 + round(_KINDS[kind][2] * size)))
        sign = 1 if kind.endswith("exudates") else -1
        for number, (left, top, width, height, _) in enumerate(boxes[1:].tolist(), 1):
            window = np.s_[top : top + height, left : left + width]
            own = mask[window] * (clusters[window] == number)
            is_plain = (sign * ratio[window][own > 0, 1]).max() >= _FAINTEST
            if is_plain and max(width, height) <= _LARGEST * size and inside[window].all():
                planes = np.dstack([ratio[window] * _grown(own, 1)[..., None], own]).astype(np.float32)
                yield kind, planes


def _turned(lesion: Lesion, random: Generator) -> Planes:
    height, width = lesion.shape[:2]
    scale = random.uniform(0.9, 1.2)
    side = int(np.hypot(height, width) * scale) + 2
    turn = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), random.uniform(0, 360), scale)
    turn[:, 2] += ((side - width) / 2, (side - height) / 2)
    planes = np.asarray(cv2.warpAffine(lesion, turn, (side, side), flags=cv2.INTER_CUBIC), np.float32)
    planes[..., :3] *= random.uniform(0.8, 1.3)
    return planes


def _paste(planes: Planes, pixels: Pixels, mask: NDArray[np.bool_], clutter: Planes, random: Generator) -> None:
    """At the plainest of a few places."""
    side, size = len(planes), len(pixels)
    angles, radii = random.uniform(0, 2 * np.pi, _PLACES_TRIED), _REACH * random.random(_PLACES_TRIED) ** 0.6
    corners = ((0.5 + radii * [np.cos(angles), np.sin(angles)]) * size - side / 2).clip(0, size - side).astype(int)
    windows = [np.s_[top : top + side, left : left + side] for left, top in corners.T]
    window = min(windows, key=lambda window: clutter[window].mean())
    if np.isfinite(clutter[window]).all():
        lit = np.exp(_log(pixels[window]) + planes[..., :3]) - _BLACK_LEVEL
        pixels[window] = lit.round().clip(1, 255)
        mask[window] |= planes[..., 3] > 0.3
        clutter[window] += 1


def _clutter(pixels: Pixels) -> Planes:
    """High on vessels, and infinite where a lesion cannot be or would not show: the disc, glare, shadow."""
    size = len(pixels)
    green = _log(np.asarray(cv2.resize(pixels[..., 1], (size // 2,) * 2, interpolation=cv2.INTER_AREA), np.uint8))
    around = cv2.blur(green, (max(3, size // 32),) * 2)
    clutter = np.abs(green - around)
    middle = around[size // 16 : -size // 16, size // 16 : -size // 16]
    brightest = np.add(cv2.minMaxLoc(middle)[3], size // 16)
    cv2.circle(clutter, brightest.tolist(), size // 22, (np.inf,), -1)
    clutter[(green < np.median(middle) - 0.7) | (green < np.log(20 + _BLACK_LEVEL))] = np.inf
    return np.asarray(cv2.resize(clutter, (size, size), interpolation=cv2.INTER_NEAREST), np.float32)


def _grown(mask: Pixels, by: int) -> Pixels:
    return np.asarray(cv2.dilate(mask, np.ones((2 * by + 1,) * 2, np.uint8)), np.uint8)


def _log(pixels: Pixels) -> Planes:
    return np.log(pixels.astype(np.float32) + _BLACK_LEVEL)
