"""Open every photo of a data set once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from retigrade.datasets.duplicates import Fingerprints
from retigrade.errors import UnreadablePhotoError
from retigrade.parallel import ordered_map
from retigrade.photos.fingerprint import FINGERPRINT_BYTES, fingerprint
from retigrade.photos.picture import Pixels
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.progress import track


@dataclass(frozen=True)
class Scan:
    fingerprints: Fingerprints
    #: Why a photo cannot be used, by its position.
    failures: dict[int, str]


def scan_photos(paths: Sequence[Path], size: int = 192, keep: Callable[[int, Pixels], None] | None = None) -> Scan:
    """Fingerprint the photos, and hand each one, prepared at `size`, to `keep`."""
    scan = Scan(np.zeros((len(paths), FINGERPRINT_BYTES), np.uint8), {})

    def visit(position: int) -> str | None:
        try:
            prepared = prepare(open_picture(paths[position]), size)
        except UnreadablePhotoError as error:
            return str(error)
        if prepared is None:
            return "no field of view: the picture is blank"
        scan.fingerprints[position] = fingerprint(prepared.pixels)
        if keep:
            keep(position, prepared.pixels)
        return None

    for position, failure in enumerate(track(ordered_map(visit, range(len(paths))), len(paths), "Reading photos")):
        if failure:
            scan.failures[position] = failure
    return scan
