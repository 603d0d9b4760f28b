"""What a file's name says about the patient, the eye and the visit."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePath

from retigrade.errors import RetigradeError
from retigrade.grades import Eye

_EYES: dict[str, Eye] = {
    # OI, OE and OG are Spanish, Portuguese and French. The numbers are UK Biobank's fields.
    **dict.fromkeys(("left", "lefteye", "l", "le", "os", "oi", "oe", "og", "21015"), "left"),
    **dict.fromkeys(("right", "righteye", "r", "re", "od", "21016"), "right"),
}
_START, _END = r"(?<![^\W_])", r"(?![^\W_])"  # of a word; an underscore is no letter here
_EYE = re.compile(
    rf"(?:{_START}|(?<=\d)(?=left|right|od|os))(left(?:eye)?|right(?:eye)?|[lr]e?|o[dsieg])\d{{0,2}}{_END}", re.I
)
_BIOBANK = re.compile(r"(\d{7})_(2101[56])_(\d)_\d")
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = re.compile(
    rf"(?<!\d)(?:(?P<year>{_YEAR})(?P<gap>[-_. ]?)(?P<month>{_MONTH})(?P=gap)(?P<day>{_DAY})"
    rf"|(?P<written>{_DAY}(?P<space>[-_. ]?)(?:{_DAY}|{_MONTH_NAME})(?P=space)20[0-3]\d"
    rf"|(?:20)?[0-3]?\d(?P<dash>[-.])(?:[0-3]?\d|{_MONTH_NAME})(?P=dash)(?:20)?[0-3]?\d))"
    r"(?:[-_ T]?(?:[01]\d|2[0-3])(?:(?P<colon>[-_.:]?)[0-5]\d(?P=colon)|[-.:h])[0-5]\d)?(?!\d)",
    re.I,
)
_COPY = re.compile(r"^copy (?:\(\d+\) )?of |\(\d{1,3}\)", re.I)
_VIEW_WORDS = re.compile(
    r"(?:[-_. ](?:macula|mac|disc|disk|nasal|temporal|colou?r|fundus|retina|cfp|eye|field ?\d))+$", re.I
)
_CAMERA_COUNTER = re.compile(rf"{_START}(?:img|image|dsc[nf]?|pxl|photo|pic|scan|capture|screenshot)[-_ ]?\d+", re.I)
_UID = re.compile(r"[12](?:\.\d+){5}|2\.25\.\d{20}")
_WORD = re.compile(r"[^\W_]+")
_GAPS = "-_. "


@dataclass(frozen=True, slots=True)
class NameReading:
    """None where the name does not say."""

    patient: str | None = None
    eye: Eye | None = None
    visit: str | None = None


def id_key(patient: str) -> str:
    """An id without its case and leading zeros, which people and spreadsheets do not keep."""
    return " ".join(unicodedata.normalize("NFKC", patient).casefold().split()).lstrip("0") or "0"


def eye_named(word: str) -> Eye | None:
    """The eye that a word such as `left`, `R` or `OS` stands for."""
    return _EYES.get("".join(_WORD.findall(word.casefold())))


def visit_named(text: str) -> str:
    """A date that begins with its year as YYYY-MM-DD, without its time. Any other name stays as it is."""
    date = _DATE.fullmatch(text.strip())
    return _day(date) if date else text.strip()


def read_name(stem: str) -> NameReading:
    """Read names in which the patient comes before the eye, such as `10_left (2)` and `4711_20260301_Color_R_001`."""
    if biobank := _BIOBANK.match(stem):
        return NameReading(biobank[1], _EYES[biobank[2]], biobank[3])
    stem = _COPY.sub("", stem)
    visit = max(map(_day, _DATE.finditer(stem)), default=None)  # an earlier date is a birthday
    stem = _without_dates(stem)
    marks = list(_EYE.finditer(stem))
    marks = [mark for mark in marks if re.search(r"\d", stem[: mark.start()])] or marks  # Le is a surname too
    marks = [mark for mark in marks if len(mark[1]) > 1] or marks  # a lone letter may be an initial
    eyes = {_EYES[mark[1].casefold()] for mark in marks}
    if len(eyes) != 1:
        return NameReading(visit=visit)
    before, after = stem[: marks[0].start()], stem[marks[0].end() :]
    # The digit keeps "photo_left" from being a patient. In site1_OD_4711, either number may be.
    parts = [_VIEW_WORDS.sub("", part.strip(_GAPS)) for part in before.split("/") if re.search(r"\d", part)]
    is_plain = parts and not re.search(r"[1-9]\d\d", after)
    return NameReading("_".join(parts) if is_plain else None, eyes.pop(), visit)


def possible_ids(stem: str) -> set[str]:
    """The keys of the patients whom a name may mean: up to its first number, that number, and any long id."""
    if _UID.search(stem):
        return set()
    plain = _CAMERA_COUNTER.sub("/", _without_dates(_COPY.sub("", stem)))
    numbered = [word for word in _WORD.finditer(plain) if re.search(r"\d", word[0])]
    ids = {word for word in _WORD.findall(stem) if len(word) >= 5 and re.search(r"\d", word)}
    if numbered and not re.search(rf"/.*{_EYE.pattern}", plain[: numbered[0].start()], re.I):  # else a counter
        ids |= {numbered[0][0], re.sub(r"(?<=\d)\D+$", "", numbered[0][0])}
        ids |= {plain[: word.end()].strip(_GAPS + "/") for word in numbered[:3]}
    return set(map(id_key, ids))


def compile_name_pattern(text: str | None) -> re.Pattern[str] | None:
    """Raise RetigradeError unless `text` is a regular expression with a group `patient`, `eye` or `visit`."""
    if text is None:
        return None
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise RetigradeError(f"--name-pattern: {text!r} is no regular expression: {error}") from None
    if not pattern.groupindex or pattern.groupindex.keys() - {"patient", "eye", "visit"}:
        raise RetigradeError(
            "--name-pattern: expected groups named patient, eye or visit, "
            f"found {', '.join(pattern.groupindex) or 'none'}. "
            r"For 0412_OD_2.jpg, write '(?P<patient>\d+)_(?P<eye>O[DS])'"
        )
    return pattern


def match_name(path: PurePath, pattern: re.Pattern[str]) -> tuple[NameReading, PurePath]:
    """What the user's pattern finds, and the folder above that. A pattern that holds a slash also sees folders."""
    folder = path.parent
    match = pattern.fullmatch(path.stem) or pattern.search(path.name)
    if not match and "/" in pattern.pattern:
        for folder in path.parents:
            if match := pattern.search(path.relative_to(folder).as_posix()):
                break
    groups = {name: text.strip() for name, text in (match.groupdict() if match else {}).items() if text}
    visit = visit_named(groups["visit"]) if "visit" in groups else None
    return NameReading(groups.get("patient"), eye_named(groups.get("eye", "")), visit), folder if match else path.parent


def _day(date: re.Match[str]) -> str:
    return date["written"] or f"{date['year']}-{date['month']}-{date['day']}"


def _without_dates(text: str) -> str:
    return _DATE.sub("/", text)
