"""Read grades on the ICDR scale, or on the user's own."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from retigrade.datasets.values import as_number, is_blank, is_spreadsheet_error, is_ungradable, key, value_key
from retigrade.errors import DataError
from retigrade.grades import GRADE_COUNT

#: None where it is unknown.
Grade = int | Literal["ungradable"] | None

_GRADE_WORDS = (
    "no|normal|none|healthy|noapparent",
    "mild",
    "moderate",
    "severe|verysevere",
    "proliferative|proliferate|pdr",
)
_DISEASE = "(?:npdr|nonproliferative|diabetic|retinopathy|dr|pdr)*"
_GRADE_NAMES = [
    re.compile(f"(?:(?:grade)?{grade})?(?:{words}){_DISEASE if grade == 4 else _DISEASE.replace('|pdr', '')}")
    for grade, words in enumerate(_GRADE_WORDS)
]
_HEDGES = frozenset("?<>≤≥+~±")
# A real data set on the ICDR scale has healthy eyes and more than two grades, and a large one has grade 4.
_ENOUGH_TO_SHOW_THE_BOTTOM, _ENOUGH_TO_SHOW_THE_TOP = 30, 200


class GradeReader:
    """Reads one table's ICDR grades or, given the user's mapping, their own scale and nothing else.

    A mapping of only `None` or spreadsheet errors is no other scale: it adds to the ICDR one.
    """

    def __init__(self, mapping: Mapping[str, int | str] | None) -> None:
        given = {str(value): str(grade) for value, grade in (mapping or {}).items()}
        try:
            self._mapping = {value_key(value): icdr_grade(grade) for value, grade in given.items()}
        except ValueError:
            raise DataError(f"--grade-map must map each value to 0-4, ungradable or unknown, found {given}") from None
        self._is_icdr = all(map(_is_doubtful, given))
        self._numbers: Counter[int] = Counter()

    def __call__(self, text: str) -> Grade:
        """Raise ValueError, which says what was expected and found."""
        if self._mapping and value_key(text) in self._mapping:
            return self._mapping[value_key(text)]
        if self._is_icdr and (number := as_number(text)) is not None:
            self._numbers[number] += 1
        if self._is_icdr or is_blank(text) or is_ungradable(text):
            return icdr_grade(text)
        raise ValueError(f"expected one of the values in --grade-map ({', '.join(self._mapping)}), found {text!r}")

    def check_scale(self, where: str) -> None:
        """Raise DataError where the numbers read so far, which all fit 0-4, look like another scale or none."""
        found, count = sorted(self._numbers), self._numbers.total()
        if count < _ENOUGH_TO_SHOW_THE_BOTTOM:
            return
        if len(found) == 1:
            doubt = "as in a table that is still to be filled in"
        elif found[0] == 1 or found[-1] == 1 or (found[-1] < GRADE_COUNT - 1 and count >= _ENOUGH_TO_SHOW_THE_TOP):
            doubt = "which may be another scale"
        else:
            return
        raise DataError(
            f"{where}: expected ICDR grades 0-4, found only {found}, {doubt}. Say what each value means with "
            "--grade-map; if they are ICDR grades, that is --grade-map 0=0,1=1,2=2,3=3,4=4"
        )


@lru_cache(maxsize=256)
def icdr_grade(text: str) -> Grade:
    """Read a number or a name such as `Moderate NPDR`, or raise ValueError."""
    number = as_number(text)
    if number is not None and number < GRADE_COUNT:
        return number
    if is_ungradable(text):
        return "ungradable"
    if is_blank(text) or key(text) in ("ungraded", "notgraded"):
        return None
    if _is_doubtful(text):
        meanings = "=0 if it means no retinopathy, or " + f"{text}=unknown" if key(text) == "none" else "=unknown"
        raise ValueError(f"expected an ICDR grade, found {text!r}. Correct it, or pass --grade-map {text}{meanings}")
    for grade, name in enumerate(_GRADE_NAMES):
        if name.fullmatch(key(text)) and _HEDGES.isdisjoint(text):
            return grade
    raise ValueError(
        f"expected an ICDR grade (0-4, or a name such as 'Moderate NPDR'), found {text!r}. "
        "For another scale, say what each value means, as in --grade-map 1=0,2=1,3=2,4=3,5=4"
    )


def mostly_grades(cells: Iterable[str]) -> bool:
    """Whether most of those that are not blank read as ICDR grades."""
    filled = Counter(cell for cell in cells if not is_blank(cell))
    read = 0
    for cell, count in filled.items():
        with suppress(ValueError):
            icdr_grade(cell)
            read += count
    return read * 2 > filled.total()


def _is_doubtful(text: str) -> bool:
    """`None` is no retinopathy to a grader, and no grade to Python."""
    return key(text) == "none" or is_spreadsheet_error(text.upper())
