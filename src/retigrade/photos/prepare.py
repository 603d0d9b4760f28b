"""Turn a picture into the square that networks see."""

from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from retigrade.photos.field import Box, Field, find_field
from retigrade.photos.picture import Picture, Pixels

#: Model folders name the preparation that they were trained with.
PREPARATION: Final = "field-square-1"
# The rim blends into the surround, so it would tell a white one from a black one.
_RIM = 0.008


@dataclass(frozen=True)
class Prepared:
    """A photo as a network sees it, and where that lies in the original."""

    #: The field of view, stretched to a square and black outside.
    pixels: Pixels
    #: Where `pixels` lie in the upright photo, as shares of its width and height.
    box: Box
    #: The field's width and height in the original's pixels.
    field_size: tuple[float, float]
    #: See Field.coverage.
    coverage: float
    #: The picture holds a second field, which was left out.
    has_others: bool

    @property
    def aspect(self) -> float:
        """Width over height, which undoes the stretch to a square."""
        return round(self.field_size[0] / self.field_size[1], 3)

    @property
    def photo_aspect(self) -> float:
        """The whole photo's width over its height."""
        left, top, right, bottom = self.box
        return self.aspect * (bottom - top) / (right - left)


def prepare(picture: Picture, size: int) -> Prepared | None:
    """Return None where the picture has no field of view."""
    factor = reduction_for(picture.short_side, size)
    pixels = picture.reduced(factor)
    field = find_field(pixels)
    if field and (finer := reduction_for(field.short_side * factor, size)) < factor:
        # Wide margins left too few pixels on the field.
        factor, pixels = finer, picture.reduced(finer)
        field = find_field(pixels)
    if field is None:
        return None
    low, high = np.array(field.box[:2]), np.array(field.box[2:])
    rim = (high - low) * _RIM
    left, top, right, bottom = (np.array([low + rim, high - rim]) / pixels.shape[1::-1]).ravel().tolist()
    width, height = ((high - low) * factor).tolist()
    return Prepared(
        _cut_out(pixels, field, rim, size),
        (left, top, right, bottom),
        (width, height),
        field.coverage,
        field.has_others,
    )


def reduction_for(side: float, size: int) -> int:
    """The largest power of two that leaves at least `size` pixels."""
    return 1 << max(0, int(side // size).bit_length() - 1)


def _cut_out(pixels: Pixels, field: Field, rim: NDArray[np.float64], size: int) -> Pixels:
    low, high = np.array(field.box[:2]) + rim, np.array(field.box[2:]) - rim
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
