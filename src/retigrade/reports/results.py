"""Results as CSV or JSON Lines."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from retigrade.errors import RetigradeError
from retigrade.files import output_file
from retigrade.screening.result import COLUMNS, FIRST_COLUMNS, PATIENT_COLUMNS, Cell

Row = dict[str, Cell]
WriteRow = Callable[[Row], object]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# Each release has added columns at the end.
_HEADERS = (FIRST_COLUMNS, COLUMNS[: COLUMNS.index("visit")], COLUMNS, PATIENT_COLUMNS)


@contextmanager
def results_file(
    path: Path, columns: Sequence[str] = COLUMNS, inputs: Iterable[Path | None] = ()
) -> Iterator[WriteRow]:
    """The file appears only once the last row is in it. Raises RetigradeError as `output_file` does."""
    kind = path.suffix.lower()
    if kind not in (".csv", ".jsonl") or path.is_dir():
        raise RetigradeError(f"{path}: expected the name of a results file, ending in .csv or .jsonl")
    with (
        output_file(path, _is_results, inputs) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        if kind == ".csv":
            yield csv_writer(file, columns)
        else:
            yield lambda row: file.write(json.dumps(row) + "\n")


def csv_writer(file: TextIO, columns: Sequence[str] = COLUMNS) -> WriteRow:
    """Write the header, and return what writes a row. No cell can run as a formula."""
    writer = csv.writer(file)
    writer.writerow(columns)
    return lambda row: writer.writerow(_for_spreadsheet(name, row[name]) for name in columns)


def _is_results(path: Path) -> bool:
    with path.open("rb") as file:
        line = file.readline(100_000)
    if line.rstrip() in (",".join(header).encode() for header in _HEADERS):
        return True
    with suppress(ValueError, TypeError):
        return tuple(json.loads(line)) in _HEADERS
    return False


def _for_spreadsheet(column: str, cell: Cell) -> Cell:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return ("./" if column == "file" else "'") + cell  # either keeps it text; a path still opens
    return cell
