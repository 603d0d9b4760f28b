"""List the files in a folder that may be photos."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from retigrade.errors import RetigradeError
from retigrade.files import OUTPUT_MARKER, PARTIAL_SUFFIX, is_there

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"})
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom")

_NOT_PHOTO_SUFFIXES = (
    TABLE_SUFFIXES
    | {".json", ".jsonl", ".md", ".html", ".xml", ".xmp", ".log", PARTIAL_SUFFIX}
    | {".pdf", ".doc", ".docx", ".odt", ".rtf"}
    | {".onnx", ".safetensors"}
)
_LITTER = re.compile(
    r"\._.*|~\$.*|\.~lock\..*|\.ds_store|(eh)?thumbs\.db|desktop\.ini|dicomdir|\.directory|\.git\w*|__macosx|@eadir"
    r"|\.trash(es|-\d+)?|\.spotlight-v100|\.fseventsd|\.thumbnails|\.ipynb_checkpoints|\$recycle\.bin"
    r"|\.retigrade-.*|system volume information|lost\+found",
    re.IGNORECASE,
)
_DEEPEST = 100


@dataclass
class Listing:
    """What a search found."""

    #: Anything unknown is here too, as is a folder that cannot be listed, so that each gets a row.
    photos: list[Path] = field(default_factory=list)
    #: Tables, notes and system litter.
    passed_over: list[Path] = field(default_factory=list)


def may_be_photo(name: str) -> bool:
    """Take a file's name, or its place in a folder with forward slashes."""
    is_litter = any(_LITTER.fullmatch(part) for part in name.split("/"))
    return not is_litter and os.path.splitext(name)[1].lower() not in _NOT_PHOTO_SUFFIXES


def find_photos(paths: Iterable[Path]) -> Listing:
    """The files among `paths` and those in its folders, each once however it is spelled.

    Raises RetigradeError if a path does not exist, or as `list_folder` does.
    """
    photos: dict[tuple[str, str], Path] = {}
    passed_over = []
    for path in paths:
        if not is_there(path):
            raise RetigradeError(f"{path}: no such file or folder")
        listing = list_folder(path) if path.is_dir() else Listing([path])
        passed_over += listing.passed_over
        for photo in listing.photos:
            photos.setdefault((os.path.realpath(photo.parent), photo.name), photo)
    return Listing(list(photos.values()), passed_over)


def list_folder(folder: Path) -> Listing:
    """Search in name order, following links to each folder once.

    Raises RetigradeError if folders lie more than 100 deep.
    """
    listing = Listing()
    seen: set[str] = set()
    for parent, folders, names in os.walk(
        folder, followlinks=True, onerror=lambda error: listing.photos.append(Path(error.filename))
    ):
        here, real = Path(parent), os.path.realpath(parent)
        if real in seen or OUTPUT_MARKER in names:
            listing.passed_over.append(here)
            folders.clear()
            continue
        if len(here.parts) - len(folder.parts) > _DEEPEST:
            raise RetigradeError(f"{folder} holds folders more than {_DEEPEST} deep; give the ones that hold photos")
        seen.add(real)
        names = [name for name in names if not name.startswith(".retigrade-")]
        listing.passed_over += [here / name for name in folders if _LITTER.fullmatch(name)]
        folders[:] = sorted(name for name in folders if not _LITTER.fullmatch(name))
        for name in sorted(names):
            (listing.photos if may_be_photo(name) else listing.passed_over).append(here / name)
    return listing
