"""A label table -> labelled photos."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from retigrade.datasets.columns import Row, Table, open_table
from retigrade.datasets.findings import FindingsReader
from retigrade.datasets.headings import is_deepdrid
from retigrade.datasets.locate import PhotoIndex
from retigrade.datasets.names import read_name
from retigrade.datasets.records import Dataset, LabelledPhoto, Missing, Split, TableOptions
from retigrade.datasets.rivals import question_grade_column, question_photo_column
from retigrade.datasets.scales import Grade, GradeReader
from retigrade.datasets.values import EyeReader, as_number, is_blank, parse_gradable, parse_id, parse_split
from retigrade.grades import EYES, Eye
from retigrade.photos.find import list_folder

_DDR_UNGRADABLE = 5


def read_label_table(path: Path, options: TableOptions) -> Dataset:
    """Each photo's acquisition holds only what the table states. Raises DataError on whatever is unclear."""
    table = open_table(path, options, needs="grade")
    on_disk = list_folder(path.parent).photos
    index = index_for(table, on_disk, options)
    if not options.grade_column:
        question_grade_column(table)
    reader = _LabelReader(table, index, options)
    first_listed: dict[Path, tuple[int, int | None]] = {}
    photos = []
    for row in table.rows:
        with row.errors_named():
            if (photo := reader.read(row)) is None:
                continue
        number, grade = first_listed.setdefault(photo.path, (row.number, photo.grade))
        if grade != photo.grade:
            raise row.error(f"expected one grade for {photo.path}, found one here and another in row {number}")
        photos.append(photo)
    reader.read_grade.check_scale(table.reading.name)
    findings = {name: table.heading(column) for name, column in reader.read_findings.columns(table.layouts[0].headings)}
    reading = replace(table.reading, columns={**table.reading.columns, **findings})
    return Dataset(photos, reader.missing, [photo for photo in on_disk if photo not in first_listed], [reading])


def index_for(table: Table, photos: list[Path], options: TableOptions) -> PhotoIndex:
    """What finds the table's names among `photos`. Raises DataError where its column of photos is in doubt."""
    index = PhotoIndex(photos, table.path.parent, {row.photo_name for row in table.rows} - {""})
    if not options.image_column:
        question_photo_column(table, index)
    return index


class _LabelReader:
    def __init__(self, table: Table, index: PhotoIndex, options: TableOptions) -> None:
        self.read_grade = GradeReader(options.grade_map)
        self.read_findings = FindingsReader(row.cells for row in table.rows)
        self.missing: list[Missing] = []
        self._read_eye = EyeReader(options.eye_map)
        self._index = index
        self._path = os.path.abspath(table.path)
        # Without a 0 beside it, a 5 may as well be the top of a 1-5 scale.
        is_list = table.header is None and not options.grade_map
        self._is_ddr = is_list and any(as_number(row["grade"]) == 0 for row in table.rows)

    def read(self, row: Row) -> LabelledPhoto | None:
        """None where the row has no photo, or that is missing."""
        if not (name := row.photo_name) and row.is_note and is_blank(row["grade"]):
            return None
        stated = row.stated(self._read_eye)
        role = _grade_role(row, stated.eye)
        if not name:
            # An eye with no photo may well have a grade from another kind of examination.
            if role and not is_blank(row[role]) and not row.layout.eye:
                raise row.error(f"expected a photo's name beside the grade {row[role]!r}, found {row['image']!r}")
            return None
        answers = {row.read(column, partial(parse_gradable, column=column)) for column in ("gradable", "ungradable")}
        grade = "ungradable" if False in answers else self._grade(row, role)
        split, group = row.read("split", parse_split), self._group(row)
        if (path := self._index.find(name)) is None:
            if not row.is_note:
                self.missing.append(Missing(name, row.where, split))
            return None
        findings = self.read_findings(row.cells, partial(self._find_mask, row, split))
        if grade == "ungradable" or True in answers:
            findings["gradable"] = grade != "ungradable"
        return LabelledPhoto(path, None if grade == "ungradable" else grade, split, group, stated, row.cells, findings)

    def _grade(self, row: Row, role: str | None) -> Grade:
        if role is None:
            return None
        if self._is_ddr and as_number(row[role]) == _DDR_UNGRADABLE:
            return "ungradable"
        return row.read(role, self.read_grade)

    def _group(self, row: Row) -> str | None:
        if group := row.read("group", parse_id):
            return f"{os.path.dirname(self._path)}:{group}"  # group numbers start afresh in every folder
        return f"{self._path}, row {row.number}" if row.layout.eye else None  # the two eyes of one person

    def _find_mask(self, row: Row, split: Split | None, name: str) -> Path | None:
        if (mask := self._index.find(name)) is None:
            self.missing.append(Missing(name, row.where, split))
        return mask


def _grade_role(row: Row, eye: Eye | None) -> str | None:
    """Which column holds the photo's grade. None in a table of findings alone."""
    if "grade" in row.layout.roles:
        return "grade"
    if "left grade" not in row.layout.roles:
        return None
    filled = [side for side in EYES if not is_blank(row[f"{side} grade"])]
    eye = eye or read_name(Path(row["image"]).stem).eye
    # DeepDRiD's tables put a few grades in the other eye's column.
    if len(filled) == 1 and (eye is None or is_deepdrid(row.cells)):
        eye = filled[0]
    if filled and eye is None:
        raise ValueError("expected a grade for one eye, found one for each, and nothing gives the photo's eye")
    return eye and f"{eye} grade"
