"""A text table or workbook -> rows of text."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from retigrade.datasets.formulas import unsaved_formulas
from retigrade.errors import DataError

#: The row's number as a spreadsheet shows it, and its cells.
Line = tuple[int, list[str]]

MAX_TABLE_MEGABYTES = 200
#: Stands in the cell of a formula that no spreadsheet program has worked out.
UNSAVED_FORMULA = "#UNSAVED_FORMULA!"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_MAX_CELLS = 50_000_000
_SAMPLE_LINES = 200
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Marks of no width, which come along with pasted text and joined files.
_UNSEEN = " \u200b\u200e\u200f\u202a\u202c\u2060\ufeff"
# Excel keeps 15 digits of a number, so a longer id has lost its end.
_EXACT_BELOW = 1e15


@dataclass(frozen=True)
class Sheet:
    """The rows that are not blank. A text table is one sheet with no name."""

    name: str | None
    lines: list[Line]
    is_hidden: bool = False


def read_sheets(path: Path, encoding: str | None = None) -> list[Sheet]:
    """Read a table's cells as text, or raise DataError. `encoding` is for text with no byte-order mark."""
    try:
        if path.stat().st_size > MAX_TABLE_MEGABYTES * 1_000_000:
            raise DataError(f"{path}: a table may be at most {MAX_TABLE_MEGABYTES} MB")
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            return _read_workbook(path)
        return [Sheet(None, _numbered(_split_cells(_decoded(path, encoding))))]
    except (OSError, CalamineError, csv.Error, BadZipFile, ParseError) as error:
        raise DataError(f"{path}: cannot be read as a table: {error}") from error


def _numbered(rows: Iterable[list[str]]) -> list[Line]:
    stripped = ([cell.strip().strip(_UNSEEN) for cell in row] for row in rows)
    return [(number, cells) for number, cells in enumerate(stripped, 1) if any(cells)]


def _read_workbook(path: Path) -> list[Sheet]:
    merges = path.suffix.lower() != ".ods"  # calamine does not read that format's
    with CalamineWorkbook.from_path(path) as book:
        unsaved = unsaved_formulas(path) if path.suffix.lower() in (".xlsx", ".xlsm") else {}
        sheets = []
        for about in book.sheets_metadata:
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=merges)
            rows = _cells(sheet, unsaved.get(about.name, []))
            # A patient's cell is often merged over the rows of both eyes.
            for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
                for row in rows[top + 1 : bottom + 1] if left == right else ():
                    row[left : left + 1] = rows[top][left : left + 1]
            sheets.append(Sheet(about.name, _numbered(rows), about.visible != SheetVisibleEnum.Visible))
        return sheets


def _cells(sheet: CalamineSheet, unsaved: list[tuple[int, int]]) -> list[list[str]]:
    height, width = (max(indices) + 1 for indices in zip(sheet.end or (0, 0), *unsaved, strict=True))
    if height * width > _MAX_CELLS:
        raise CalamineError(f"sheet {sheet.name!r} spans over {_MAX_CELLS:,} cells")
    values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[*map(_as_text, row), *[""] * (width - len(row))] for row in values]
    rows += ([""] * width for _ in range(height - len(rows)))
    for row, column in unsaved:
        rows[row][column] = UNSAVED_FORMULA
    return rows


def _as_text(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, int | float) and abs(cell) >= _EXACT_BELOW:
        return f"{cell:.14E}"
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _decoded(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)), encoding or "utf-8")
    fix = "Save it as UTF-8 CSV, or name its encoding, as in --encoding cp1252 (Windows in Western Europe)."
    try:
        text = content.decode(encoding)
    except LookupError:
        raise DataError(f"--encoding: expected a name such as cp1252 or shift_jis, found {encoding!r}") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise DataError(f"{path}, line {line}: expected a table in {encoding} text, found other bytes. {fix}") from None
    if "\0" in text:
        raise DataError(f"{path}: expected a table in {encoding} text, found other data. {fix}")
    return text


def _split_cells(text: str) -> Iterable[list[str]]:
    lines = io.StringIO(text, newline=None).readlines()
    sample = [line for line in lines if line.strip()][:_SAMPLE_LINES]

    def fit(separator: str) -> tuple[int, int]:
        """The right separator splits the most rows, and splits them alike."""
        widths = Counter(len(row) for row in csv.reader(sample, delimiter=separator) if len(row) > 1)
        width, alike = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return widths.total() + alike, width

    separator = max("\t;|,", key=fit)
    if sum(separator in line for line in sample) <= sum(line.split()[-1].isdigit() for line in sample) / 2:
        return [line.strip().rsplit(maxsplit=1) for line in lines]  # DDR's "name grade"
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
