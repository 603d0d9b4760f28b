"""Prepared photos and masks on disk, each in a file of its own that is named for what it was made from."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Fingerprints, Indices
from retigrade.datasets.scan import Scan, prepared_photo, scan_photos
from retigrade.errors import UnreadablePhotoError
from retigrade.evaluation.outputs import labelled_mask
from retigrade.files import PARTIAL_SUFFIX, written_whole
from retigrade.photos.fingerprint import fingerprint
from retigrade.photos.picture import Pixels
from retigrade.photos.prepare import PREPARATION

_OUR_NAME = re.compile(r".*\.np[yz](\.\w+\.partial)?")


@dataclass(frozen=True)
class Cache:
    """Indexed by position, like an array of the photos; they stay on disk, so may be more than memory holds."""

    folder: Path
    size: int
    #: A digest of each photo's file.
    names: list[str]
    #: Where each prepared photo lies in its original, and that one's width over its height.
    boxes: NDArray[np.float64]
    aspects: NDArray[np.float64]

    @classmethod
    def fill(cls, folder: Path, paths: Sequence[Path], size: int) -> tuple[Cache, Scan]:
        """Prepare the photos that the folder lacks, and delete from it what was made from any others."""
        cache = cls(folder, size, [""] * len(paths), np.zeros((len(paths), 4)), np.zeros(len(paths)))
        scan = scan_photos(paths, lambda position: cache._admit(position, paths[position]))
        wanted = set(cache.names)
        for file in folder.glob("*"):
            is_stale = file.name.partition("-")[0] not in wanted or file.suffix == PARTIAL_SUFFIX
            if is_stale and _OUR_NAME.fullmatch(file.name):
                file.unlink(missing_ok=True)
        return cache, scan

    def __getitem__(self, positions: int | Indices) -> Pixels:
        if isinstance(positions, np.ndarray):
            return np.stack([self[position] for position in positions])
        with np.load(self._file(positions)) as saved:
            return np.asarray(saved["pixels"])

    def mask(self, position: int, path: Path) -> NDArray[np.bool_]:
        """A photo's mask, cut out as the photo was. Raise DataError if it cannot be that photo's."""
        if not (file := self._file(position, digest_of(path))).exists():
            marked = labelled_mask(path, self.aspects[position], tuple(self.boxes[position]), self.size)
            _save(file, np.savez_compressed, mask=marked)
        with np.load(file) as saved:
            return np.asarray(saved["mask"])

    def _file(self, position: int, mask: str = "photo") -> Path:
        return self.folder / f"{self.names[position]}-{mask}-{PREPARATION}-{self.size}.npz"

    def _admit(self, position: int, path: Path) -> tuple[Fingerprints, float]:
        try:
            self.names[position] = digest_of(path)
        except OSError as error:
            raise UnreadablePhotoError(f"cannot be read: {error.strerror}") from None
        if not (file := self._file(position)).exists():
            made = prepared_photo(path, self.size)
            place = [*made.box, made.photo_aspect]
            _save(file, np.savez, pixels=made.pixels, fingerprint=fingerprint(made.pixels), place=place)
        with np.load(file) as saved:
            *self.boxes[position], self.aspects[position] = saved["place"]
            return saved["fingerprint"], self.aspects[position]


def digest_of(path: Path) -> str:
    """Names a file by its contents."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:24]


def _save(file: Path, save: Callable[..., None], **arrays: object) -> None:
    with written_whole(file) as partial, partial.open("wb") as opened:
        save(opened, **arrays)
