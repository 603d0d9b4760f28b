"""A folder with one subfolder per grade -> labelled photos."""

from pathlib import Path

from retigrade.datasets.records import Dataset, LabelledPhoto, TableOptions
from retigrade.datasets.scales import GradeReader
from retigrade.datasets.values import split_named
from retigrade.errors import DataError
from retigrade.photos.find import TABLE_SUFFIXES, list_folder
from retigrade.progress import first_few


def read_grade_folders(folder: Path, options: TableOptions) -> Dataset:
    """The grade folders may lie inside `train`, `val` and `test` folders."""
    listing = list_folder(folder)
    tables = [path for path in listing.passed_over if path.suffix.lower() in TABLE_SUFFIXES]
    hint = f" If the grades are in a table, give that instead: {first_few(tables)}" if tables else ""
    read_grade = GradeReader(options.grade_map)
    dataset = Dataset()
    for photo in listing.photos:
        folders = photo.relative_to(folder).parts[:-1]
        split = split_named(folders[0]) if folders else None
        below_split = folders[1:] if split else folders
        if not below_split:
            dataset.unlisted.append(photo)
            continue
        try:
            grade = read_grade(below_split[0])
        except ValueError as error:
            raise DataError(f"{folder}: each subfolder must be named for a grade: {error}.{hint}") from None
        dataset.photos.append(
            LabelledPhoto(photo, None, split, findings={"gradable": False})
            if grade == "ungradable"
            else LabelledPhoto(photo, grade, split)
        )
    if not dataset.photos:
        raise DataError(
            f"{folder}: expected photos in one subfolder per grade (0-4, or No_DR, Mild...), found none.{hint}"
        )
    read_grade.check_scale(str(folder))
    return dataset
