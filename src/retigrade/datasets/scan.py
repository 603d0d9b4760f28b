"""Open every photo of a data set once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Fingerprints
from retigrade.errors import UnreadablePhotoError
from retigrade.parallel import ordered_map
from retigrade.photos.fingerprint import FINGERPRINT_BYTES, fingerprint
from retigrade.photos.prepare import Prepared, prepare
from retigrade.photos.read import PhotoSource, open_picture
from retigrade.progress import track

_SIZE = 192


@dataclass(frozen=True)
class Scan:
    """What one pass over the photos found, in their order."""

    fingerprints: Fingerprints
    #: Each photo's width over its height.
    aspects: NDArray[np.float64]
    #: Why a photo cannot be used, by its position.
    failures: dict[int, str]


def prepared_photo(photo: PhotoSource, size: int) -> Prepared:
    """Raise UnreadablePhotoError where there is nothing to learn from."""
    if prepared := prepare(open_picture(photo), size):
        return prepared
    raise UnreadablePhotoError("no field of view: the picture is blank")


def scan_photos(paths: Sequence[Path], read: Callable[[int], tuple[Fingerprints, float]] | None = None) -> Scan:
    """`read` gives one position's fingerprint and aspect, where the caller has more to do with the photo."""
    scan = Scan(np.zeros((len(paths), FINGERPRINT_BYTES), np.uint8), np.zeros(len(paths)), {})

    def measure(position: int) -> tuple[Fingerprints, float]:
        prepared = prepared_photo(paths[position], _SIZE)
        return fingerprint(prepared.pixels), prepared.photo_aspect

    def visit(position: int) -> str | None:
        try:
            scan.fingerprints[position], scan.aspects[position] = (read or measure)(position)
        except UnreadablePhotoError as error:
            return str(error)
        return None

    for position, failure in enumerate(track(ordered_map(visit, range(len(paths))), len(paths), "Reading photos")):
        if failure:
            scan.failures[position] = failure
    return scan
