"""Labelled photos, prepared once, cached on disk and split."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Fingerprints, Indices
from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.datasets.scan import Scan, scan_photos
from retigrade.datasets.splits import assign_splits, related_groups
from retigrade.errors import DataError
from retigrade.files import PARTIAL_SUFFIX, written_whole
from retigrade.models.record import Record
from retigrade.photos.picture import Pixels
from retigrade.photos.prepare import PREPARATION
from retigrade.progress import counted, first_few, log
from retigrade.training.recipes.recipe import Recipe

FEWEST_TRAINING_PHOTOS = 4


@dataclass(frozen=True)
class TrainingData:
    photos: list[LabelledPhoto]
    #: Mapped from disk, so a data set may be larger than memory.
    pixels: Pixels
    grades: NDArray[np.int64]
    fingerprints: Fingerprints
    #: None for a photo that was left out.
    splits: list[Split | None]
    unreadable: int
    #: What a model has seen once it has learned from these.
    record: Record

    def part(self, split: Split) -> Indices:
        return np.flatnonzero([side == split for side in self.splits])

    def at_size(self, size: int, cache: Path) -> "TrainingData":
        if size == self.pixels.shape[1]:
            return self
        return replace(self, pixels=_cached([photo.path for photo in self.photos], size, cache)[0])

    def digest(self) -> str:
        """The same wherever the same photos, grades and splits lie."""
        return hashlib.sha256(
            self.fingerprints.tobytes() + self.grades.tobytes() + str(self.splits).encode()
        ).hexdigest()


def load_training_data(photos: list[LabelledPhoto], recipe: Recipe, cache: Path, earlier: Record) -> TrainingData:
    """A photo with no split of its own keeps the one that it has in `earlier`, the starting model's record."""
    pixels, scan = _cached([photo.path for photo in photos], recipe.size, cache)
    if scan.failures:
        causes = (f"{photos[position].path} ({cause})" for position, cause in scan.failures.items())
        log.warning("Left out %s: %s", counted(len(scan.failures), "unreadable photo"), first_few(causes))
    groups = related_groups(photos, scan.fingerprints)
    photos = earlier.fill_splits(photos, scan.fingerprints)
    splits = assign_splits(photos, groups, recipe.validation_share, recipe.test_share, recipe.seed)
    if leaks := [photo.path for photo, split in zip(photos, splits, strict=True) if split is None]:
        log.warning(
            "Left out %s with a patient, group or copy in a held-out split: %s",
            counted(len(leaks), "photo"),
            first_few(leaks),
        )
    for position in scan.failures:
        splits[position] = None
    if splits.count("train") < FEWEST_TRAINING_PHOTOS or "val" not in splits:
        raise DataError(
            f"too few photos: expected at least {FEWEST_TRAINING_PHOTOS} to train on and 1 to validate on, found "
            f"{splits.count('train')} and {splits.count('val')}. A patient's photos, and copies, stay on one side."
        )
    grades = np.array([photo.grade for photo in photos], np.int64)
    return TrainingData(
        photos,
        pixels,
        grades,
        scan.fingerprints,
        splits,
        len(scan.failures),
        earlier.extended(photos, splits, scan.fingerprints),
    )


def _cached(paths: list[Path], size: int, cache: Path) -> tuple[Pixels, Scan]:
    files = [(str(path.absolute()), *_change_marks(path)) for path in paths]
    name = hashlib.sha256(json.dumps([PREPARATION, files]).encode()).hexdigest()[:16]
    pixel_file, scan_file = cache / f"{name}-{size}.pixels", cache / f"{name}-{size}.npz"
    if not (scan_file.exists() and pixel_file.exists()):
        for other in cache.glob("*"):
            if not other.name.startswith(name) or other.suffix == PARTIAL_SUFFIX:
                other.unlink()
        with written_whole(pixel_file) as partial:

            def keep(position: int, pixels: Pixels) -> None:
                # Plain writes: through a memory map, a full disk would crash the process.
                with partial.open("r+b") as file:
                    file.seek(position * pixels.nbytes)
                    file.write(pixels.tobytes())

            with partial.open("wb") as file:
                file.truncate(len(paths) * size * size * 3)
            scan = scan_photos(paths, size, keep)
        with written_whole(scan_file) as partial, partial.open("wb") as file:
            np.savez(file, fingerprints=scan.fingerprints, failures=json.dumps(list(scan.failures.items())))
    with np.load(scan_file) as saved:
        scan = Scan(saved["fingerprints"], dict(json.loads(str(saved["failures"]))))
    return np.memmap(pixel_file, np.uint8, "r", shape=(len(paths), size, size, 3)), scan


def _change_marks(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_mode
