"""The private record of a run, in DIR.run: which photos and patients a model has seen."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.duplicates import Fingerprints, copies_between, has_copy_in
from retigrade.datasets.names import id_key
from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.errors import ModelError
from retigrade.files import private_folder
from retigrade.models.folder import RECORD_FILE, Model, checksum, load_model, run_folder
from retigrade.models.manifest import MEMBERS_FOLDER
from retigrade.photos.fingerprint import FINGERPRINT_BYTES

Extent = Literal["whole", "partial", "none"]

#: The record of a model that is being saved. It becomes `RECORD_FILE` once the model is in place.
NEXT_RECORD_FILE = "next-record.json"
#: The built-in model's record, which is public, as its photos are.
PUBLIC_RECORD = Path(__file__).parent / "public_record"

_RUN_FILES = (
    *("*record.json", "run.json", "done.json", "checkpoint.*", "metrics.csv", "learning-curves.png", "report.html"),
    *("*cache", "stages", "folds", "out-of-fold", "kits", "sites", "sites.json"),
)
_MOST_SEEN_FIRST: tuple[Split, ...] = ("train", "val", "test")


class RecordedPhoto(NamedTuple):
    """One photo of a run. Format 1 holds only the first three fields."""

    #: Blank for the built-in model's photos.
    file: str
    split: Split
    #: In hexadecimal.
    fingerprint: str
    source: str = ""
    patient: str = ""
    group: str = ""
    #: Shared by the photos that were split together.
    run: str = ""

    @property
    def is_public(self) -> bool:
        """Whether it is one of the built-in model's."""
        return not self.file


@dataclass(frozen=True)
class Record:
    """What a model learned from, was tuned on, and keeps for testing."""

    #: "partial" where the model also learned at other sites, or from a model that had no record.
    extent: Extent = "whole"
    photos: list[RecordedPhoto] = field(default_factory=list)

    @classmethod
    def union(cls, records: Sequence[Record]) -> Record:
        """What a model has seen that learned from all of theirs."""
        extents = {record.extent for record in records} or {"whole"}
        photos = list(dict.fromkeys(photo for record in records for photo in record.photos))
        return cls(extents.pop() if len(extents) == 1 else "partial", photos)

    @cached_property
    def _fingerprints(self) -> Fingerprints:
        joined = bytes.fromhex("".join(photo.fingerprint for photo in self.photos))
        return np.frombuffer(joined, np.uint8).reshape(-1, FINGERPRINT_BYTES)

    @cached_property
    def _by_id(self) -> dict[tuple[str, str], dict[object, RecordedPhoto]]:
        """One photo stands for all of a patient's or group's that differ only in their pixels."""
        by_id: dict[tuple[str, str], dict[object, RecordedPhoto]] = defaultdict(dict)
        for photo in self.photos:
            for tie in _ids(photo):
                by_id[tie][photo.split, photo.source, photo.run] = photo
        return by_id

    def has_copy(self, fingerprints: Fingerprints) -> NDArray[np.bool_]:
        """Whether each of these photos is recorded, in any split."""
        return has_copy_in(fingerprints, self._fingerprints)

    def matches(self, photos: Sequence[LabelledPhoto], fingerprints: Fingerprints) -> list[list[RecordedPhoto]]:
        """For each photo: its recorded copies, and a recorded photo of its patient or group for each split.

        Many clinics have a patient 10. An id counts where the two sources have one name, or where a copy with the same
        id shows that they are one. A photo with no source may be of any of the user's own, but not of a public one.
        """
        found: list[list[RecordedPhoto]] = [[] for _ in photos]
        for rows, columns in copies_between(fingerprints, self._fingerprints):
            for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
                found[row].append(self.photos[column])
        placed = [[c for c in copies if _ids(c) & _ids(photo)] for photo, copies in zip(photos, found, strict=True)]
        same = {(photo.source, copy.source) for photo, copies in zip(photos, placed, strict=True) for copy in copies}
        for photo, copies, matched in zip(photos, placed, found, strict=True):
            for other in (other for tie in _ids(photo) for other in self._by_id.get(tie, {}).values()):
                is_named_alike = photo.source.casefold() == other.source.casefold() != ""
                is_unstated = not (other.is_public or photo.source)
                # A run that split this very photo knew better which of its tables' ids were one patient.
                if (is_named_alike or is_unstated or (photo.source, other.source) in same) and not any(
                    copy.run == other.run for copy in copies
                ):
                    matched.append(other)
        return found

    def splits_of(self, photos: Sequence[LabelledPhoto], fingerprints: Fingerprints) -> list[Split | None]:
        """The split in which the model saw the most of each photo or its patient; None for one that is new to it."""
        return [_most_seen(matched) for matched in self.matches(photos, fingerprints)]

    def fill_splits(self, photos: list[LabelledPhoto], fingerprints: Fingerprints) -> list[LabelledPhoto]:
        """Before more is fitted: give each photo that has no split the one that it or its patient had.

        Whoever brings mainly the built-in model's held-out photos means to fit on them, so those are split afresh.
        """
        matches = self.matches(photos, fingerprints)
        public = [_most_seen(matched) for matched in matches if any(other.is_public for other in matched)]
        if public.count("train") < len(public) / 2:
            matches = [[m for m in matched if m.split == "train" or not m.is_public] for matched in matches]
        return [replace(p, split=p.split or _most_seen(matched)) for p, matched in zip(photos, matches, strict=True)]

    def extended(
        self, photos: Sequence[LabelledPhoto], splits: Iterable[Split | None], fingerprints: Fingerprints
    ) -> Record:
        """With these photos too, except those whose split is None."""
        run = checksum(fingerprints.tobytes())[:8]
        added = [
            RecordedPhoto(str(p.path), split, bits.tobytes().hex(), p.source, _patient_of(p), p.group or "", run)
            for p, split, bits in zip(photos, splits, fingerprints, strict=True)
            if split
        ]
        return Record("whole" if self.extent == "whole" else "partial", list(dict.fromkeys(self.photos + added)))

    def as_json(self, weights_checksum: str, manifest_checksum: str) -> str:
        """The text of its file, for the model with these checksums."""
        photos = [{name: value for name, value in photo._asdict().items() if value} for photo in self.photos]
        heading = {"format": 2, "weights": weights_checksum, "manifest": manifest_checksum, "extent": self.extent}
        return json.dumps(heading | {"photos": photos})


