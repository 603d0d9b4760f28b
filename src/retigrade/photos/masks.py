"""Pictures that mark parts of a photo."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from retigrade.errors import UnreadablePhotoError
from retigrade.photos.field import Box
from retigrade.photos.read import open_picture

_LEAST_COVERAGE = 0.2  # of a prepared pixel, for it to count as marked
_MOST_ASPECT_ERROR = 0.02


def read_mask(path: Path, photo_aspect: float) -> NDArray[np.bool_]:
    """True where it is bright. Raise UnreadablePhotoError if it cannot belong to a photo of that shape."""
    red, green, blue = cv2.split(open_picture(path).reduced(1))
    levels = cv2.max(cv2.max(red, green), blue)
    height, width = levels.shape
    if abs(width / height / photo_aspect - 1) > _MOST_ASPECT_ERROR:
        raise UnreadablePhotoError(f"it is {width}x{height}, which is not the shape of its photo")
    # Masks are saved as 0 and 1, as 0 and 255, and in colour.
    marked = np.asarray(levels > levels.max() // 2)
    if np.count_nonzero(marked[:: max(1, height - 1), :: max(1, width - 1)]) == 4:
        raise UnreadablePhotoError("its corners are marked; a mask must be bright on black")
    return marked


def on_grid(mask: NDArray[np.bool_], side: int) -> NDArray[np.bool_]:
    """True for each cell that the mask touches."""
    return np.asarray(cv2.resize(mask.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA) > 0)


def prepare_mask(mask: NDArray[np.bool_], box: Box, size: int) -> NDArray[np.bool_]:
    """Cut it out as its photo was, from that one's `Prepared.box`."""
    left, top, right, bottom = np.rint(np.clip(box, 0, 1) * np.tile(mask.shape[::-1], 2)).astype(int)
    coverage = cv2.resize(mask[top:bottom, left:right].astype(np.float32), (size, size), interpolation=cv2.INTER_AREA)
    return np.asarray(coverage >= _LEAST_COVERAGE)
