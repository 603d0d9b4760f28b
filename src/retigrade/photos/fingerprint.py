"""A signature of a photo's vessel pattern that survives resizing and recompression."""

import cv2
import numpy as np
from numpy.typing import NDArray

from retigrade.photos.picture import Pixels

FINGERPRINT_BYTES = 128
#: Of 1,024. In APTOS, IDRiD and DeepDRiD, copies differ in under 100 and other photos in over 185.
MOST_DIFFERING_BITS = 150


def fingerprint(prepared: Pixels) -> NDArray[np.uint8]:
    """One bit for each cell of a 32x32 grid: is it lighter than its surroundings?

    The usual perceptual hashes see only an orange disc. This one keeps vessel-sized detail, in the
    middle of the field, away from the outline that all photos from one camera share.
    """
    green = cv2.resize(prepared[..., 1].astype(np.float32), (96, 96), interpolation=cv2.INTER_AREA)
    detail = cv2.GaussianBlur(green, (0, 0), 1.5) - cv2.GaussianBlur(green, (0, 0), 3)
    cells = cv2.resize(detail[16:80, 16:80], (32, 32), interpolation=cv2.INTER_AREA)
    return np.packbits(cells > np.median(cells))


def are_copies(first: str | None, second: str | None) -> bool:
    """Whether two fingerprints, in hexadecimal, are of one photo."""
    return bool(first and second and (int(first, 16) ^ int(second, 16)).bit_count() <= MOST_DIFFERING_BITS)