def make_run_folder(model_folder: Path) -> Path:
    """Make it, or make it private. Raises RetigradeError if files of the user's would be replaced in it."""
    return private_folder(run_folder(model_folder), _RUN_FILES)


def load_record(model: Model) -> Record:
    """Its extent is "none" where no record of these very weights is found. Raises ModelError for a damaged one."""
    folder, weights = model.folder.resolve(), model.manifest.weights_checksum
    is_member = folder.parent.name == MEMBERS_FOLDER and not run_folder(folder).exists()
    for name in (NEXT_RECORD_FILE, RECORD_FILE):
        path = run_folder(folder.parent.parent if is_member else folder) / name
        try:
            written = json.loads(path.read_bytes())
            if weights in written["weights"]:
                return Record(written["extent"], [RecordedPhoto(**{"file": ""} | p) for p in written["photos"]])
        except FileNotFoundError, NotADirectoryError, PermissionError:  # another user's record is private to them
            continue
        except (ValueError, KeyError, TypeError) as error:
            raise ModelError(f"{path}: the training record is damaged: {error}") from None
    if weights != (PUBLIC_RECORD / "weights.txt").read_text().strip():
        return Record("none")
    # A copy that was calibrated has seen more.
    is_unchanged = model.manifest.calibration == load_model().manifest.calibration
    return Record("whole" if is_unchanged else "partial", _public_photos())


@cache
def _public_photos() -> list[RecordedPhoto]:
    with (PUBLIC_RECORD / "photos.csv").open(encoding="utf-8", newline="") as file:
        rows = zip(csv.DictReader(file), np.load(PUBLIC_RECORD / "fingerprints.npy"), strict=True)
        return [RecordedPhoto("", fingerprint=bits.tobytes().hex(), **row) for row, bits in rows]  # type: ignore[arg-type]


def _ids(photo: LabelledPhoto | RecordedPhoto) -> set[tuple[str, str]]:
    patient = photo.patient if isinstance(photo, RecordedPhoto) else _patient_of(photo)
    return {(kind, id_key(name)) for kind, name in (("patient", patient), ("group", photo.group)) if name}


def _patient_of(photo: LabelledPhoto) -> str:
    return photo.acquisition.patient_key or ""


def _most_seen(matched: list[RecordedPhoto]) -> Split | None:
    return min((photo.split for photo in matched), key=_MOST_SEEN_FIRST.index, default=None)
