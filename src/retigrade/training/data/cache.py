"""Prepared photos and masks on disk, each in a file of its own that is named for what it was made from."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Fingerprints, Indices
from retigrade.datasets.scan import Scan, prepared_photo, scan_photos
from retigrade.errors import DataError, UnreadablePhotoError
from retigrade.files import PARTIAL_SUFFIX, written_whole
from retigrade.photos.fingerprint import fingerprint
from retigrade.photos.masks import prepare_mask, read_mask
from retigrade.photos.picture import Pixels
from retigrade.photos.prepare import PREPARATION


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
    def fill(cls, folder: Path, paths: Sequence[Path], size: int) -> tuple["Cache", Scan]:
        """Prepare the photos that the folder lacks, and delete from it what was made from any others."""
        cache = cls(folder, size, [""] * len(paths), np.zeros((len(paths), 4)), np.zeros(len(paths)))
        scan = scan_photos(paths, lambda position: cache._admit(position, paths[position]))
        wanted = set(cache.names)
        for file in folder.glob("*"):
            if file.name.partition("-")[0] not in wanted or file.suffix == PARTIAL_SUFFIX:
                file.unlink(missing_ok=True)
        return cache, scan

    def __getitem__(self, positions: int | Indices) -> Pixels:
        if isinstance(positions, np.ndarray):
            return np.stack([self[position] for position in positions])
        with np.load(self._file(positions)) as saved:
            return np.asarray(saved["pixels"])

    def mask(self, position: int, path: Path) -> NDArray[np.bool_]:
        """A photo's mask, cut out as the photo was. Raise DataError if it cannot be that photo's."""
        try:
            file = self._file(position, digest_of(path))
            if not file.exists():
                marked = prepare_mask(read_mask(path, self.aspects[position]), tuple(self.boxes[position]), self.size)
                _save(file, np.savez_compressed, mask=marked)
        except UnreadablePhotoError as error:
            raise DataError(f"{path}: cannot be used as a mask: {error}") from None
        with np.load(file) as saved:
            return np.asarray(saved["mask"])

    def _file(self, position: int, mask: str = "photo") -> Path:
        return self.folder / f"{self.names[position]}-{mask}-{PREPARATION}-{self.size}.npz"

    def _admit(self, position: int, path: Path) -> tuple[Fingerprints, float]:
        self.names[position] = digest_of(path)
        if not (file := self._file(position)).exists():
            made = prepared_photo(path, self.size)
            place = [*made.box, made.photo_aspect]
            _save(file, np.savez, pixels=made.pixels, fingerprint=fingerprint(made.pixels), place=place)
        with np.load(file) as saved:
            *self.boxes[position], self.aspects[position] = saved["place"]
            return saved["fingerprint"], self.aspects[position]


def digest_of(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:24]
    except OSError as error:
        raise UnreadablePhotoError(f"cannot be read: {error.strerror}") from None


def _save(file: Path, save: Callable[..., None], **arrays: object) -> None:
    with written_whole(file) as partial, partial.open("wb") as opened:
        save(opened, **arrays)
