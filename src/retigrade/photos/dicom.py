"""DICOM photographs."""

from typing import BinaryIO

import numpy as np
import pydicom
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array
from pydicom.uid import JPEGBaseline8Bit, JPEGLossless, JPEGLosslessSV1

from retigrade.errors import UnreadablePhotoError
from retigrade.grades import Eye
from retigrade.photos.jpeg import decode_jpeg, from_jpeg
from retigrade.photos.picture import Picture, check_single, check_size, from_array

_EYES: dict[str, Eye] = {"L": "left", "R": "right"}


def read_patient_and_eye(file: BinaryIO) -> tuple[str | None, Eye | None]:
    header = _read_header(file)
    laterality = header.get("ImageLaterality") or header.get("Laterality")
    return str(header.get("PatientID") or "").strip() or None, _EYES.get(str(laterality))


def _read_header(file: BinaryIO) -> pydicom.Dataset:
    file.seek(0)
    return pydicom.dcmread(file, stop_before_pixels=True)


def read_dicom(file: BinaryIO) -> Picture:
    header = _read_header(file)
    if not header.get("Rows") or not header.get("Columns"):
        raise UnreadablePhotoError("the DICOM file holds no picture")
    width, height = header.Columns, header.Rows
    check_size(width, height)
    check_single(int(header.get("NumberOfFrames") or 1))
    file.seek(0)
    dataset = pydicom.dcmread(file)
    if "PixelData" not in dataset:
        raise UnreadablePhotoError("truncated or corrupt: the DICOM file ends before its pixels do")
    colours, syntax = dataset.PhotometricInterpretation, dataset.file_meta.TransferSyntaxUID
    if syntax in (JPEGLossless, JPEGLosslessSV1) and (colours, dataset.BitsStored) == ("RGB", 8):
        # pydicom has no decoder for it, and it cannot be decoded at reduced size.
        return from_array(decode_jpeg(get_frame(dataset.PixelData, 0, number_of_frames=1), width, height, 1))
    if not _can_decode(syntax):
        raise UnreadablePhotoError(f"DICOM in {syntax.name} is not supported; export it uncompressed")
    if syntax == JPEGBaseline8Bit:
        frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
        # A JFIF marker means YCbCr whatever the DICOM header says, as pydicom also holds.
        if colours.startswith("YBR") or frame[6:10] == b"JFIF":
            return from_jpeg(frame, width, height)
        decode_jpeg(frame, width, height, 8)  # pydicom's decoder would not notice damage
    samples = pixel_array(dataset)
    if colours == "PALETTE COLOR":
        samples = apply_color_lut(samples, dataset)
    elif 8 < dataset.BitsStored < 16:
        samples = (samples >> (dataset.BitsStored - 8)).astype(np.uint8)
    return from_array(samples)


def _can_decode(syntax: str) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False
