"""The same eye gives the same network input and the same answer, however it was saved."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageDraw
from pydicom import uid
from pydicom.pixels import convert_color_space
from samples import as_dicom, encoded

from retigrade.errors import UnreadablePhotoError
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture

T = Image.Transpose
STORED_AS = {
    2: T.FLIP_LEFT_RIGHT,
    3: T.ROTATE_180,
    4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE,
    6: T.ROTATE_90,
    7: T.TRANSVERSE,
    8: T.ROTATE_270,
}


def outside(pixels):
    return pixels.max(axis=2, keepdims=True) < 24


def surround(pixels, level):
    return np.where(outside(pixels), np.uint8(level), pixels)


def margins(pixels, level):
    return np.pad(pixels, ((500, 703), (901, 800), (0, 0)), constant_values=level)


def captioned(pixels, boxed):
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image)
    if boxed:
        draw.rectangle((0, 0, 150, 60), fill="white")
    draw.text((4, 4), "ID 20417\nOS 45°", fill="black" if boxed else "yellow", font_size=26)
    return encoded(image)


def turned(pixels, kind, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return (
        encoded(Image.fromarray(pixels).transpose(STORED_AS[orientation]), kind, exif=exif, quality=97)
        if kind == "JPEG"
        else encoded(Image.fromarray(pixels).transpose(STORED_AS[orientation]), kind, exif=exif)
    )


def deep(pixels, extension, white=65535):
    return cv2.imencode(extension, (pixels[..., ::-1] * (white / 255)).round().astype(np.uint16))[1].tobytes()


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, photometric="rgb", **options)
    return file.getvalue()


def jpeg(pixels, **options):
    return encoded(pixels, "JPEG", quality=97, **options)


def exif_jpeg(pixels):
    exif = Image.Exif()
    exif[ExifTags.Base.Make] = "Camera"
    contents = jpeg(pixels, exif=exif)
    return contents[:2] + contents[contents.index(b"\xff\xe1") :]


def bare(dicom):
    return dicom[144 + int.from_bytes(dicom[140:144], "little") :]


FORMS = {
    "jpeg": jpeg,
    "progressive jpeg": lambda p: jpeg(p, progressive=True),
    "jpeg with a trailer": lambda p: jpeg(p) + b"camera notes",
    "jpeg with padding in its header": lambda p: jpeg(p).replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "jpeg padded with zeros": lambda p: jpeg(p)[:-2] + bytes(40) + b"\xff\xd9",
    "jpeg with a preview": lambda p: encoded(
        p, "MPO", quality=97, save_all=True, append_images=[Image.new("RGB", (64, 64))]
    ),
    "cmyk jpeg": lambda p: jpeg(Image.fromarray(p).convert("CMYK")),
    "cmyk tiff": lambda p: encoded(Image.fromarray(p).convert("CMYK"), "TIFF"),
    "bmp": lambda p: encoded(p, "BMP"),
    "webp": lambda p: encoded(p, "WEBP", lossless=True, method=0),
    "lzw tiff": lambda p: encoded(p, "TIFF", compression="tiff_lzw"),
    "tiff with a preview": lambda p: encoded(p, "TIFF", save_all=True, append_images=[Image.new("RGB", (64, 64))]),
    "16-bit png": lambda p: deep(p, ".png"),
    "16-bit tiff": lambda p: deep(p, ".tiff"),
    "12 bits in a 16-bit tiff": lambda p: deep(p, ".tiff", 4095),
    "10 bits in a 16-bit png": lambda p: deep(p, ".png", 1023),
    "14 bits in a 16-bit png": lambda p: deep(p, ".png", 16383),
    "16-bit tiff, turned": lambda p: tiff(np.rot90(p).astype(np.uint16) * 257, extratags=[(274, "H", 1, 6)]),
    "planar tiff": lambda p: tiff(p.transpose(2, 0, 1), planarconfig="separate"),
    "opaque alpha": lambda p: encoded(Image.fromarray(p).convert("RGBA")),
    "transparent surround": lambda p: encoded(
        np.dstack([np.where(outside(p), np.uint8([0, 200, 0]), p), ~outside(p) * np.uint8(255)])
    ),
    "white surround": lambda p: encoded(surround(p, 255)),
    "grey surround": lambda p: encoded(surround(p, 128)),
    "wide margins": lambda p: jpeg(margins(p, 0)),
    "white margins": lambda p: jpeg(margins(p, 255)),
    "white surround and margins": lambda p: jpeg(margins(surround(p, 255), 255)),
    "white surround in black margins": lambda p: jpeg(margins(surround(p, 255), 0)),
    "caption": lambda p: captioned(p, boxed=False),
    "boxed caption": lambda p: captioned(p, boxed=True),
    **{f"jpeg, orientation {n}": lambda p, n=n: turned(p, "JPEG", n) for n in STORED_AS},
    **{f"{kind}, turned": lambda p, kind=kind: turned(p, kind, 6) for kind in ("PNG", "TIFF")},
    "dicom": as_dicom,
    "dicom, secondary capture": lambda p: as_dicom(
        p, SOPClassUID=uid.SecondaryCaptureImageStorage, syntax=uid.ImplicitVRLittleEndian
    ),
    "dicom, no preamble": lambda p: as_dicom(p)[132:],
    "dicom, bare data set": lambda p: bare(as_dicom(p, syntax=uid.ImplicitVRLittleEndian)),
    "dicom, progressive jpeg": lambda p: as_dicom(
        p, "YBR_FULL_422", jpeg(p, progressive=True), uid.JPEGBaseline8Bit
    ).replace(b"1.2.840.10008.1.2.4.50", b"1.2.840.10008.1.2.4.55"),
    "dicom, exif jpeg marked rgb": lambda p: as_dicom(p, "RGB", exif_jpeg(p), uid.JPEGBaseline8Bit),
    "dicom, ybr": lambda p: as_dicom(convert_color_space(p, "RGB", "YBR_FULL"), "YBR_FULL"),
    "dicom, 10 bits": lambda p: as_dicom(p.astype(np.uint16) * 4, bits=10),
    "dicom, 16 bits": lambda p: as_dicom(p.astype(np.uint16) * 257, bits=16),
    "dicom, jpeg": lambda p: as_dicom(p, "YBR_FULL_422", jpeg(p), uid.JPEGBaseline8Bit),
    "dicom, ybr jpeg marked rgb": lambda p: as_dicom(p, "RGB", jpeg(p), uid.JPEGBaseline8Bit),
    "dicom, rgb jpeg": lambda p: as_dicom(p, "RGB", jpeg(p, keep_rgb=True), uid.JPEGBaseline8Bit),
    "dicom, jpeg 2000": lambda p: as_dicom(p, "RGB", encoded(p, "JPEG2000", no_jp2=True), uid.JPEG2000Lossless),
    "dicom, ybr jpeg 2000": lambda p: as_dicom(
        p, "YBR_RCT", encoded(p, "JPEG2000", no_jp2=True, mct=1), uid.JPEG2000Lossless
    ),
    "pillow image": Image.fromarray,
    "array of floats": lambda p: p / 255,
}


@pytest.mark.parametrize("form", FORMS)
def test_same_input_and_answer(form, retina, grader):
    source = FORMS[form](retina)
    expected, found = (prepare(open_picture(photo), 320).pixels.astype(int) for photo in (retina, source))
    assert np.abs(found - expected).mean() < 2.5
    clean, result = grader.grade(retina), grader.grade(source)
    assert (result.status, result.grade, result.action) == ("graded", clean.grade, clean.action)
    assert result.probabilities == pytest.approx(
        clean.probabilities, abs=0.1
    )  # JPEG noise can pass for a microaneurysm
    assert result.p_refer == pytest.approx(clean.p_refer, abs=0.02)


@pytest.mark.parametrize(("kind", "narrower"), [("MPO", 0), ("TIFF", 0), ("TIFF", 16)])
def test_two_photos_in_one_file_are_refused(retina, kind, narrower):
    both = encoded(retina, kind, save_all=True, append_images=[Image.fromarray(retina[:, narrower:])])
    for source in (both, Image.open(io.BytesIO(both))):
        with pytest.raises(UnreadablePhotoError, match="holds 2 pictures"):
            open_picture(source)


OUT_OF_SCOPE = {
    "side by side": lambda p: np.hstack([margins(p, 0)[400:-600, 850:-750]] * 2),
    "touching": lambda p: np.hstack([p[:, 20:-20], p[:, 20:-20]]),
    "one above the other": lambda p: np.vstack([p, p]),
    "beside a smaller one": lambda p: np.hstack([p, np.pad(p[::2, ::2], ((185, 185), (30, 30), (0, 0)))]),
    "dicom of both eyes": lambda p: as_dicom(p, ImageLaterality="B"),
    "wide-field dicom": lambda p: as_dicom(p, SOPClassUID=uid.WideFieldOphthalmicPhotography3DCoordinatesImageStorage),
}


@pytest.mark.parametrize("form", OUT_OF_SCOPE)
def test_only_one_ordinary_fundus_is_graded(form, retina, grader):
    result = grader.grade(OUT_OF_SCOPE[form](retina))
    assert (result.status, result.action) == ("ungradable", "retake")
    assert ("wide-field" if "wide" in form else "more than one eye") in result.reason


def test_a_form_that_would_be_misread_is_refused(retina):
    with pytest.raises(UnreadablePhotoError, match="separate colour planes"):
        open_picture(tiff(retina.transpose(2, 0, 1).astype(np.uint16) * 257, planarconfig="separate"))
