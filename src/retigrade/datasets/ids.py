"""The table of `grade --ids`: whose eye each photo shows."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from retigrade.datasets.acquisition import Acquisition
from retigrade.datasets.columns import Row, open_table
from retigrade.datasets.names import visit_named
from retigrade.datasets.records import TableOptions
from retigrade.datasets.tables import index_for
from retigrade.datasets.values import EyeReader, is_blank, parse_text
from retigrade.errors import DataError
from retigrade.photos.header import Header
from retigrade.progress import first_few, log


@dataclass(frozen=True)
class IdTable:
    """Each acquisition holds only what the table states."""

    #: For each of the given photos that it lists.
    stated: dict[Path, Acquisition] = field(default_factory=dict)
    #: The rows whose photo does not exist, each with the name that it gives. That is empty where the cell is blank.
    absent: list[tuple[str, Acquisition]] = field(default_factory=list)


def read_id_table(path: Path, photos: list[Path], options: TableOptions) -> IdTable:
    """Match the table's rows to `photos`. A row whose file exists, but is none of them, is only logged.

    Raises DataError where a cell is unclear, two rows disagree, or no row names any of the photos.
    """
    table = open_table(path, options, needs="patient")
    log.info("Reading %s", table.reading)
    index, read_eye = index_for(table, photos, options), EyeReader(options.eye_map)
    ids, first_rows, elsewhere = IdTable(), dict[Path, int](), []
    for row in table.rows:
        name, stated = row.photo_name, replace(row.stated(read_eye), header=_person(row))
        with row.errors_named():
            photo = index.find(name) if name else None
        if photo:
            first_row = first_rows.setdefault(photo, row.number)
            if ids.stated.setdefault(photo, stated) != stated:
                raise row.error(f"expected one patient, eye and visit for {photo}, found others in row {first_row}")
        elif name and index.is_elsewhere(name):
            elsewhere.append(name)
        elif stated.patient or (name and not row.is_note):
            ids.absent.append((name, stated))
    if not ids.stated:
        raise DataError(
            f"{table.reading.name}: expected rows that name the photos to grade, found none that does. "
            "Its paths start from its own folder."
        )
    if elsewhere:
        log.warning("In %s, but not among the photos to grade: %s", table.reading.name, first_few(elsewhere))
    return ids


def _person(row: Row) -> Header:
    name, born = ("" if is_blank(row[role]) else row.read(role, parse_text) for role in ("patient_name", "birth_date"))
    return Header(patient_name=name or None, birth_date=visit_named(born) or None)
