"""The private record of a run, in DIR.run: which photos a model has seen."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from retigrade.datasets.duplicates import Fingerprints, has_copy_in
from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.errors import ModelError
from retigrade.files import write_text
from retigrade.models.folder import Model
from retigrade.models.manifest import MEMBERS_FOLDER
from retigrade.photos.find import OUTPUT_MARKER
from retigrade.photos.fingerprint import FINGERPRINT_BYTES

_RECORD_FILE = "record.json"


@dataclass(frozen=True)
class RecordedPhoto:
    file: str
    split: Split
    #: In hexadecimal.
    fingerprint: str


@dataclass(frozen=True)
class Record:
    #: "partial" where the model also learned at other sites, or from a model that had no record.
    extent: Literal["whole", "partial", "none"] = "whole"
    photos: list[RecordedPhoto] = field(default_factory=list)

    @classmethod
    def union(cls, records: Sequence["Record"]) -> "Record":
        """What a model has seen that learned from all of theirs."""
        extents = {record.extent for record in records} or {"whole"}
        photos = list(dict.fromkeys(photo for record in records for photo in record.photos))
        return cls(extents.pop() if len(extents) == 1 else "partial", photos)

    def fingerprints(self, *splits: str) -> Fingerprints:
        joined = bytes.fromhex("".join(photo.fingerprint for photo in self.photos if photo.split in splits))
        return np.frombuffer(joined, np.uint8).reshape(-1, FINGERPRINT_BYTES)

    def fill_splits(self, photos: list[LabelledPhoto], fingerprints: Fingerprints) -> list[LabelledPhoto]:
        """Give each photo that has no split the one that it had in the recorded run."""
        splits: tuple[Split, ...] = ("train", "val", "test")
        for split in splits:
            found = has_copy_in(fingerprints, self.fingerprints(split))
            photos = [
                replace(p, split=split) if was and not p.split else p for p, was in zip(photos, found, strict=True)
            ]
        return photos

    def extended(
        self, photos: Sequence[LabelledPhoto], splits: Iterable[Split | None], fingerprints: Fingerprints
    ) -> "Record":
        added = [
            RecordedPhoto(str(photo.path), split, fingerprint.tobytes().hex())
            for photo, split, fingerprint in zip(photos, splits, fingerprints, strict=True)
            if split
        ]
        return Record("whole" if self.extent == "whole" else "partial", list(dict.fromkeys(self.photos + added)))


def run_folder(model_folder: Path) -> Path:
    folder = model_folder.resolve()
    return folder.with_name(f"{folder.name}.run")


def make_run_folder(model_folder: Path) -> Path:
    folder = run_folder(model_folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()
    return folder


def save_record(model_folder: Path, weights_checksum: str, record: Record) -> None:
    written = {"format": 1, "weights": weights_checksum} | asdict(record)
    write_text(make_run_folder(model_folder) / _RECORD_FILE, json.dumps(written, indent=1))


def load_record(model: Model) -> Record:
    """Its extent is "none" where no record of these very weights lies beside the model."""
    folder = model.folder.resolve()
    is_member = folder.parent.name == MEMBERS_FOLDER and not run_folder(folder).exists()
    path = run_folder(folder.parent.parent if is_member else folder) / _RECORD_FILE
    try:
        written = json.loads(path.read_bytes())
        if model.manifest.weights_checksum not in written["weights"]:
            return Record("none")
        return Record(written["extent"], [RecordedPhoto(**photo) for photo in written["photos"]])
    except (FileNotFoundError, PermissionError):  # another user's record is private to them
        return Record("none")
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: the training record is damaged: {error}") from None
