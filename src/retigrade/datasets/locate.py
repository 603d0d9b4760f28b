"""Match the names in a table to photo files."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from retigrade.photos.find import PHOTO_SUFFIXES
from retigrade.progress import first_few

_Parts = tuple[str, ...]


class PhotoIndex:
    """Finds a name written with or without its folders and extension, in any letter case."""

    def __init__(self, photos: Iterable[Path], root: Path) -> None:
        self._root = os.path.abspath(root)
        self._exact: dict[str, Path] = {}
        self._by_ending: dict[_Parts, list[Path]] = defaultdict(list)
        self._by_place: dict[_Parts, list[Path]] = defaultdict(list)
        self._by_number: dict[str, list[Path]] = defaultdict(list)
        depth = len(_parts(self._root + "/x")) - 1
        for photo in photos:
            absolute = os.path.abspath(photo)
            self._exact[absolute] = photo
            parts = _parts(absolute)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(photo)
            self._by_place[parts[depth:]].append(photo)
            if parts[-1].isdigit():
                self._by_number[parts[-1].lstrip("0")].append(photo)

    def find(self, name: str) -> Path | None:
        """Raise ValueError where the name fits several photos."""
        if exact := self._exact.get(os.path.normpath(os.path.join(self._root, name))):
            return exact
        matches = self._matches(_parts(name))
        if len(matches) > 1:
            written = name.replace("\\", "/").rsplit("/", 1)[-1].casefold()
            matches = [photo for photo in matches if photo.name.casefold() == written] or matches
        if len(matches) > 1:
            raise ValueError(
                f"expected {name!r} to name one photo, found {first_few(matches)}. Add its folder or extension."
            )
        return matches[0] if matches else None

    def _matches(self, parts: _Parts) -> list[Path]:
        if parts in self._by_ending:
            return self._by_ending[parts]
        # A path from another computer ends in the photo's place below the table.
        for start in range(1, len(parts)):
            if parts[start:] in self._by_place:
                return self._by_place[parts[start:]]
        # Spreadsheets drop the zeros from 007.
        is_number = len(parts) == 1 and parts[0].isdigit()
        return self._by_number.get(parts[0].lstrip("0"), []) if is_number else []


def _parts(name: str) -> _Parts:
    plain = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    if plain.endswith(PHOTO_SUFFIXES):
        plain = plain.rsplit(".", 1)[0]
    return tuple(part for part in plain.split("/") if part not in ("", ".", "..")) or ("",)
