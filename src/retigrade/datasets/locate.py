"""Match the names in a table to photo files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path

from retigrade.photos.find import PHOTO_SUFFIXES, may_be_photo
from retigrade.progress import first_few

_Parts = tuple[str, ...]
_ABSOLUTE = re.compile(r"[/\\]|[a-z]:[/\\]|[a-z]+://", re.IGNORECASE)


class PhotoIndex:
    """Finds a name written with or without its leading folders and extension, in any letter case.

    A name that leads from `root`, the table's folder, to a file or a folder never stands for a file elsewhere.
    `names` are all of the table's: they show which photos are spoken for, and where the data lay when it was written.
    """

    def __init__(self, photos: Iterable[Path], root: Path, names: Collection[str] = ()) -> None:
        self._root = os.path.abspath(root)
        self._real, self._listed = cache(os.path.realpath), cache(_photo_names)
        self._exact: dict[tuple[str, str], Path] = {}
        self._by_place: dict[tuple[str, str], list[Path]] = defaultdict(list)
        self._by_ending: dict[_Parts, list[Path]] = defaultdict(list)
        self._by_number: dict[str, list[Path]] = defaultdict(list)
        self._below_root: dict[_Parts, list[Path]] = defaultdict(list)
        top = _parts(self._root + "/x")[:-1]
        for photo in photos:
            absolute = os.path.abspath(photo)
            (folder, name), parts = self._place(absolute), _parts(absolute)
            self._exact[folder, name] = photo
            self._by_place[folder, parts[-1]].append(photo)
            self._below_root[parts[len(_shared_start([top, parts[:-1]])) :]].append(photo)
            for start in range(len(parts)):
                self._by_ending[parts[start:]].append(photo)
            if parts[-1].isdigit():
                self._by_number[parts[-1].lstrip("0")].append(photo)
        self._spoken_for = {named: _parts(name) for name in names if (named := self._exact.get(self._place(name)))}
        self._old_root = self._find_old_root([_parts(name) for name in names if self._is_foreign(name)])

    def find(self, name: str) -> Path | None:
        """Return None where no photo fits the name. Raise ValueError where several do."""
        if exact := self._exact.get(self._place(name)):
            return exact
        parts, written = _parts(name), re.split(r"[/\\]", name)[-1].casefold()
        has_suffix = written.endswith(PHOTO_SUFFIXES)
        matches = [
            photo
            for photo in self._matches(name, parts)
            if photo not in self._spoken_for
            or (self._spoken_for[photo] == parts and (not has_suffix or photo.name.casefold() == written))
        ]
        matches = [photo for photo in matches if photo.name.casefold() == written] or matches
        if len(matches) > 1:
            raise ValueError(
                f"expected {name!r} to name one photo, found {first_few(matches)}. Add its folder or extension."
            )
        return matches[0] if matches else None

    def is_elsewhere(self, name: str) -> bool:
        """Whether the name leads to a file that is none of these photos."""
        folder, stem = self._place(name)[0], _parts(name)[-1]
        return stem in self._listed(folder) and (folder, stem) not in self._by_place

    def _matches(self, name: str, parts: _Parts) -> list[Path]:
        folder = self._place(name)[0]
        if self._is_foreign(name):
            return self._moved(parts, self._old_root)
        if ".." in re.split(r"[/\\]", name) or (len(parts) > 1 and self._listed(folder)):
            return self._by_place.get((folder, parts[-1]), [])
        if self.is_elsewhere(name):
            return []
        # Spreadsheets drop the zeros from 007.
        is_number = len(parts) == 1 and parts[0].isdigit()
        return self._by_ending.get(parts) or (self._by_number.get(parts[0].lstrip("0"), []) if is_number else [])

    def _place(self, name: str) -> tuple[str, str]:
        """The real folder and the file's name, however the path is spelled."""
        folder, file = os.path.split(os.path.join(self._root, name.replace("\\", "/") if "/" not in name else name))
        return self._real(folder), file

    def _is_foreign(self, name: str) -> bool:
        """Whether it is a full path from another computer, or from before the photos were moved."""
        return bool(_ABSOLUTE.match(name)) and not self._listed(self._place(name)[0])

    def _find_old_root(self, paths: list[_Parts]) -> _Parts:
        """The fewest leading folders, shared by all, that must go for any of the paths to lead to a photo."""
        shared = _shared_start([path[:-1] for path in paths])
        roots = (shared[:length] for length in range(len(shared) + 1))
        return next((root for root in roots if any(self._moved(path, root) for path in paths)), ())

    def _moved(self, path: _Parts, old_root: _Parts) -> list[Path]:
        return self._below_root.get(path[len(old_root) :], []) if path[: len(old_root)] == old_root else []


def _shared_start(paths: list[_Parts]) -> _Parts:
    return tuple(level[0] for level in takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False)))


def _photo_names(folder: str) -> set[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {_parts(entry.name)[-1] for entry in entries if not entry.is_dir() and may_be_photo(entry.name)}
    return set()


def _parts(name: str) -> _Parts:
    plain = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    if plain.endswith(PHOTO_SUFFIXES):
        plain = plain.rsplit(".", 1)[0]
    return tuple(part for part in plain.split("/") if part not in ("", ".", "..")) or ("",)
