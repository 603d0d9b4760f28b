"""Open a photo by its content, whatever its name says."""

import io
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from retigrade.errors import UnreadablePhotoError
from retigrade.photos.header import Header, as_date
from retigrade.photos.jpeg import decode_jpeg, from_jpeg
from retigrade.photos.picture import MAX_MEGAPIXELS, Picture, Pixels, check_single, check_size, from_array

PhotoSource = str | os.PathLike[str] | bytes | Image.Image | NDArray[Any]

# Room for the largest picture, uncompressed, in 16-bit RGBA.
_MAX_FILE_BYTES = MAX_MEGAPIXELS * 1_000_000 * 9
_PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_MP_ENTRIES = 0xB002
_LARGEST_PREVIEW = 0.5  # of the picture's pixels
# EXIF orientation -> (mirror first, quarter turns anticlockwise)
_TO_UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}


def open_picture(source: PhotoSource) -> Picture:
    """Raise UnreadablePhotoError, here or from the picture's `reduced`, where decoding fails."""
    if not isinstance(source, str | os.PathLike | bytes | Image.Image | np.ndarray):
        raise TypeError(f"expected a path, bytes, a Pillow image or an array, found {type(source).__name__}")
    with _as_unreadable():
        if isinstance(source, np.ndarray):
            picture = from_array(source)
        elif isinstance(source, Image.Image):
            check_size(*source.size)
            check_single(_count_pictures(source))
            picture = _upright(_from_pillow(source), source)
        else:
            with _open_file(source) as file:
                picture = _from_file(file)
    return replace(picture, reduced=_as_unreadable()(picture.reduced))


def read_header(source: PhotoSource) -> Header:
    """What a file says of itself. It is blank for pixels in memory, and for a file that cannot be read."""
    if isinstance(source, str | os.PathLike | bytes):
        with suppress(UnreadablePhotoError), _as_unreadable(), _open_file(source) as file:
            if _is_dicom(file):
                from retigrade.photos.dicom import read_dicom_header

                return read_dicom_header(file)
            exif = Image.open(file, formats=("JPEG", "TIFF")).getexif()
            return Header(date=as_date(exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)))
    return Header()


@contextmanager
def _as_unreadable() -> Iterator[None]:
    try:
        yield
    except UnreadablePhotoError:
        raise
    except Image.DecompressionBombError:
        raise UnreadablePhotoError(f"too large: over the limit of {MAX_MEGAPIXELS} megapixels") from None
    except UnidentifiedImageError:
        raise UnreadablePhotoError(
            "not a JPEG, PNG, TIFF, BMP, WebP or DICOM photo, or its header is corrupt"
        ) from None
    except Exception as error:  # decoders raise all kinds on damaged input
        if isinstance(error, OSError) and error.strerror:
            raise UnreadablePhotoError(f"cannot be opened: {error.strerror}") from error
        raise UnreadablePhotoError(f"truncated or corrupt: {' '.join(str(error).split())}") from error


def _open_file(source: str | os.PathLike[str] | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    status = os.stat(source)
    if stat.S_ISDIR(status.st_mode):
        raise UnreadablePhotoError("a folder that cannot be searched for photos")
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise UnreadablePhotoError("not a regular file")
    return open(source, "rb")


def _is_dicom(file: BinaryIO) -> bool:
    file.seek(0)
    start = file.read(132)
    # With no preamble, a file opens with a tag of group 2 or 8, in little endian.
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def _from_file(file: BinaryIO) -> Picture:
    length = file.seek(0, os.SEEK_END)
    if not length:
        raise UnreadablePhotoError("the file is empty")
    if length > _MAX_FILE_BYTES:
        raise UnreadablePhotoError(f"too large: the file is over {_MAX_FILE_BYTES // 1_000_000} MB")
    if _is_dicom(file):
        from retigrade.photos.dicom import read_dicom  # pydicom is slow to import

        return read_dicom(file)
    image = Image.open(file, formats=_PILLOW_FORMATS)
    check_size(*image.size)

    def contents() -> bytes:
        file.seek(0)
        return file.read()

    check_single(_count_pictures(image))
    if image.format in ("JPEG", "MPO"):
        if image.mode != "CMYK":
            return _upright(from_jpeg(contents(), *image.size), image)
        decode_jpeg(contents(), *image.size, factor=8)  # Pillow would not notice damage
    elif image.format == "PNG":
        Image.open(io.BytesIO(contents())).verify()  # decoding alone skips the pixels' checksums
    if not _has_deep_colour(image):
        return _upright(_from_pillow(image), image)
    if image.getexif().get(ExifTags.Base.PlanarConfiguration) == 2:  # Pillow and OpenCV both scramble these
        raise UnreadablePhotoError("a 16-bit TIFF with separate colour planes; save it with interleaved ones")
    # Pillow keeps only the high byte of 16-bit colour, which is black for 12-bit data.
    samples = cv2.imdecode(np.frombuffer(contents(), np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise UnreadablePhotoError("truncated or corrupt: the 16-bit pixels cannot be decoded")
    picture = from_array(samples[..., [2, 1, 0, 3][: samples.shape[2]]])
    return picture if image.format == "TIFF" else _upright(picture, image)  # OpenCV turns TIFFs itself


def _count_pictures(image: Image.Image) -> int:
    """Further pages that are much smaller are previews."""
    if image.format not in ("TIFF", "MPO"):
        return getattr(image, "n_frames", 1)
    current, pixels = image.tell(), image.width * image.height
    if image.format == "MPO":  # its index says which frames are previews, and some cameras leave those out
        kinds = [entry["Attribute"]["MPType"] for entry in getattr(image, "mpinfo")[_MP_ENTRIES]]  # noqa: B009
        pages = [page for page, kind in enumerate(kinds) if "Thumbnail" not in kind]
    else:
        pages = list(range(getattr(image, "n_frames", 1)))
    count = 0
    for page in pages:
        with suppress(OSError, ValueError, SyntaxError):  # a damaged further page holds no picture
            image.seek(page)
            count += image.width * image.height > _LARGEST_PREVIEW * pixels
    image.seek(current)
    return count


def _has_deep_colour(image: ImageFile.ImageFile) -> bool:
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return bool(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)) > 8)
    return image.format == "PNG" and ";16" in str(image.tile[0].args)


def _from_pillow(image: Image.Image) -> Picture:
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        from PIL import ImageCms

        ink = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if ink.profile.xcolor_space == "CMYK":
            image = ImageCms.profileToProfile(image, ink, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    if image.mode not in ("RGB", "RGBA", "L", "I", "F") and not image.mode.startswith("I;16"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return from_array(np.asarray(image))


def _upright(picture: Picture, image: Image.Image) -> Picture:
    """Call this after decoding: Pillow turns a TIFF as it loads it, and then drops the tag."""
    mirror, turns = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1), (False, 0))

    def reduced(factor: int) -> Pixels:
        pixels = picture.reduced(factor)
        return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if mirror else pixels, turns))

    return Picture(picture.short_side, reduced)
