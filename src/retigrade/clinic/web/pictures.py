"""A stored photo -> a file that a browser shows with every pixel, the same way up as it was graded."""

import io
from contextlib import suppress

import cv2
import pydicom
from pydicom.encaps import get_frame
from pydicom.errors import InvalidDicomError

from retigrade.photos.read import open_picture


def for_browser(contents: bytes) -> tuple[bytes, str]:
    """The file and its media type. Nothing is lost. Raises UnreadablePhotoError."""
    picture = open_picture(contents)
    if jpeg := contents if contents.startswith(b"\xff\xd8") else _plain_jpeg_inside(contents):
        return jpeg, "image/jpeg"
    _, png = cv2.imencode(".png", cv2.cvtColor(picture.reduced(1), cv2.COLOR_RGB2BGR))
    return png.tobytes(), "image/png"


def _plain_jpeg_inside(contents: bytes) -> bytes | None:
    """What most cameras' DICOM holds. Making a PNG of it would take a second."""
    with suppress(InvalidDicomError):
        dataset = pydicom.dcmread(io.BytesIO(contents))
        is_jpeg = dataset.file_meta.get("TransferSyntaxUID") == pydicom.uid.JPEGBaseline8Bit
        if is_jpeg and dataset.PhotometricInterpretation.startswith("YBR"):
            frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
            return None if b"Exif\0\0" in frame else frame  # a browser would turn it by that, and DICOM does not
    return None
