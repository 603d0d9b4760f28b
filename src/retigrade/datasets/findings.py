"""What a table says about a photo besides its grade."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping

from retigrade.datasets.records import Finding
from retigrade.datasets.values import is_blank, key, parse_yes_or_no
from retigrade.grades import LANDMARKS, LESIONS
from retigrade.photos.find import PHOTO_SUFFIXES

_MASKS = {name: key(name) for name in LESIONS} | {"disc_mask": "disc"}
_OTHER_SPELLINGS = {"oedema": "edema", "haemorrhages": "hemorrhages"}
#: A table with one of these needs no grade column.
FINDING_COLUMNS = frozenset(
    {"oedema", "otherdisease", *_MASKS.values(), *_OTHER_SPELLINGS.values(), *(f"{name}x" for name in LANDMARKS)}
)


class FindingsReader:
    """Reads the rows of one table. `find_mask` turns a cell into a file, or None if there is no such file."""

    def __init__(self, rows: Iterable[Mapping[str, str]], find_mask: Callable[[str], Finding | None]) -> None:
        self._find_mask = find_mask
        # Other tables count or tick lesions under the same names.
        self._masks = {
            name: column
            for cells in rows
            for name, column in _MASKS.items()
            if _cell(cells, column).lower().endswith(PHOTO_SUFFIXES) or key(_cell(cells, column)) == "none"
        }

    def __call__(self, cells: Mapping[str, str]) -> dict[str, Finding]:
        """Raise ValueError where a cell cannot be understood."""
        disease = cells.get("otherdisease", "")
        if disease.startswith("#") and not is_blank(disease):
            raise ValueError(f"expected other_disease to be none or a disease, found the spreadsheet error {disease!r}")
        found: dict[str, Finding | None] = {
            "oedema": parse_yes_or_no(_cell(cells, "oedema"), "oedema"),
            "other_disease": None if is_blank(disease) else not _says_none(disease),
            **{name: _point(cells, name) for name in LANDMARKS},
        }
        for name, column in self._masks.items():
            if not is_blank(text := _cell(cells, column)):
                found[name] = False if _says_none(text) else self._find_mask(text)
        return {name: value for name, value in found.items() if value is not None}


def _cell(cells: Mapping[str, str], column: str) -> str:
    return cells.get(column) or cells.get(_OTHER_SPELLINGS.get(column, ""), "")


def _says_none(text: str) -> bool:
    try:
        return parse_yes_or_no(text, "") is False
    except ValueError:
        return key(text) in ("normal", "nil")


def _point(cells: Mapping[str, str], name: str) -> tuple[float, float] | None:
    written = [cells.get(f"{name}{axis}", "") for axis in "xy"]
    if all(map(is_blank, written)):
        return None
    try:
        x, y = (float(unicodedata.normalize("NFKC", text).replace(",", ".")) for text in written)
    except ValueError:
        x = y = -1
    if not (0 <= x <= 1 and 0 <= y <= 1):
        raise ValueError(
            f"expected {name}_x and {name}_y as shares of the photo's width and height, from 0 to 1, found {written}"
        )
    return x, y
