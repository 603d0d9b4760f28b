"""Find a table's header, and tell which column is which."""

from dataclasses import dataclass
from pathlib import Path

from retigrade.datasets.findings import FINDING_COLUMNS
from retigrade.datasets.records import TableOptions
from retigrade.datasets.sheets import Row, read_sheets
from retigrade.datasets.values import as_number, key
from retigrade.errors import DataError

# For each role, names from the surest to the least sure. Two columns of one rank are ambiguous.
_NAMES = {
    "image": (
        "path filepath imagepath imgpath photopath",
        "file filename imagefile imagefilename photofile",
        "image imagename imageid idcode img imgname imgid photo photoname photoid picture",
        "id name",
    ),
    "grade": (
        "grade diagnosis level drgrade drlevel retinopathygrade adjudicateddrgrade icdr icdrgrade dricdr drseverity",
        "label class severity dr retinopathy",
    ),
    "patient": ("patient patientid patientno patientnumber pid mrn subject subjectid participant participantid",),
    "eye": ("eye laterality side exameye",),
    "split": ("split subset partition",),
    "group": ("group duplicategroup groupid",),
    "gradable": ("adjudicatedgradable gradable gradeable",),
}
DEEPDRID_GRADES = {"left": "lefteyedrlevel", "right": "righteyedrlevel"}
_ROWS_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Table:
    #: The file, and the sheet if it has one.
    name: str
    #: Column keys. None for DDR's lists, which have no header.
    header: list[str] | None
    roles: dict[str, int]
    rows: list[Row]


def open_table(path: Path, options: TableOptions, needs: str) -> Table:
    """Find the one sheet with a column of photos and one in the role `needs`; findings can stand in for a grade."""
    sheets = read_sheets(path)
    if options.sheet and "" not in sheets:
        if options.sheet not in sheets:
            raise DataError(f"{path}: expected a sheet {options.sheet!r}, found {list(sheets)}")
        sheets = {options.sheet: sheets[options.sheet]}
    names = {sheet: f"{path}, sheet {sheet!r}" if sheet else str(path) for sheet in sheets}
    tables = [table for sheet, rows in sheets.items() if (table := _as_table(names[sheet], rows, options, needs))]
    tables = [table for table in tables if needs in table.roles] or tables
    if len(tables) > 1:
        raise DataError(f"{path}: several sheets hold labels; choose one of {list(sheets)} with --sheet")
    if tables:
        return tables[0]
    top = [row for rows in sheets.values() for row in rows[:_ROWS_ABOVE_HEADER]]
    if not top:
        raise DataError(f"{path}: the table is empty")
    number, cells = max(top, key=lambda row: sum(map(bool, row[1])))
    raise DataError(
        f"{path}, row {number}: expected a header with the columns {options.image_column or 'image'!r} and "
        f"{getattr(options, f'{needs}_column') or needs!r}, found {[cell[:40] for cell in cells if cell][:20]}. "
        f"Name yours with --image-column and --{needs}-column."
    )


def _as_table(name: str, rows: list[Row], options: TableOptions, needs: str) -> Table | None:
    for position, (number, cells) in enumerate(rows[:_ROWS_ABOVE_HEADER]):
        header = [key(cell) for cell in cells]
        found = {role: _columns(role, header, getattr(options, f"{role}_column", None)) for role in _NAMES}
        if set(DEEPDRID_GRADES.values()) <= set(header) and "imageid" in header and not options.image_column:
            found["image"] = [header.index("imageid")]  # its published paths do not match its folders
        elif not found["image"] or not (found[needs] or (needs == "grade" and FINDING_COLUMNS & set(header))):
            continue
        if needs != "grade":
            found = {role: found[role] for role in ("image", "patient", "eye")}
        for role, columns in found.items():
            chosen = getattr(options, f"{role}_column", None)
            if chosen and not columns:
                raise DataError(f"{name}, row {number}: expected a column {chosen!r}, found {cells}")
            if len(columns) > 1:
                fix = f"Choose with --{role}-column" if hasattr(options, f"{role}_column") else "Rename one"
                raise DataError(
                    f"{name}, row {number}: expected one {role} column, found {[cells[c] for c in columns]}. {fix}."
                )
        body = [row for row in rows[position + 1 :] if row[1] != cells]  # joined tables repeat the header
        return Table(name, header, {role: columns[0] for role, columns in found.items() if columns}, body)
    if needs == "grade" and rows and all(len(cells) == 2 and as_number(cells[1]) is not None for _, cells in rows):
        return Table(name, None, {"image": 0, "grade": 1}, rows)
    return None


def _columns(role: str, header: list[str], chosen: str | None) -> list[int]:
    for rank in [key(chosen)] if chosen else _NAMES[role]:
        if columns := [column for column, name in enumerate(header) if name in rank.split()]:
            return columns
    return []
