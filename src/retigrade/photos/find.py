"""List the files in a folder that may be photos."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from retigrade.files import PARTIAL_SUFFIX

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods"})
PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom")
#: Folders that hold this file were written by Retigrade; their pictures are not input.
OUTPUT_MARKER = ".retigrade-output"

_NOT_PHOTO_SUFFIXES = (
    TABLE_SUFFIXES
    | {".json", ".jsonl", ".md", ".html", ".xml", ".xmp", ".log", PARTIAL_SUFFIX}
    | {".onnx", ".safetensors"}
)
_LITTER = re.compile(
    r"\._.*|~\$.*|\.~lock\..*|\.ds_store|(eh)?thumbs\.db|desktop\.ini|dicomdir|\.directory|\.git\w*|__macosx|@eadir"
    r"|\.trash(es|-\d+)?|\.spotlight-v100|\.fseventsd|\.thumbnails|\.ipynb_checkpoints|\$recycle\.bin"
    r"|system volume information|lost\+found",
    re.IGNORECASE,
)


@dataclass
class Listing:
    #: Anything unknown is here too, as is a folder that cannot be listed, so that each gets a row.
    photos: list[Path] = field(default_factory=list)
    #: Tables, notes and system litter.
    passed_over: list[Path] = field(default_factory=list)


def may_be_photo(name: str) -> bool:
    """Take a file's name, or its place in a folder with forward slashes."""
    is_litter = any(_LITTER.fullmatch(part) for part in name.split("/"))
    return not is_litter and os.path.splitext(name)[1].lower() not in _NOT_PHOTO_SUFFIXES


def list_folder(folder: Path) -> Listing:
    """Search to any depth, in name order, following links to each folder once."""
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
        seen.add(real)
        listing.passed_over += [here / name for name in folders if _LITTER.fullmatch(name)]
        folders[:] = sorted(name for name in folders if not _LITTER.fullmatch(name))
        for name in sorted(names):
            (listing.photos if may_be_photo(name) else listing.passed_over).append(here / name)
    return listing
