"""Photos and heat maps for pages."""

import io

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from retigrade.grading.probabilities import STRONG_EVIDENCE, Floats
from retigrade.photos.picture import Pixels

# Blue to cyan: no retina has these colours.
_COLD, _HOT = np.array([0, 110, 255]), np.array([0, 240, 255])


def as_jpeg(pixels: Pixels) -> bytes:
    """A JPEG file's bytes."""
    encoded: bytes = simplejpeg.encode_jpeg(pixels, quality=88)
    return encoded


def heat_overlay(heat_map: NDArray[np.float32]) -> bytes:
    """A see-through PNG with one pixel for each cell; the browser stretches it over the photo."""
    file = io.BytesIO()
    # A healthy eye's faint evidence must stay faint, not be stretched to full colour.
    Image.fromarray(tinted(heat_map / max(float(heat_map.max()), STRONG_EVIDENCE))).save(file, "PNG")
    return file.getvalue()


def tinted(heat: Floats) -> Pixels:
    """Values in 0-1 -> RGBA."""
    return np.dstack([_COLD + (_HOT - _COLD) * heat[..., None], 180 * heat]).astype(np.uint8)
