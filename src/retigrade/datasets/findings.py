"""What a table says about a photo besides its grade."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping

from retigrade.datasets.records import Finding
from retigrade.datasets.values import is_blank, key, parse_text, parse_yes_or_no
from retigrade.grades import LANDMARKS, LESIONS
from retigrade.photos.find import PHOTO_SUFFIXES

_MASKS = {name: key(name) for name in LESIONS} | {"disc_mask": "disc"}
_OTHER_SPELLINGS = {"oedema": "edema", "haemorrhages": "hemorrhages"}
#: A table with one of these needs no grade column.
FINDING_COLUMNS = frozenset(
    {"oedema", "otherdisease", *_MASKS.values(), *_OTHER_SPELLINGS.values(), *(f"{name}x" for name in LANDMARKS)}
)


class FindingsReader:
    """Reads the rows of one table, each as its cells by column key."""

    def __init__(self, rows: Iterable[Mapping[str, str]]) -> None:
        # Other tables count or tick lesions under the same names.
        self._masks = {
            name: column
            for cells in rows
            for name, column in _MASKS.items()
            if _cell(cells, column).lower().endswith(PHOTO_SUFFIXES) or key(_cell(cells, column)) == "none"
        }

    def columns(self, headings: Iterable[str]) -> Iterator[tuple[str, int]]:
        """The name and position of each column that is read."""
        read = {"oedema": "oedema", "otherdisease": "other_disease"}
        read |= {column: name for name, column in self._masks.items()}
        read |= {f"{name}{axis}": f"{name}_{axis}" for name in LANDMARKS for axis in "xy"}
        read |= {other: read[usual] for usual, other in _OTHER_SPELLINGS.items() if usual in read}
        return ((read[key(heading)], column) for column, heading in enumerate(headings) if key(heading) in read)

    def __call__(self, cells: Mapping[str, str], find_mask: Callable[[str], Finding | None]) -> dict[str, Finding]:
        """Raise ValueError where a cell cannot be understood. `find_mask` gives a name's file, or None."""
        disease = parse_text(cells.get("otherdisease", ""))
        found: dict[str, Finding | None] = {
            "oedema": parse_yes_or_no(_cell(cells, "oedema"), "oedema"),
            "other_disease": None if is_blank(disease) else not _says_none(disease),
            **{name: _point(cells, name) for name in LANDMARKS},
        }
        for name, column in self._masks.items():
            if not is_blank(text := _cell(cells, column)):
                found[name] = False if _says_none(text) else find_mask(parse_text(text))
        return {name: value for name, value in found.items() if value is not None}


def _cell(cells: Mapping[str, str], column: str) -> str:
    return cells.get(column) or cells.get(_OTHER_SPELLINGS.get(column, ""), "")


def _says_none(text: str) -> bool:
    try:
        return parse_yes_or_no(text, "") is False
    except ValueError:
        return key(text) in ("none", "normal", "nil", "nad", "negative", "healthy")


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
