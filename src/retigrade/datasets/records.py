"""What a data set is once it has been read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from retigrade.grades import GRADE_COUNT, LANDMARKS, LESIONS, Eye

Split = Literal["train", "val", "test"]
#: Yes or no; a mask's file, or False where none was found; or a point, in shares of the photo's width and height.
Finding = bool | Path | tuple[float, float]
#: Those that describe the eye. A photo may also be marked `gradable` or not.
EYE_FINDINGS = ("oedema", "other_disease", *LESIONS, *LANDMARKS, "disc_mask")


@dataclass(frozen=True)
class TableOptions:
    """Say what a label table leaves ambiguous."""

    image_column: str | None = None
    grade_column: str | None = None
    patient_column: str | None = None
    eye_column: str | None = None
    sheet: str | None = None
    #: Each value of the grade column -> an ICDR grade, or "ungradable".
    grade_map: Mapping[str, int | str] | None = None
    visit_column: str | None = None
    #: Of a text table that is not UTF-8 and has no byte-order mark, by Python's name for it, such as "cp1252".
    encoding: str | None = None
    #: A regular expression for photos' names, with the named groups `patient`, `eye` and `visit`.
    name_pattern: str | None = None


@dataclass(frozen=True)
class LabelledPhoto:
    path: Path
    #: None where the grade is blank or the photo is marked ungradable.
    grade: int | None
    split: Split | None = None
    group: str | None = None
    patient: str | None = None
    eye: Eye | None = None
    #: Its whole row, by column key.
    cells: Mapping[str, str] = field(default_factory=dict)
    #: What else is known.
    findings: Mapping[str, Finding] = field(default_factory=dict)

    @property
    def is_healthy(self) -> bool:
        return self.grade == 0 and not any(self.findings.get(name) for name in ("other_disease", "oedema", *LESIONS))

    @property
    def masks(self) -> list[Path]:
        return [finding for finding in self.findings.values() if isinstance(finding, Path)]

    @property
    def source(self) -> str:
        return self.cells.get("source", "")


@dataclass
class Dataset:
    photos: list[LabelledPhoto] = field(default_factory=list)
    #: Rows whose photo or mask was not found, each as "name (table, row)".
    missing: list[str] = field(default_factory=list)
    #: Photos that no row names.
    unlisted: list[Path] = field(default_factory=list)


def grade_counts(photos: Iterable[LabelledPhoto]) -> list[int]:
    grades = [photo.grade for photo in photos]
    return [grades.count(grade) for grade in range(GRADE_COUNT)]
