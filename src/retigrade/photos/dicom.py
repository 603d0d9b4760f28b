"""DICOM photographs."""

import io
import re
import struct
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pydicom
import simplejpeg
from PIL import Image
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

from retigrade.errors import UnreadablePhotoError
from retigrade.grades import Eye
from retigrade.photos.header import Header, as_date
from retigrade.photos.jpeg import decode_jpeg, from_jpeg
from retigrade.photos.picture import Picture, check_single, check_size, from_array

_EYES: dict[str, Eye] = {"L": "left", "R": "right"}
_WIDEFIELD_CLASSES = (
    uid.WideFieldOphthalmicPhotographyStereographicProjectionImageStorage,
    uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage,
)
_PHOTO_CLASS_WORDS = ("Photograph", "SecondaryCapture", "VL")
# Baseline and extended JPEG, and the retired progressive kinds, which some converters still write.
_LOSSY_JPEG = tuple(f"1.2.840.10008.1.2.4.{number}" for number in (50, 51, 53, 55))
_JPEG_LS_SIZE = re.compile(rb"\xff\xf7\x00..(....)", re.DOTALL)  # in its frame header, which Pillow does not know


def read_dicom_header(file: BinaryIO) -> Header:
    """Who and when, even where the pixels after the header are damaged."""
    header = _read_header(file)

    def text(*keywords: str) -> str | None:
        return next(filter(None, (str(header.get(keyword) or "").strip("^= ") for keyword in keywords)), None)

    kind = uid.UID(text("SOPClassUID") or "")
    return Header(
        patient=text("PatientID"),
        issuer=text("IssuerOfPatientID"),
        patient_name=text("PatientName"),
        birth_date=text("PatientBirthDate"),
        eye=_EYES.get(_laterality(header)),
        date=as_date(text("StudyDate", "AcquisitionDateTime", "AcquisitionDate", "ContentDate")),
        study_uid=text("StudyInstanceUID"),
        series_uid=text("SeriesInstanceUID"),
        instance_uid=text("SOPInstanceUID"),
        sop_class_uid=text("SOPClassUID"),
        is_document=bool(kind.keyword) and not any(word in kind.keyword for word in _PHOTO_CLASS_WORDS),
    )


def _laterality(header: pydicom.Dataset) -> str:
    return str(header.get("ImageLaterality") or header.get("Laterality"))


def _read_header(file: BinaryIO) -> pydicom.Dataset:
    file.seek(0)
    return pydicom.dcmread(file, stop_before_pixels=True, force=True)


def read_dicom(file: BinaryIO) -> Picture:
    """Raises UnreadablePhotoError unless the file holds one frame that can be decoded."""
    header = _read_header(file)
    if not header.get("Rows") or not header.get("Columns"):
        raise UnreadablePhotoError("the DICOM file holds no picture")
    check_size(header.Columns, header.Rows)
    check_single(int(header.get("NumberOfFrames") or 1))
    file.seek(0)
    picture = _picture(pydicom.dcmread(file, force=True))
    if header.get("SOPClassUID") in _WIDEFIELD_CLASSES:
        return replace(picture, out_of_scope="widefield")
    return replace(picture, out_of_scope="several") if _laterality(header) == "B" else picture


def _picture(dataset: pydicom.FileDataset) -> Picture:
    if "PixelData" not in dataset:
        raise UnreadablePhotoError("truncated or corrupt: the DICOM file ends before its pixels do")
    if "TransferSyntaxUID" not in dataset.file_meta:  # a bare data set, which can only be uncompressed
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
    colours, syntax = dataset.PhotometricInterpretation, dataset.file_meta.TransferSyntaxUID
    is_lossless = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1)
    if (is_lossless or syntax in _LOSSY_JPEG) and dataset.BitsStored == 8:
        frame = _frame(dataset)
        width, height = _own_size(frame, syntax)
        check_size(width, height)
        if is_lossless:  # pydicom has no decoder for it, and it cannot be decoded at reduced size
            if colours.startswith("YBR") or simplejpeg.decode_jpeg_header(frame, strict=False)[2] == "YCbCr":
                raise UnreadablePhotoError(
                    "DICOM in lossless JPEG with YBR colours is not supported; export it uncompressed"
                )
            return from_array(decode_jpeg(frame, width, height, 1))
        # A JFIF or Exif marker means YCbCr whatever the DICOM header says.
        if colours.startswith("YBR") or frame[6:10] in (b"JFIF", b"Exif") or syntax != uid.JPEGBaseline8Bit:
            return from_jpeg(frame, width, height)
        decode_jpeg(frame, width, height, 8)  # pydicom's decoder would not notice damage
    if not _can_decode(syntax):
        raise UnreadablePhotoError(f"DICOM in {syntax.name} is not supported; export it uncompressed")
    if syntax in (*uid.JPEG2000TransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        width, height = _own_size(_frame(dataset), syntax)
        if (width, height) != (dataset.Columns, dataset.Rows):
            raise UnreadablePhotoError(
                f"truncated or corrupt: its pixels claim {width}x{height}, its header {dataset.Columns}x{dataset.Rows}"
            )
    samples = pixel_array(dataset)
    if colours == "PALETTE COLOR":
        samples = apply_color_lut(samples, dataset)
    elif 8 < dataset.BitsStored < 16:
        samples = (samples >> (dataset.BitsStored - 8)).astype(np.uint8)
    return from_array(samples)


def _frame(dataset: pydicom.Dataset) -> bytes:
    return get_frame(dataset.PixelData, 0, number_of_frames=1)


def _own_size(frame: bytes, syntax: str) -> tuple[int, int]:
    """Decoders go by this width and height, whatever the header says: one damaged byte can claim gigabytes."""
    if syntax in uid.JPEGLSTransferSyntaxes and (size := _JPEG_LS_SIZE.search(frame)):
        height, width = struct.unpack(">HH", size[1])
        return width, height
    return Image.open(io.BytesIO(frame), formats=("JPEG", "JPEG2000")).size


def _can_decode(syntax: str) -> bool:
    try:
        return get_decoder(syntax).is_available
    except NotImplementedError:
        return False
