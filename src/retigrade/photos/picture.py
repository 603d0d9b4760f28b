"""A decoded or decodable picture, and the limits on one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from retigrade.errors import UnreadablePhotoError

MAX_MEGAPIXELS = 150

Pixels = NDArray[np.uint8]


@dataclass(frozen=True)
class Picture:
    """A photo that can be had at a reduced size."""

    short_side: int
    #: Upright 8-bit RGB, shrunk by the given power of two.
    reduced: Callable[[int], Pixels]
    #: What its header says that it is, if that is not one eye's ordinary photo.
    out_of_scope: Literal["several", "widefield"] | None = None


def check_size(width: int, height: int) -> None:
    """Raise UnreadablePhotoError if it has no pixels, or more than the limit."""
    if width * height > MAX_MEGAPIXELS * 1_000_000:
        raise UnreadablePhotoError(f"too large: {width}x{height} is over the limit of {MAX_MEGAPIXELS} megapixels")
    if not width or not height:
        raise UnreadablePhotoError("the picture has no pixels")


def check_single(count: int) -> None:
    """Raise UnreadablePhotoError if a file holds several pictures."""
    if count > 1:
        raise UnreadablePhotoError(f"holds {count} pictures; save each one as a file of its own")


def shrink(pixels: Pixels, factor: int) -> Pixels:
    """Average square blocks, as JPEG's reduced decoding does, so that formats agree."""
    if factor == 1:
        return pixels
    height, width = pixels.shape[0] // factor, pixels.shape[1] // factor
    whole_blocks = pixels[: height * factor, : width * factor]
    return np.asarray(cv2.resize(whole_blocks, (width, height), interpolation=cv2.INTER_AREA))


def decoded_once(picture: Picture, finest: int) -> Picture:
    """Make every coarser reduction from the `finest` one."""
    decoded = cache(picture.reduced)
    return Picture(picture.short_side, lambda by: shrink(decoded(finest), by // finest) if by > finest else decoded(by))


def from_array(samples: NDArray[Any]) -> Picture:
    """Take grey, RGB or RGBA samples: integers of up to 16 bits, or floats in 0-1 or 0-255."""
    if samples.ndim == 2:
        samples = samples[..., None]
    if samples.ndim != 3 or samples.shape[2] > 4 or samples.dtype.kind not in "uif":
        raise UnreadablePhotoError(
            f"expected numbers shaped (height, width, channels), found {samples.dtype} {samples.shape}"
        )
    height, width, channels = samples.shape
    check_size(width, height)
    colours = 3 if channels >= 3 else 1
    pixels = _to_eight_bits(samples[..., :colours])
    if colours == 1:
        pixels = np.repeat(pixels, 3, axis=2)
    if channels > colours:
        # What hides under a transparent surround is arbitrary.
        alpha = samples[..., -1:]
        pixels = np.where(alpha > alpha.max() / 2, pixels, np.uint8(0))
    rgb = np.ascontiguousarray(pixels)
    return Picture(min(width, height), lambda factor: shrink(rgb, factor))


def _to_eight_bits(samples: NDArray[Any]) -> Pixels:
    if samples.dtype == np.uint8:
        return samples
    brightest = samples.max()
    if not (samples.min() >= 0 and brightest <= 65535):
        raise UnreadablePhotoError("pixel values must lie between 0 and 65535")
    # Cameras keep 10, 12 or 14 bits in a 16-bit sample without saying so; read as 16 they would be black.
    white = next(level for level in (1, 255, 1023, 4095, 16383, 65535) if brightest <= level)
    scaled = cv2.convertScaleAbs(
        samples if samples.dtype == np.uint16 else samples.astype(np.float32), alpha=255 / white
    )
    return np.asarray(scaled, np.uint8).reshape(samples.shape)
