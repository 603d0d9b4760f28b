"""Photos and heat maps for pages."""

import io

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import Image

from retigrade.photos.picture import Pixels

# A healthy eye's faint evidence must stay faint, not be stretched to full colour.
_WEAKEST_PEAK = 20.0
# Blue to cyan: no retina has these colours.
_COLD, _HOT = np.array([0, 110, 255]), np.array([0, 240, 255])


def as_jpeg(pixels: Pixels) -> bytes:
    encoded: bytes = simplejpeg.encode_jpeg(pixels, quality=88)
    return encoded


def heat_overlay(heat_map: NDArray[np.float32]) -> bytes:
    """A see-through PNG with one pixel for each cell; the browser stretches it over the photo."""
    heat = heat_map[..., None] / max(float(heat_map.max()), _WEAKEST_PEAK)
    rgba = np.concatenate([_COLD + (_HOT - _COLD) * heat, 180 * heat], axis=2).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(rgba).save(file, "PNG")
    return file.getvalue()
