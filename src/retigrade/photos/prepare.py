"""Turn a picture into the square that networks see."""

from dataclasses import dataclass

import cv2
import numpy as np

from retigrade.photos.field import Field, find_field
from retigrade.photos.picture import Picture, Pixels

#: Model folders name the preparation that they were trained with.
PREPARATION = "field-square-1"
# The rim blends into the surround, so it would tell a white one from a black one.
_RIM = 0.008


@dataclass(frozen=True)
class Prepared:
    #: The field of view, stretched to a square and black outside.
    pixels: Pixels
    #: The field's width and height in the original's pixels.
    field_size: tuple[float, float]


def prepare(picture: Picture, size: int) -> Prepared | None:
    """Return None where the picture has no field of view."""
    factor = _reduction(picture.short_side, size)
    pixels = picture.reduced(factor)
    field = find_field(pixels)
    if field and (finer := _reduction(field.short_side * factor, size)) < factor:
        # Wide margins left too few pixels on the field.
        factor, pixels = finer, picture.reduced(finer)
        field = find_field(pixels)
    if field is None:
        return None
    left, top, right, bottom = field.box
    return Prepared(_cut_out(pixels, field, size), ((right - left) * factor, (bottom - top) * factor))


def _reduction(side: float, size: int) -> int:
    """The largest power of two that leaves at least `size` pixels."""
    return 1 << max(0, int(side // size).bit_length() - 1)


def _cut_out(pixels: Pixels, field: Field, size: int) -> Pixels:
    low, high = np.array(field.box[:2]), np.array(field.box[2:])
    rim = (high - low) * _RIM
    low, high = low + rim, high - rim
    # Sampled at twice the size, then averaged: a sub-pixel crop with no aliasing.
    step = (high - low) / (2 * size)
    origin = low + step / 2 - 0.5
    to_source = np.array([[step[0], 0, origin[0]], [0, step[1], origin[1]]])
    doubled = cv2.warpAffine(
        pixels,
        to_source,
        (2 * size, 2 * size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    square = cv2.resize(doubled, (size, size), interpolation=cv2.INTER_AREA)
    if field.ellipse:
        corner, far_corner = np.array(field.ellipse[:2]) + rim, np.array(field.ellipse[2:]) - rim
        centres = low + (np.arange(size)[:, None] + 0.5) * 2 * step
        across, down = (((2 * centres - corner - far_corner) / (far_corner - corner)) ** 2).T
        square = cv2.copyTo(square, (across[None, :] <= 1 - down[:, None]).view(np.uint8))
    return np.asarray(square, np.uint8)
