"""JPEG, decoded at reduced size and strictly."""

import io
import re

import numpy as np
import simplejpeg
from PIL import Image

from retigrade.photos.picture import Picture, Pixels, shrink

_LARGEST_REDUCTION = 8


def from_jpeg(data: bytes, width: int, height: int) -> Picture:
    """Nothing is decoded until a size is asked for."""
    return Picture(min(width, height), lambda factor: decode_jpeg(data, width, height, factor))


def decode_jpeg(data: bytes, width: int, height: int, factor: int) -> Pixels:
    """Pillow and OpenCV paint over damage in the middle of a JPEG; this raises ValueError."""
    built_in = min(factor, _LARGEST_REDUCTION)
    try:
        pixels = simplejpeg.decode_jpeg(data, min_width=-(-width // built_in), min_height=-(-height // built_in))
    except ValueError as complaint:
        if not _is_harmless(str(complaint), data):
            raise
        image = Image.open(io.BytesIO(data), formats=("JPEG",))
        image.draft("RGB", (width // built_in, height // built_in))
        pixels = np.asarray(image.convert("RGB"))
    return shrink(pixels, factor // built_in)


def _is_harmless(complaint: str, data: bytes) -> bool:
    """Some cameras and phones write odd headers, or pad the end with zeros; the pixels are whole."""
    if padding := re.search(r"(\d+) extraneous bytes before marker 0xd9", complaint):
        return bytes(int(padding[1])) + b"\xff\xd9" in data
    try:
        simplejpeg.decode_jpeg_header(data)
    except ValueError:
        return True
    return "Invalid SOS parameters" in complaint
