"""Find a table in a file, and read its rows by role."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.headings import Layout, find_layouts
from retigrade.datasets.records import TableOptions, TableReading
from retigrade.datasets.sheets import UNSAVED_FORMULA, Line, Sheet, read_sheets
from retigrade.datasets.values import EyeReader, as_number, is_blank, key, parse_id, parse_text, parse_visit
from retigrade.errors import DataError
from retigrade.photos.find import PHOTO_SUFFIXES

_ROWS_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Table:
    """The rows below a header."""

    path: Path
    sheet: str | None
    #: None for DDR's lists, which have none.
    header: list[str] | None
    layouts: list[Layout]
    lines: list[Line]

    @cached_property
    def reading(self) -> TableReading:
        """Which sheet and columns are used."""
        columns = {}
        for layout in self.layouts:
            for role, column in layout.roles.items():
                is_shared = all(other.roles.get(role) == column for other in self.layouts)
                name = role.replace("image", "photo").replace("_", " ")
                columns[name if is_shared else f"{layout.eye} {name}"] = self.heading(column)
        return TableReading(str(self.path), self.sheet, columns)

    @cached_property
    def rows(self) -> list[Row]:
        """One for each photo of each line. Raise DataError where a line has more cells than the header."""
        width = len(self.layouts[0].headings)
        keys = [[key(heading) for heading in layout.headings] for layout in self.layouts]
        rows = []
        for number, cells in self.lines:
            if any(cells[width:]):
                raise DataError(
                    f"{self.reading.name}, row {number}: expected {width} cells, found {len(cells)}. "
                    "Put quotes around a value that holds the separator."
                )
            cells = cells[:width] + [""] * (width - len(cells))
            for layout, names in zip(self.layouts, keys, strict=True):
                named = {name: cell for name, cell in zip(names, cells, strict=True) if name}
                rows.append(Row(self, number, layout, cells, named))
        return rows

    def heading(self, column: int) -> str:
        """As the table has it."""
        return self.header[column] if self.header else f"column {column + 1}"


@dataclass(frozen=True, slots=True)
class Row:
    """What a line of a table says about one photo."""

    table: Table
    number: int
    layout: Layout
    line: list[str]
    #: By column key.
    cells: dict[str, str]

    def __getitem__(self, role: str) -> str:
        """The cell as written. It is empty where the table has no such column."""
        return self.line[self.layout.roles[role]] if role in self.layout.roles else ""

    @property
    def where(self) -> str:
        """The table and the row's number."""
        return f"{self.table.reading.name}, row {self.number}"

    @property
    def photo_name(self) -> str:
        """Empty where the row names no photo."""
        return "" if is_blank(self["image"]) else self.read("image", parse_text)

    @property
    def is_note(self) -> bool:
        """Whether it may be a footnote: it has one cell, and that is no file's name."""
        return sum(map(bool, self.line)) == 1 and not self["image"].lower().endswith(PHOTO_SUFFIXES)

    def read[Value](self, role: str, parse: Callable[[str], Value]) -> Value:
        """Raise DataError, which names the cell, where `parse` raises ValueError."""
        try:
            return parse(self[role])
        except ValueError as error:
            raise self.error(error, self.layout.roles[role]) from None

    def stated(self, read_eye: EyeReader) -> Acquisition:
        """The patient, eye, visit and source that the row states."""
        return Acquisition(
            patient=self.read("patient", parse_id),
            eye=self.layout.eye or self.read("eye", read_eye),
            visit=self.read("visit", parse_visit),
            source=self.read("source", parse_id),
        )

    @contextmanager
    def errors_named(self) -> Iterator[None]:
        """Turn a ValueError into a DataError that names the row."""
        try:
            yield
        except ValueError as error:
            raise self.error(error) from None

    def error(self, cause: object, column: int | None = None) -> DataError:
        """An error about this row, or about one of its cells."""
        if UNSAVED_FORMULA in str(cause):
            column = self.line.index(UNSAVED_FORMULA) if column is None else column
            cause = "expected a value, found a formula that was never worked out. Open the workbook, and save it again"
        cell = "" if column is None else f" (column {self.table.heading(column)!r})"
        return DataError(f"{self.where}: {cause}{cell}")


def open_table(path: Path, options: TableOptions, needs: str) -> Table:
    """Find the one sheet with columns for the photo and the role `needs`: `grade`, `patient` or `prediction`.

    Findings can stand in for a grade. A hidden sheet is read only if it is asked for. Raises DataError.
    """
    sheets = read_sheets(path, options.encoding)
    shown = [sheet for sheet in sheets if not sheet.is_hidden]
    if options.sheet and any(sheet.name for sheet in sheets):
        shown = [sheet for sheet in sheets if (sheet.name or "").strip().casefold() == options.sheet.strip().casefold()]
        if not shown:
            raise DataError(f"{path}: expected a sheet {options.sheet!r}, found {[sheet.name for sheet in sheets]}")
    tables = [table for sheet in shown if (table := _as_table(path, sheet, options, needs))]
    tables = [table for table in tables if needs in table.layouts[0].roles] or tables
    if len(tables) > 1:
        raise DataError(f"{path}: several sheets hold labels; choose one of {[t.sheet for t in tables]} with --sheet")
    if tables:
        return tables[0]
    hidden = [sheet.name for sheet in sheets if sheet.is_hidden and not options.sheet]
    hint = f" The hidden sheets {hidden} are read only with --sheet." if hidden else ""
    top = [line for sheet in shown for line in sheet.lines[:_ROWS_ABOVE_HEADER]]
    if not top:
        raise DataError(f"{path}: the table is empty.{hint}")
    number, cells = max(top, key=lambda line: sum(map(bool, line[1])))
    if hasattr(options, f"{needs}_column"):
        hint = f" Name yours with --image-column and --{needs}-column; where each eye has one, as LEFT,RIGHT.{hint}"
    raise DataError(
        f"{path}, row {number}: expected a header with the columns {options.image_column or 'image'!r} and "
        f"{getattr(options, f'{needs}_column', None) or needs!r}, found {[c[:40] for c in cells if c][:20]}.{hint}"
    )


def _as_table(path: Path, sheet: Sheet, options: TableOptions, needs: str) -> Table | None:
    lines = sheet.lines
    for position, (number, header) in enumerate(lines[:_ROWS_ABOVE_HEADER]):
        below = lines[position + 1 :]
        try:
            layouts = find_layouts(header, [cells for _, cells in below[:_ROWS_ABOVE_HEADER]], options, needs)
        except ValueError as error:
            raise DataError(f"{TableReading(str(path), sheet.name, {}).name}, row {number}: {error}") from None
        if layouts:
            body = [line for line in below if line[1] != header]  # joined tables repeat the header
            return Table(path, sheet.name, header, layouts, body)
    if needs != "patient" and lines and all(len(cells) == 2 and as_number(cells[1]) is not None for _, cells in lines):
        return Table(path, sheet.name, None, [Layout({"image": 0, needs: 1}, ["image", needs])], lines)
    return None
