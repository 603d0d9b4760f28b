"""A label table -> labelled photos."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from retigrade.datasets.columns import DEEPDRID_GRADES, Table, open_table
from retigrade.datasets.findings import FindingsReader
from retigrade.datasets.identity import identity_from_name
from retigrade.datasets.locate import PhotoIndex
from retigrade.datasets.records import Dataset, LabelledPhoto, TableOptions
from retigrade.datasets.values import GradeReader, as_number, is_blank, parse_eye, parse_gradable, parse_split
from retigrade.errors import DataError
from retigrade.grades import Eye
from retigrade.photos.find import list_folder
from retigrade.progress import first_few, log

_DDR_UNGRADABLE = 5


def read_label_table(path: Path, options: TableOptions) -> Dataset:
    table = open_table(path, options, needs="grade")
    read_grade = GradeReader(options.grade_map)
    on_disk = list_folder(path.parent).photos
    index = PhotoIndex(on_disk, path.parent)
    # Without a 0 beside it, a 5 may as well be the top of a 1-5 scale.
    is_ddr = table.header is None and not options.grade_map and any(as_number(c[1]) == 0 for _, c in table.rows)
    dataset = Dataset()
    first_listed: dict[Path, tuple[int, int | None]] = {}
    written_grades = []

    def find_mask(name: str) -> Path | None:
        if (mask := index.find(name)) is None:
            dataset.missing.append(f"{name} ({table.name}, row {number})")
        return mask

    read_findings = FindingsReader((cells for _, cells, _ in _rows(table)), find_mask)
    for number, cells, row in _rows(table):
        with _errors_named(table, number):
            written = row["grade"] if "grade" in row else _deepdrid_grade(cells)
            if not row["image"]:
                if not is_blank(written):
                    raise ValueError(f"expected a photo's name beside the grade {written!r}, found an empty cell")
                continue
            gradable = parse_gradable(row.get("gradable", ""))
            grade = (
                None if gradable is False or (is_ddr and as_number(written) == _DDR_UNGRADABLE) else read_grade(written)
            )
            if grade is None and not is_blank(written):
                gradable = False
            written_grades.append(written)
            split, (patient, eye) = parse_split(row.get("split", "")), _identity(row)
            photo = index.find(row["image"])
            if photo is None:
                if written or table.header is None or sum(map(bool, cells.values())) > 1:  # else a footnote
                    dataset.missing.append(f"{row['image']} ({table.name}, row {number})")
                continue
            first_number, first_grade = first_listed.setdefault(photo, (number, grade))
            if first_grade != grade:
                raise ValueError(
                    f"expected one grade for {photo}, found {written!r} here and another in row {first_number}"
                )
            # Group numbers start afresh in every data set.
            group = None if is_blank(row.get("group", "")) else f"{os.path.abspath(path.parent)}:{row['group']}"
            findings = read_findings(cells) | ({} if gradable is None else {"gradable": gradable})
            dataset.photos.append(LabelledPhoto(photo, grade, split, group, patient, eye, cells, findings))
    read_grade.check_scale(written_grades, table.name)
    dataset.unlisted = [photo for photo in on_disk if photo not in first_listed]
    return dataset


def read_id_table(path: Path, photos: list[Path], options: TableOptions) -> dict[Path, tuple[str | None, Eye | None]]:
    """Patient and eye for those of `photos` that the table names."""
    table = open_table(path, options, needs="patient")
    index = PhotoIndex(photos, path.parent)
    identities: dict[Path, tuple[str | None, Eye | None]] = {}
    absent = []
    for number, _, row in _rows(table):
        with _errors_named(table, number):
            photo, identity = index.find(row["image"]), _identity(row)
            if photo is None:
                absent.append(row["image"])
            elif identities.setdefault(photo, identity) != identity:
                raise ValueError(f"expected one patient and eye for {photo}, found {identities[photo]} and {identity}")
    if not identities:
        raise DataError(f"{table.name}: expected rows that name the photos to grade, found none that does")
    if absent:
        log.warning("In %s but not among the photos: %s", table.name, first_few(absent))
    return identities


def _rows(table: Table) -> Iterator[tuple[int, dict[str, str], dict[str, str]]]:
    """Each row's number, its cells by column key, and its cells by role."""
    header = table.header or ["image", "grade"]
    for number, cells in table.rows:
        if any(cells[len(header) :]):
            raise DataError(
                f"{table.name}, row {number}: expected {len(header)} cells, found {len(cells)}. "
                "Put quotes around a value that holds the separator."
            )
        cells = cells + [""] * (len(header) - len(cells))
        named = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        yield number, named, {role: cells[column] for role, column in table.roles.items()}


@contextmanager
def _errors_named(table: Table, number: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise DataError(f"{table.name}, row {number}: {error}") from None


def _identity(row: dict[str, str]) -> tuple[str | None, Eye | None]:
    patient = row.get("patient", "")
    return None if is_blank(patient) else patient, parse_eye(row.get("eye", ""))


def _deepdrid_grade(cells: dict[str, str]) -> str:
    """The one grade in the row: the published tables put a few in the other eye's column."""
    filled = {eye: cells[column] for eye, column in DEEPDRID_GRADES.items() if not is_blank(cells.get(column, ""))}
    if len(filled) < 2:
        return next(iter(filled.values()), "")
    _, eye = identity_from_name(Path(cells["imageid"]))
    if eye is None:
        raise ValueError("expected a grade for one eye, found one for each, and the photo's name gives no eye")
    return filled[eye]
