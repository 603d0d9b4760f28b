"""Whose eye a photo shows."""

from pathlib import Path

from retigrade.datasets.acquisition import Acquisition, acquire
from retigrade.datasets.names import read_name
from retigrade.grades import Eye
from retigrade.photos.read import PhotoSource


def identify(
    photo: PhotoSource, name: Path | None, patient: str | None = None, eye: Eye | None = None
) -> tuple[str | None, Eye | None]:
    found = acquire(photo, name, Acquisition(patient=patient, eye=eye))
    return found.patient, found.eye


def identity_from_name(path: Path) -> tuple[str | None, Eye | None]:
    named = read_name(path.stem)
    return named.patient, named.eye
