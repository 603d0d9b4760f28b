"""The words that people use for grades, eyes and splits."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import lru_cache

from retigrade.datasets.records import Split
from retigrade.errors import DataError
from retigrade.grades import GRADE_COUNT, Eye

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
_GRADE_NUMBER = re.compile(r"(?:grade|level|icdr)?[ _]?\+?0*(\d+)(?:[.,]0+)?(?:e\+0+)?")
_BLANK = frozenset({"", "na", "nan", "null", "unknown"})
_UNGRADABLE = frozenset({"ungradable", "ungradeable", "notgradable", "ungraded"})
_EYES: dict[str, Eye] = {
    **dict.fromkeys(("left", "l", "os", "le", "lefteye"), "left"),
    **dict.fromkeys(("right", "r", "od", "re", "righteye"), "right"),
}
_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "present"), True),
    **dict.fromkeys(("no", "n", "false", "absent", "none"), False),
}
# A real data set of this size on the ICDR scale has healthy eyes, and more than two grades.
_ENOUGH_TO_SHOW_THE_SCALE = 30


@lru_cache(maxsize=4096)
def key(text: str) -> str:
    """Drop case, spacing and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def is_blank(text: str) -> bool:
    return key(text) in _BLANK


def as_number(text: str) -> int | None:
    match = _GRADE_NUMBER.fullmatch(unicodedata.normalize("NFKC", text).casefold().strip().lstrip("'")[:32])
    return int(match[1]) if match else None


class GradeReader:
    """Reads ICDR grades or, given the user's mapping, their own scale and nothing else."""

    def __init__(self, mapping: Mapping[str, int | str] | None) -> None:
        try:
            self._mapping = {_value_key(str(value)): _icdr(str(grade)) for value, grade in (mapping or {}).items()}
        except ValueError as error:
            raise DataError(f"--grade-map must map each value to 0-4 or 'ungradable': {error}") from None

    def __call__(self, text: str) -> int | None:
        """None for a blank or ungradable; ValueError says what was expected and found."""
        if not self._mapping:
            return _icdr(text)
        if _value_key(text) in self._mapping:
            return self._mapping[_value_key(text)]
        if is_blank(text) or is_ungradable(text):
            return None
        raise ValueError(f"expected one of the values in --grade-map ({', '.join(self._mapping)}), found {text!r}")

    def check_scale(self, values: Collection[str], where: str) -> None:
        """Stop where numbers that all fit 0-4 look like another scale."""
        numbers = [number for number in map(as_number, values) if number is not None]
        if self._mapping or len(numbers) < _ENOUGH_TO_SHOW_THE_SCALE:
            return
        if min(numbers) == 1 or set(numbers) == {0, 1}:
            same = ",".join(f"{number}={number}" for number in sorted(set(numbers)))
            raise DataError(
                f"{where}: expected ICDR grades 0-4, found only {sorted(set(numbers))}, which may be another scale. "
                f"Say what each value means with --grade-map; if they are ICDR grades, that is --grade-map {same}"
            )


def _value_key(text: str) -> str:
    number = as_number(text)
    return " ".join(text.casefold().split()) if number is None else str(number)


def _icdr(text: str) -> int | None:
    number = as_number(text)
    if number is not None and number < GRADE_COUNT:
        return number
    if is_blank(text) or is_ungradable(text):
        return None
    for grade, name in enumerate(_GRADE_NAMES):
        if name.fullmatch(key(text)):
            return grade
    raise ValueError(
        f"expected an ICDR grade (0-4, or a name such as 'Moderate NPDR'), found {text!r}. "
        "For another scale, say what each value means, as in --grade-map 1=0,2=1,3=2,4=3,5=4"
    )


def is_ungradable(text: str) -> bool:
    return key(text) in _UNGRADABLE


def parse_yes_or_no(text: str, column: str) -> bool | None:
    if as_number(text) in (0, 1):
        return as_number(text) == 1
    if is_blank(text) or key(text) in _ANSWERS:
        return _ANSWERS.get(key(text))
    raise ValueError(f"expected {column} to be 1, 0, yes, no or blank, found {text!r}")


def parse_gradable(text: str) -> bool | None:
    if is_ungradable(text) or key(text) in ("gradable", "gradeable"):
        return not is_ungradable(text)
    return parse_yes_or_no(text, "gradable")


def parse_eye(text: str) -> Eye | None:
    if is_blank(text) or key(text) in _EYES:
        return _EYES.get(key(text))
    raise ValueError(f"expected an eye (left, right, L, R, OS or OD), found {text!r}")


def split_named(text: str) -> Split | None:
    return _SPLITS.get(key(text))


def parse_split(text: str) -> Split | None:
    if is_blank(text) or split_named(text):
        return split_named(text)
    raise ValueError(f"expected a split (train, val or test), found {text!r}")
