"""Labelled photos, prepared once, cached on disk and split."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Fingerprints, Indices
from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.datasets.splits import assign_splits, related_groups
from retigrade.errors import DataError
from retigrade.models.record import Record
from retigrade.models.tasks import TASKS
from retigrade.parallel import ordered_map
from retigrade.progress import counted, first_few, log
from retigrade.training.data.cache import Cache, digest_of
from retigrade.training.data.labels import Example, answer, example_of
from retigrade.training.recipes.recipe import Recipe

FEWEST_TRAINING_PHOTOS = 4
# For a yes/no task to get a head: training photos with each answer.
_FEWEST_OF_EACH_ANSWER = 20


@dataclass(frozen=True)
class TrainingData:
    """Labelled photos, ready for the loop, position by position."""

    photos: list[LabelledPhoto]
    pixels: Cache
    #: -1 where unknown.
    grades: NDArray[np.int64]
    fingerprints: Fingerprints
    #: None for a photo that was left out.
    splits: list[Split | None]
    unreadable: int
    #: What a model has seen once it has learned from these.
    record: Record

    def part(self, split: Split) -> Indices:
        """The positions in that split."""
        return np.flatnonzero([side == split for side in self.splits])

    @cached_property
    def sources(self) -> NDArray[np.str_]:
        """Each photo's; blank where none is stated."""
        return np.array([photo.source for photo in self.photos])

    def example(self, position: int, recipe: Recipe) -> Example:
        """One photo with its labels, less those that the recipe skips for its source."""
        photo = self.photos[position]
        return example_of(photo, self.pixels, position, recipe.source(photo.source).skip)

    def labelled_tasks(self, recipe: Recipe) -> set[str]:
        """Those that the training photos can teach."""
        tasks = {"grade"}
        for name, task in TASKS.items():
            photos = [self.photos[at] for at in self.part("train") if name not in recipe.source(self.sources[at]).skip]
            if task.kind == "yes_no":
                answers = Counter(answer(photo, name) for photo in photos)
                tasks |= {name} if min(answers[True], answers[False]) >= _FEWEST_OF_EACH_ANSWER else set()
            elif task.is_map and any(photo.findings.get(channel) for photo in photos for channel in task.channels):
                tasks.add(name)
        return tasks

    def at_size(self, size: int) -> TrainingData:
        """The same photos and splits, prepared at that size."""
        if size == self.pixels.size:
            return self
        return replace(self, pixels=Cache.fill(self.pixels.folder, [photo.path for photo in self.photos], size)[0])

    def digest(self) -> str:
        """The same wherever the same photos, labels and splits lie."""
        labels = [
            (photo.grade, photo.eye, photo.source, split, sorted(_by_content(photo).items()))
            for photo, split in zip(self.photos, self.splits, strict=True)
        ]
        return hashlib.sha256(repr((self.pixels.names, labels)).encode()).hexdigest()


def _by_content(photo: LabelledPhoto) -> dict[str, object]:
    return {name: digest_of(value) if isinstance(value, Path) else value for name, value in photo.findings.items()}


def check_enough(photos: list[LabelledPhoto], splits: list[Split | None]) -> None:
    """Raise DataError if too few photos with a grade are left to train or to validate on."""
    graded = [split for photo, split in zip(photos, splits, strict=True) if photo.grade is not None]
    if graded.count("train") < FEWEST_TRAINING_PHOTOS or "val" not in graded:
        raise DataError(
            f"too few photos: expected at least {FEWEST_TRAINING_PHOTOS} to train on and 1 to validate on, found "
            f"{graded.count('train')} and {graded.count('val')}. A patient's photos, and copies, stay on one side."
        )


def load_training_data(
    photos: list[LabelledPhoto], recipe: Recipe, cache: Path, earlier: Record, to_fold: bool = False
) -> TrainingData:
    """A photo with no split of its own keeps the one that it has in `earlier`, the starting model's record.

    With `to_fold`, no more are held out, since each fold will do that.
    """
    pixels, scan = Cache.fill(cache, [photo.path for photo in photos], recipe.network.size)
    if scan.failures:
        causes = (f"{photos[position].path} ({cause})" for position, cause in scan.failures.items())
        log.warning("Left out %s: %s", counted(len(scan.failures), "unreadable photo"), first_few(causes))
    groups = related_groups(photos, scan.fingerprints)
    photos = earlier.fill_splits(photos, scan.fingerprints)
    validation, test = (0, 0) if to_fold else (recipe.data.validation_share, recipe.data.test_share)
    splits = assign_splits(photos, groups, validation, test, recipe.optimizer.seed)
    if leaks := [photo.path for photo, split in zip(photos, splits, strict=True) if split is None]:
        log.warning(
            "Left out %s with a patient, group or copy in a held-out split: %s",
            counted(len(leaks), "photo"),
            first_few(leaks),
        )
    for position in scan.failures:
        splits[position] = None
    if not to_fold:
        check_enough(photos, splits)
    masks = [(at, mask) for at, photo in enumerate(photos) for mask in photo.masks if splits[at]]
    for _ in ordered_map(lambda mask: pixels.mask(*mask), masks):  # a bad one stops the run now, not hours into it
        pass
    grades = np.array([-1 if photo.grade is None else photo.grade for photo in photos], np.int64)
    return TrainingData(
        photos,
        pixels,
        grades,
        scan.fingerprints,
        splits,
        len(scan.failures),
        earlier.extended(photos, splits, scan.fingerprints),
    )
