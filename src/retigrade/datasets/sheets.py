"""A text table or workbook -> rows of text."""

import csv
import io
import math
import re
from pathlib import Path

import charset_normalizer
import clevercsv
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from retigrade.errors import DataError

#: The row's number as a spreadsheet shows it, and its cells.
Row = tuple[int, list[str]]

MAX_TABLE_MEGABYTES = 200
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_MAX_CELLS = 50_000_000
_SAMPLE_LINES = 200


def read_sheets(path: Path) -> dict[str, list[Row]]:
    """The rows that are not blank, by sheet name. A text table is one sheet with no name."""
    try:
        if path.stat().st_size > MAX_TABLE_MEGABYTES * 1_000_000:
            raise DataError(f"{path}: a table may be at most {MAX_TABLE_MEGABYTES} MB")
        sheets = _read_workbook(path) if path.suffix.lower() in _WORKBOOK_SUFFIXES else {"": _read_text(path)}
    except (OSError, CalamineError, csv.Error) as error:
        raise DataError(f"{path}: cannot be read as a table: {error}") from error
    return {
        name: [(number, cells) for number, row in enumerate(rows, 1) if any(cells := [cell.strip() for cell in row])]
        for name, rows in sheets.items()
    }


def _read_workbook(path: Path) -> dict[str, list[list[str]]]:
    with CalamineWorkbook.from_path(path) as book:
        merges = path.suffix.lower() != ".ods"  # calamine does not read that format's
        return {
            name: _cells(book.get_sheet_by_name(name, load_merged_cells=merges), merges) for name in book.sheet_names
        }


def _cells(sheet: CalamineSheet, merges: bool) -> list[list[str]]:
    if sheet.end and math.prod(index + 1 for index in sheet.end) > _MAX_CELLS:
        raise CalamineError(f"sheet {sheet.name!r} spans over {_MAX_CELLS:,} cells")
    rows = [
        [str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell) for cell in row]
        for row in sheet.to_python(skip_empty_area=False)
    ]
    # A patient's cell is often merged over the rows of both eyes.
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1] if left == right else ():
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _read_text(path: Path) -> list[list[str]]:
    decoded = charset_normalizer.from_path(path, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise DataError(f"{path}: expected a table (CSV, TSV or xlsx), found other data. Save it as UTF-8 CSV.")
    lines = io.StringIO(text, newline=None).readlines()
    # The last lines show the separator; the first may be a title.
    sample = "".join([line for line in lines if line.strip()][-_SAMPLE_LINES:])
    separators = [mark for mark in ",;\t|" if sample.count(mark) > sample.count("\n") / 2]
    if not separators:
        return [re.split(r"\s+(?=\S+$)", line.strip()) for line in lines]  # DDR's "name grade"
    dialect = clevercsv.Detector().detect(sample, delimiters=separators) if len(separators) > 1 else None
    separator = dialect.delimiter if dialect and dialect.delimiter else max(separators, key=sample.count)
    return list(csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True))
