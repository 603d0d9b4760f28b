import os
import struct
import zlib

import jpeg_ls
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file
from samples import as_dicom, drawn_eye, encoded

from retigrade.errors import UnreadablePhotoError
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture, read_header

EYE = drawn_eye(0, 2)
JPEG_2000 = encoded(EYE, "JPEG2000", no_jp2=True)
JPEG_LS = bytes(jpeg_ls.encode_array(EYE, interleave_mode=2))
FILES = {kind: encoded(EYE, kind) for kind in ("JPEG", "PNG", "TIFF", "BMP", "WEBP")} | {
    "DICOM": as_dicom(EYE),
    "DICOM JPEG": as_dicom(EYE, "YBR_FULL_422", encoded(EYE, "JPEG"), uid.JPEGBaseline8Bit),
    "DICOM JPEG 2000": as_dicom(EYE, "RGB", JPEG_2000, uid.JPEG2000Lossless),
}


def read(source):
    return prepare(open_picture(source), 64)


def png_header(width, height):
    chunk = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + chunk + struct.pack(">I", zlib.crc32(chunk)) + b"\0\0\0\0IDAT"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_truncated_files_are_refused(kind, share):
    with pytest.raises(UnreadablePhotoError, match="corrupt"):
        read(FILES[kind][: int(len(FILES[kind]) * share)])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "DICOM JPEG"])
def test_a_hole_in_the_middle_is_refused(kind):
    whole = FILES[kind]
    with pytest.raises(UnreadablePhotoError, match="corrupt"):
        read(whole[:-2500] + bytes(1024) + whole[-1476:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"a note, not a photo", "not a JPEG"),
        (png_header(13000, 12000), "too large: 13000x12000"),
        (png_header(60000, 60000), "too large"),
        (as_dicom(EYE, Rows=13000, Columns=12000), "too large"),
        (as_dicom(np.stack([EYE, EYE])), "holds 2 pictures"),
        (encoded(EYE, "TIFF", save_all=True, append_images=[Image.fromarray(EYE)]), "holds 2 pictures"),
        (np.zeros((3, 200, 200)), "height, width, channels"),
        (np.full((200, 200, 3), np.nan), "pixel values"),
        ("no/such/file.jpg", "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(source, cause):
    with pytest.raises(UnreadablePhotoError, match=cause):
        read(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes here")
def test_a_pipe_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "eye.jpg")
    with pytest.raises(UnreadablePhotoError, match="not a regular file"):
        read(tmp_path / "eye.jpg")


@pytest.mark.parametrize(
    "name",
    [
        "SC_rgb_jpeg_gdcm",
        "SC_rgb_dcmtk_+eb+cr",
        "SC_rgb_dcmtk_+eb+cy+s2",
        "SC_rgb_gdcm_KY",
        "SC_ybr_full_422_uncompressed",
    ],
)
def test_dicom_from_other_writers(name):
    """pydicom ships one picture in many encodings; the first here is lossless JPEG."""
    found, expected = (
        open_picture(get_testdata_file(f"{n}.dcm", download=False)).reduced(1) for n in (name, "SC_rgb_rle")
    )
    assert np.abs(found.astype(int) - expected).mean() < 3


def claiming(frame, marker, offset, size):
    start = frame.index(marker) + offset
    return frame[:start] + size + frame[start + len(size) :]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("frame", "syntax", "cause"),
    [
        (claiming(JPEG_2000, b"\xff\x51", 6, struct.pack(">II", 9000, 70)), uid.JPEG2000Lossless, "claim 9000x70"),
        (claiming(JPEG_LS, b"\xff\xf7", 5, struct.pack(">HH", 70, 9000)), uid.JPEGLSLossless, "claim 9000x70"),
        (
            claiming(encoded(EYE, "JPEG", progressive=True), b"\xff\xc2", 5, struct.pack(">HH", 12000, 13000)),
            uid.JPEGExtended12Bit,
            "too large: 13000x12000",
        ),
    ],
    ids=["JPEG 2000", "JPEG-LS", "JPEG"],
)
def test_a_dicom_frame_is_not_decoded_at_a_size_that_damage_gave_it(frame, syntax, cause):
    with pytest.raises(UnreadablePhotoError, match=cause):
        read(as_dicom(EYE, "RGB", frame, syntax))


def test_jpeg_ls_dicom_is_read_whole():
    assert np.array_equal(open_picture(as_dicom(EYE, "RGB", JPEG_LS, uid.JPEGLSLossless)).reduced(1), EYE)


def test_a_dicom_jpeg_is_prepared_alike_where_rows_and_columns_are_wrong():
    wrong = as_dicom(EYE, "YBR_FULL_422", encoded(EYE, "JPEG"), uid.JPEGBaseline8Bit, Rows=3000, Columns=4000)
    assert np.array_equal(read(wrong).pixels, read(FILES["DICOM JPEG"]).pixels)
    assert read(wrong).field_size == read(FILES["DICOM JPEG"]).field_size


def test_an_unsupported_dicom_compression_is_not_called_corrupt():
    with pytest.raises(UnreadablePhotoError, match=r"^DICOM in MPEG2 .* is not supported"):
        read(as_dicom(EYE, compressed=b"video!", syntax="1.2.840.10008.1.2.4.100"))


def test_dicom_identity_survives_damaged_pixels():
    header = read_header(as_dicom(EYE, PatientID="007", ImageLaterality="L")[:-500])
    assert (header.patient, header.eye) == ("007", "left")


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(sorted(FILES)), st.integers(0, 900), st.binary(min_size=1, max_size=6))
def test_damage_gives_a_picture_or_our_own_error(kind, position, junk):
    try:
        prepared = read(FILES[kind][:position] + junk + FILES[kind][position + len(junk) :])
    except UnreadablePhotoError:
        return
    assert prepared is None or prepared.pixels.shape == (64, 64, 3)
