"""What is known about a photo, as the arrays that the losses take."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from retigrade.datasets.records import LabelledPhoto
from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT, LANDMARKS, LESIONS
from retigrade.models.tasks import TASKS
from retigrade.photos.masks import on_grid
from retigrade.photos.picture import Pixels
from retigrade.training.data.cache import Cache

#: A batch's, by the task's name:
#:   grade           (photos, grades), 1 for each that is possible
#:   a yes/no task   (photos, 1), NaN where unknown
#:   landmarks       (photos, landmarks, 2): x and y, where the photo spans -1 to 1; NaN where unknown
#:   lesions         (photos, lesions, rows, columns), which count as much as
#:   lesion_weights  (photos, lesions) says; 0 where unknown
Labels = dict[str, Tensor]

#: Fine enough to be turned with the photo before it is pooled to the decoder's grid.
_MASK_STRIDE = 4
#: Nobody searched a healthy photo for lesions, and graders miss some.
_ASSUMED_EMPTY = 0.3
_LEAST_GRADE = {"microaneurysms": 1} | dict.fromkeys(LESIONS[1:4], FIRST_REFERABLE_GRADE)


@dataclass
class Example:
    """A prepared photo and its labels, before augmentation."""

    pixels: Pixels
    labels: dict[str, NDArray[np.float32]]
    #: By kind, at the photo's size. Those that are empty or unknown are left out.
    masks: dict[str, NDArray[np.bool_]]


def answer(photo: LabelledPhoto, task: str) -> bool | None:
    """For a yes/no task."""
    if task == "eye":
        return None if photo.eye is None else photo.eye == "right"
    return bool(photo.findings[task]) if task in photo.findings else None


def teaches(photo: LabelledPhoto, tasks: Collection[str]) -> bool:
    """Whether the photo has a grade, or a label for any of the tasks."""
    wanted = {*tasks, *(channel for name in tasks for channel in TASKS[name].channels)}
    return photo.grade is not None or not wanted.isdisjoint(photo.findings)


def possible_grades(least: int, most: int = GRADE_COUNT - 1) -> NDArray[np.float32]:
    """1 for each grade in that range, ends included."""
    return np.array([least <= grade <= most for grade in range(GRADE_COUNT)], np.float32)


def example_of(photo: LabelledPhoto, cache: Cache, position: int, skipped: Collection[str] = ()) -> Example:
    """The labels of `skipped` tasks count as unknown."""
    findings = {} if "lesions" in skipped else photo.findings
    masks = {kind: cache.mask(position, file) for kind in LESIONS if isinstance(file := findings.get(kind), Path)}
    if photo.grade is None or "grade" in skipped:
        grades = possible_grades(max([0, *(_LEAST_GRADE.get(kind, 0) for kind in masks if masks[kind].any())]))
    else:
        grades = possible_grades(photo.grade, photo.grade)
    unsearched = _ASSUMED_EMPTY if photo.is_healthy and "lesions" not in skipped else 0
    labels = {
        "grade": grades,
        "lesion_weights": [1 if kind in findings else unsearched for kind in LESIONS],
        "landmarks": _points(photo, cache, position) * (np.nan if "landmarks" in skipped else 1),
        **{n: [None if n in skipped else answer(photo, n)] for n, task in TASKS.items() if task.kind == "yes_no"},
    }
    return Example(cache[position], {name: np.array(value, np.float32) for name, value in labels.items()}, masks)


def collate(examples: list[Example]) -> tuple[Tensor, Labels]:
    """The photos' bytes, and their labels."""
    pixels = torch.from_numpy(np.stack([example.pixels for example in examples]))
    labels = {name: torch.from_numpy(np.stack([e.labels[name] for e in examples])) for name in examples[0].labels}
    side = pixels.shape[1] // _MASK_STRIDE
    labels["lesions"] = torch.zeros(len(examples), len(LESIONS), side, side)
    for planes, example in zip(labels["lesions"], examples, strict=True):
        for kind, mask in example.masks.items():
            planes[LESIONS.index(kind)] = torch.from_numpy(on_grid(mask, side))
    return pixels, labels


def _points(photo: LabelledPhoto, cache: Cache, position: int) -> NDArray[np.float64]:
    low, high = cache.boxes[position].reshape(2, 2)
    points = (np.array([photo.findings.get(name, (np.nan, np.nan)) for name in LANDMARKS]) - low) / (high - low)
    outline = photo.findings.get("disc_mask")
    if "disc" not in photo.findings and isinstance(outline, Path) and (disc := cache.mask(position, outline)).any():
        points[LANDMARKS.index("disc")] = (np.argwhere(disc).mean(axis=0)[::-1] + 0.5) / cache.size
    return np.asarray(2 * points - 1)
