"""JPEG, decoded at reduced size and strictly."""

import re

import simplejpeg

from retigrade.photos.picture import Picture, Pixels, shrink

_LARGEST_REDUCTION = 8
# libjpeg's complaints about headers that cameras and phones really write; the pixels are whole.
_HARMLESS = re.compile(r"Invalid SOS parameters|unknown JFIF revision|before marker 0x(c.|d[abd]|e.|fe)")


def from_jpeg(data: bytes, width: int, height: int) -> Picture:
    return Picture(min(width, height), lambda factor: decode_jpeg(data, width, height, factor))


def decode_jpeg(data: bytes, width: int, height: int, factor: int) -> Pixels:
    """Pillow and OpenCV paint over damage in the middle of a JPEG; this raises ValueError."""
    built_in = min(factor, _LARGEST_REDUCTION)

    def decode(strict: bool) -> Pixels:
        pixels: Pixels = simplejpeg.decode_jpeg(
            data, min_width=-(-width // built_in), min_height=-(-height // built_in), strict=strict
        )
        return pixels

    try:
        pixels = decode(strict=True)
    except ValueError as complaint:
        if not _HARMLESS.search(str(complaint)) or data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):
            raise
        pixels = decode(strict=False)
    return shrink(pixels, factor // built_in)
