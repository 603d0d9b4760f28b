"""Find the formulas in an xlsx file that were never worked out. Calamine reads them as blank cells."""

import posixpath
import re
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from xml.etree.ElementTree import fromstring, iterparse
from zipfile import ZipFile

from retigrade.errors import DataError

_MAX_UNPACKED_MEGABYTES = 1000
_FORMULA_TAG = re.compile(rb"[<:]f[ >/]")


def unsaved_formulas(path: Path) -> dict[str, list[tuple[int, int]]]:
    """The row and column of each, from 0, by the sheet's name. Programs that write workbooks leave such cells."""
    with ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * 1_000_000:
            raise DataError(f"{path}: a workbook may unpack to at most {_MAX_UNPACKED_MEGABYTES:,} MB")
        members = {name.lower(): name for name in archive.namelist()}

        def member(target: str) -> str:
            return members.get(posixpath.join("/xl", target).lstrip("/").lower(), "")

        if not (member("workbook.xml") and member("_rels/workbook.xml.rels")):
            return {}
        links = fromstring(archive.read(member("_rels/workbook.xml.rels")))
        parts = {link.get("Id"): member(link.get("Target", "")) for link in links}
        return {
            sheet.get("name", ""): list(_unsaved(archive, parts[link]))
            for sheet in fromstring(archive.read(member("workbook.xml"))).iterfind(".//{*}sheet")
            for attribute, link in sheet.items()
            if attribute.endswith("}id") and parts.get(link) and _FORMULA_TAG.search(archive.read(parts[link]))
        }


def _unsaved(archive: ZipFile, part: str) -> Iterator[tuple[int, int]]:
    with archive.open(part) as file:
        for _, row in iterparse(file):
            if not row.tag.endswith("}row"):
                continue
            for cell in row:
                # A formula that came to "" is saved as text.
                is_unsaved = cell.find("{*}f") is not None and not cell.findtext("{*}v") and cell.get("t") != "str"
                if is_unsaved and (place := re.fullmatch(r"([A-Z]+)([1-9]\d*)", cell.get("r", ""))):
                    yield int(place[2]) - 1, reduce(lambda n, letter: n * 26 + ord(letter) - 64, place[1], 0) - 1
            row.clear()
