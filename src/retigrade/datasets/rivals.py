"""Question a column that was taken for its heading alone, where the cells of another say otherwise."""

from contextlib import suppress
from pathlib import Path

from retigrade.datasets.columns import Row, Table
from retigrade.datasets.findings import FINDING_COLUMNS
from retigrade.datasets.headings import VAGUE_GRADE_NAMES, VAGUE_IMAGE_NAMES, Layout
from retigrade.datasets.locate import PhotoIndex
from retigrade.datasets.scales import Grade, icdr_grade, mostly_grades
from retigrade.datasets.values import is_blank, key, words
from retigrade.errors import DataError
from retigrade.photos.find import PHOTO_SUFFIXES

_SAMPLE_ROWS = 200
_PHOTO_WORDS = frozenset({"image", "img", "photo", "picture", "pic", "file", "filename", "fundus", "path"})
_DISEASE_WORDS = frozenset({"dr", "retinopathy", "icdr"})
_LAST_WORDS = frozenset({"final", "adjudicated", "consensus", "corrected", "revised", "true", "truth", "reference"})
# A column with one of these is no person's grade of this eye's retinopathy today.
_OTHER_WORDS = frozenset(
    {"model", "ai", "predicted", "pred", "patient", "previous", "prior", "old", "date", "quality", "referable"}
    | {"dme", "oedema", "edema", "macular", "maculopathy", "gradable", "gradeable", "mask"}
)


def question_photo_column(table: Table, index: PhotoIndex) -> None:
    """Raise DataError where another column names other photos just as well, as beside an `ID` that counts rows."""
    for layout in table.layouts:
        rows, used = _rows(table, layout)[:_SAMPLE_ROWS], layout.roles["image"]
        if any(row["image"].lower().endswith(PHOTO_SUFFIXES) for row in rows):
            continue
        is_vague = key(layout.headings[used]) in VAGUE_IMAGE_NAMES
        ours = _photos(rows, used, index)
        for column, heading in _unused(layout).items():
            if (is_vague or _PHOTO_WORDS.intersection(words(heading))) and not _OTHER_WORDS & set(words(heading)):
                theirs = _photos(rows, column, index)
                differ = any(photo and photo != our for photo, our in zip(theirs, ours, strict=True))
                if differ and len(set(theirs) - {None}) * 2 > len(set(ours) - {None}):
                    raise _question(table, "image", used, column)


def question_grade_column(table: Table) -> None:
    """Raise DataError where another column may as well hold the grades, and holds others."""
    for layout in table.layouts:
        if (used := layout.roles.get("grade")) is None:
            continue
        rows, name = _rows(table, layout), key(layout.headings[used])
        for column, heading in _unused(layout).items():
            named = set(words(heading))
            is_shared = layout.eye and all(other.headings[column] for other in table.layouts)
            if is_shared or named & _OTHER_WORDS:
                continue
            if name in VAGUE_GRADE_NAMES:
                is_rival = key(heading) in VAGUE_GRADE_NAMES or bool(named & {*_DISEASE_WORDS, *_LAST_WORDS, "grade"})
            else:
                alike = {*_DISEASE_WORDS, *VAGUE_GRADE_NAMES[:2]} if name == "grade" else set()
                is_rival = bool(named & (_LAST_WORDS | alike))
            pairs = [(row.line[used], row.line[column]) for row in rows if is_rival and not is_blank(row.line[column])]
            # Beside a vague heading, one that names the disease counts on any scale.
            any_scale = name in VAGUE_GRADE_NAMES[:-2] and named & _DISEASE_WORDS
            if (any_scale or mostly_grades(cell for _, cell in pairs)) and not _agree(pairs):
                raise _question(table, "grade", used, column)


def _rows(table: Table, layout: Layout) -> list[Row]:
    return [row for row in table.rows if row.layout is layout]


def _unused(layout: Layout) -> dict[int, str]:
    return {
        column: heading
        for column, heading in enumerate(layout.headings)
        if heading and column not in layout.roles.values() and key(heading) not in FINDING_COLUMNS
    }


def _photos(rows: list[Row], column: int, index: PhotoIndex) -> list[Path | None]:
    photos: list[Path | None] = [None] * len(rows)
    for position, row in enumerate(rows):
        with suppress(ValueError):
            photos[position] = index.find(row.line[column])
    return photos


def _agree(pairs: list[tuple[str, str]]) -> bool:
    """Whether the second of each pair is the same grade, or only says whether the first reaches some grade."""
    read = {(_grade(ours), _grade(theirs)) for ours, theirs in pairs}
    if all(ours == theirs for ours, theirs in read):
        return True
    flags = {(ours, 1 if theirs == "yes" else theirs) for ours, theirs in read if isinstance(ours, int)}
    has_more_grades = len({ours for ours, _ in flags}) > 2
    return has_more_grades and any(all(flag == (ours >= least) for ours, flag in flags) for least in (1, 2, 3))


def _grade(cell: str) -> Grade | str:
    try:
        return icdr_grade(cell)
    except ValueError:
        return key(cell)


def _question(table: Table, role: str, *columns: int) -> DataError:
    found = [table.heading(column) for column in sorted(columns)]
    return DataError(
        f"{table.reading.name}: expected one {role} column, found {found}, which disagree. Choose with --{role}-column."
    )
