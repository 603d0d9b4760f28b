"""The words that people use for patients, eyes, splits and answers. Each parser raises ValueError on any other."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

from retigrade.datasets.names import eye_named
from retigrade.datasets.records import Split
from retigrade.errors import DataError
from retigrade.grades import Eye

_NUMBER = re.compile(r"(?:grade|level|icdr)?[ _]?\+?0*(\d+)(?:[.,]0+)?(?:e\+0+)?")
_BLANK = frozenset({"na", "nan", "nat", "null", "unknown", "notknown", "missing", "notavailable", "notrecorded"})
_BLANK_MARKS = " .?_-\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"
# In any language of Excel and LibreOffice; a column too narrow for its number; a formula that was saved as text.
_SPREADSHEET_ERROR = re.compile(r"#\D+[!?]|#DIV/0!|#(?:N/[A-Z]|N\.?[VB]\.?|Н/Д)|##+|Err:\d+|=\$?[A-Z.]+[($\d].*")  # noqa: RUF001
# What programs write for nothing, and people for "as above". Taken as ids, they would make one patient of many.
_NO_NAME = frozenset({"none", "nil", "undefined", "true", "false", "tbc", "tbd", "same", "ditto", "asabove", "idem"})
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+E\+?|E\+)\d+", re.IGNORECASE)
_DATE_AND_TIME = re.compile(r"(\d{1,4}[-/. ](?:\d\d?|[^\W\d]{3,9})[-/. ]\d{1,4})(?:[ T,]+\d\d?:\d\d.*)?")
_UNGRADABLE = re.compile(r"(?:un|not|non)(?:grade?able|assessable)")
_SPLITS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "present"), True),
    **dict.fromkeys(("no", "n", "false", "absent"), False),
}


@lru_cache(maxsize=4096)
def key(text: str) -> str:
    """Drop case, spacing and punctuation."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def words(text: str) -> list[str]:
    """The words of a heading or a file's name, in lower case: `leftEye_DR` has three."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=^left)|(?<=^right))", " ", unicodedata.normalize("NFKC", text))
    return re.findall(r"[^\W_]+", spaced.casefold())


def is_spreadsheet_error(text: str) -> bool:
    """Whether it is such as `#REF!`, where a spreadsheet has lost the cell's value."""
    return bool(_SPREADSHEET_ERROR.fullmatch(text))


def is_blank(text: str) -> bool:
    """Whether the cell says that its value is unknown, as an empty one, `-` and `NA` do."""
    return not text.strip(_BLANK_MARKS) or (key(text) in _BLANK and not is_spreadsheet_error(text))


def is_ungradable(text: str) -> bool:
    """Whether it is a spelling of `ungradable`."""
    return bool(_UNGRADABLE.fullmatch(key(text)))


def as_number(text: str) -> int | None:
    """A whole number as tables write it, such as `2`, `2.0` or `Grade 2`. None for anything else."""
    match = _NUMBER.fullmatch(unicodedata.normalize("NFKC", text).casefold().strip().lstrip("'")[:32])
    return int(match[1]) if match else None


def value_key(text: str) -> str:
    """The form in which a cell is looked up in the user's mapping."""
    number = as_number(text)
    return " ".join(text.casefold().split()) if number is None else str(number)


def parse_text(text: str) -> str:
    """A cell's text, without what keeps a spreadsheet from taking it for a number, or makes a number a float."""
    if is_spreadsheet_error(text):
        raise ValueError(f"expected a value, found the spreadsheet error {text!r}")
    match = re.fullmatch(r'="(.*)"|\'([-+=@\d].*)|(\d+)[.,]0', text)
    return match[match.lastindex or 0] if match else text


def parse_id(text: str) -> str | None:
    """What a patient, visit, group or source is called. None for a blank."""
    if is_blank(text):
        return None
    if _ROUNDED_NUMBER.fullmatch(text):
        raise ValueError(
            f"expected an id, found {text!r}: a spreadsheet has rounded it. "
            "Export the table again, with this column as text"
        )
    if not key(name := parse_text(text)) or key(name) in _NO_NAME:
        raise ValueError(f"expected an id, or a blank where it is unknown, found {text!r}")
    return name


def parse_visit(text: str) -> str | None:
    """A visit's name, or its day without the time at which each photo was taken. None for a blank.

    Whether 1/3/2026 is in March is not guessed: it stays a name, the same as 01/03/2026.
    """
    if (name := parse_id(text)) is None:
        return None
    if serial := re.fullmatch(r"([345]\d{4})[.,]\d+", name):  # a spreadsheet's count of days
        return serial[1]
    if not (date := _DATE_AND_TIME.fullmatch(name)):
        return name
    parts = [part.zfill(2) for part in re.findall(r"[^\W_]+", date[1])]
    return ("-" if len(parts[0]) == len("2026") else "/").join(parts)


def parse_yes_or_no(text: str, column: str) -> bool | None:
    """None for a blank. `column` is for the message."""
    if as_number(text) in (0, 1):
        return as_number(text) == 1
    if is_blank(text) or key(text) in _ANSWERS:
        return _ANSWERS.get(key(text))
    raise ValueError(f"expected {column} to be 1, 0, yes, no or blank, found {text!r}")


def parse_gradable(text: str, column: str = "gradable") -> bool | None:
    """Whether the photo is gradable, by a cell of the column `gradable` or `ungradable`. None for a blank."""
    if is_ungradable(text) or key(text) in ("gradable", "gradeable"):
        return not is_ungradable(text)
    answer = parse_yes_or_no(text, column)
    return None if answer is None else answer == (column == "gradable")


def parse_eye(text: str) -> Eye | None:
    """None for a blank."""
    if (eye := eye_named(key(text))) or is_blank(text):
        return eye
    raise ValueError(
        f"expected an eye (left, right, L, R, OS or OD), found {text!r}. "
        "Say what other values mean with --eye-map VALUE=left,VALUE=right"
    )


class EyeReader:
    """Reads eyes by the user's mapping, and else by their usual names."""

    def __init__(self, mapping: Mapping[str, str] | None) -> None:
        self._mapping = {value_key(str(value)): eye_named(eye) for value, eye in (mapping or {}).items()}
        if None in self._mapping.values():
            raise DataError(f"--eye-map must map each value to left or right, found {dict(mapping or {})}")

    def __call__(self, text: str) -> Eye | None:
        """None for a blank."""
        return (self._mapping and self._mapping.get(value_key(text))) or parse_eye(text)


def split_named(text: str) -> Split | None:
    """The split that a word such as `training` stands for."""
    return _SPLITS.get(key(text))


def parse_split(text: str) -> Split | None:
    """None for a blank."""
    if is_blank(text) or split_named(text):
        return split_named(text)
    raise ValueError(f"expected a split (train, val or test), found {text!r}")
