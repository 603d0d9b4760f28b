"""What a data set is once it has been read."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from retigrade.datasets.acquisition import Acquisition
from retigrade.grades import GRADE_COUNT, LANDMARKS, LESIONS, Eye

Split = Literal["train", "val", "test"]
#: Yes or no; a mask's file, or False where none was found; or a point, in shares of the photo's width and height.
Finding = bool | Path | tuple[float, float]
#: Those that describe the eye. A photo may also be marked `gradable` or not.
EYE_FINDINGS = ("oedema", "other_disease", *LESIONS, *LANDMARKS, "disc_mask")


@dataclass(frozen=True)
class TableOptions:
    """Say what a table leaves ambiguous. Where each eye has its own column, name both, as in "left,right"."""

    image_column: str | None = None
    grade_column: str | None = None
    patient_column: str | None = None
    eye_column: str | None = None
    sheet: str | None = None
    #: Each value of the grade column -> an ICDR grade, "ungradable" or "unknown".
    grade_map: Mapping[str, int | str] | None = None
    visit_column: str | None = None
    #: Of a text table that is not UTF-8 and has no byte-order mark, by Python's name for it, such as "cp1252".
    encoding: str | None = None
    #: A regular expression for photos' names, with the named groups `patient`, `eye` and `visit`.
    name_pattern: str | None = None
    #: Each value of the eye column -> "left" or "right".
    eye_map: Mapping[str, str] | None = None


@dataclass(frozen=True)
class LabelledPhoto:
    """A photo and all that its table or folder says about it."""

    path: Path
    #: None where the grade is blank or the photo is marked ungradable.
    grade: int | None
    split: Split | None = None
    group: str | None = None
    acquisition: Acquisition = field(default_factory=Acquisition)
    #: Its whole row, by column key.
    cells: Mapping[str, str] = field(default_factory=dict)
    #: What else is known.
    findings: Mapping[str, Finding] = field(default_factory=dict)
    #: The data set that it came in, named after its first table. It stands in for a source in splits.
    origin: str = ""
    #: Whether that data set numbers its patients from 1, as another one that was read with it does.
    has_own_numbering: bool = False

    @property
    def patient(self) -> str | None:
        """The id as it was written. `splits.patient_keys` tells who is who."""
        return self.acquisition.patient

    @property
    def eye(self) -> Eye | None:
        """None where nothing says."""
        return self.acquisition.eye

    @property
    def is_healthy(self) -> bool:
        """Whether it has grade 0 and no other finding of disease."""
        return self.grade == 0 and not any(self.findings.get(name) for name in ("other_disease", "oedema", *LESIONS))

    @property
    def masks(self) -> list[Path]:
        """The files among its findings."""
        return [finding for finding in self.findings.values() if isinstance(finding, Path)]

    @property
    def source(self) -> str:
        """Empty where its table names none."""
        return self.acquisition.source or ""

    def with_source(self, source: str) -> Self:
        """The same photo, from `source` unless it has one already."""
        return replace(self, acquisition=replace(self.acquisition, source=self.source or source))


@dataclass(frozen=True)
class Missing:
    """A photo or mask that a row names, but that is not there."""

    name: str
    #: The table and row.
    where: str
    split: Split | None = None

    def __str__(self) -> str:
        return f"{self.name} ({self.where})"


@dataclass(frozen=True)
class TableReading:
    """Which sheet and columns of a table were used."""

    file: str
    sheet: str | None
    #: Each role, such as `grade`, and the heading of its column.
    columns: Mapping[str, str]

    @property
    def name(self) -> str:
        """The file, and the sheet if it has one."""
        return self.file if self.sheet is None else f"{self.file}, sheet {self.sheet!r}"

    def __str__(self) -> str:
        return f"{self.name}: " + ", ".join(f"{role} from {heading!r}" for role, heading in self.columns.items())


@dataclass
class Dataset:
    """The labelled photos of some tables or folders, and what did not match up."""

    photos: list[LabelledPhoto] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    #: Photos that no row names.
    unlisted: list[Path] = field(default_factory=list)
    tables: list[TableReading] = field(default_factory=list)

    def only(self, split: str | None) -> Self:
        """The photos of one split, whether found or missing."""
        photos = [photo for photo in self.photos if photo.split == split]
        return replace(self, photos=photos, missing=[row for row in self.missing if row.split == split])


def grade_counts(photos: Iterable[LabelledPhoto]) -> list[int]:
    """How many have each grade, from 0 to 4."""
    grades = [photo.grade for photo in photos]
    return [grades.count(grade) for grade in range(GRADE_COUNT)]
