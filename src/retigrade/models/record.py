"""The private record of a run, in DIR.run: which photos a model has seen."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from retigrade.datasets.duplicates import Fingerprints, has_copy_in
from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.errors import ModelError
from retigrade.files import write_text
from retigrade.models.folder import Model
from retigrade.models.manifest import WEIGHTS_FILE
from retigrade.photos.find import OUTPUT_MARKER
from retigrade.photos.fingerprint import FINGERPRINT_BYTES

_RECORD_FILE = "record.json"


@dataclass(frozen=True)
class RecordedPhoto:
    file: str
    split: str
    #: In hexadecimal.
    fingerprint: str


def run_folder(model_folder: Path) -> Path:
    folder = model_folder.resolve()
    return folder.with_name(f"{folder.name}.run")


def make_run_folder(model_folder: Path) -> Path:
    folder = run_folder(model_folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()
    return folder


def save_record(model_folder: Path, weights_checksum: str, photos: Iterable[RecordedPhoto]) -> None:
    record = {"format": 1, "weights": weights_checksum, "photos": [asdict(photo) for photo in photos]}
    write_text(make_run_folder(model_folder) / _RECORD_FILE, json.dumps(record, indent=1))


def load_record(model: Model) -> list[RecordedPhoto] | None:
    """None where no record of these very weights lies beside the model."""
    path = run_folder(model.folder) / _RECORD_FILE
    if not path.exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        if record["weights"] != model.manifest.checksums[WEIGHTS_FILE]:
            return None
        return [RecordedPhoto(**photo) for photo in record["photos"]]
    except (ValueError, KeyError, TypeError) as error:
        raise ModelError(f"{path}: the training record is damaged: {error}") from None


def recorded_fingerprints(record: Iterable[RecordedPhoto], *splits: str) -> Fingerprints:
    joined = bytes.fromhex("".join(photo.fingerprint for photo in record if photo.split in splits))
    return np.frombuffer(joined, np.uint8).reshape(-1, FINGERPRINT_BYTES)


def with_recorded_splits(
    photos: list[LabelledPhoto], fingerprints: Fingerprints, record: list[RecordedPhoto]
) -> list[LabelledPhoto]:
    """Give each photo that has no split the one that it had in the recorded run."""
    splits: tuple[Split, ...] = ("train", "val", "test")
    for split in splits:
        found = has_copy_in(fingerprints, recorded_fingerprints(record, split))
        photos = [replace(p, split=split) if was and not p.split else p for p, was in zip(photos, found, strict=True)]
    return photos
