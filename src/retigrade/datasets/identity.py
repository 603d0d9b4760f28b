"""Whose eye a photo shows."""

import re
from pathlib import Path

from retigrade.datasets.values import parse_eye
from retigrade.grades import Eye
from retigrade.photos.read import PhotoSource, read_dicom_identity

# EyePACS's 10_left and its like, and DeepDRiD's 10_l1. The digit keeps "photo_left" from being a patient.
_NAMINGS = (
    re.compile(r"((?=.*\d).+?)[_ -](left|right|od|os)(?:[_ -]?\d{1,2})?", re.IGNORECASE),
    re.compile(r"(\d+)_([lr])\d", re.IGNORECASE),
)


def identify(
    photo: PhotoSource, name: Path | None, patient: str | None = None, eye: Eye | None = None
) -> tuple[str | None, Eye | None]:
    """Each of patient and eye as given, else from DICOM, else from the file's name."""
    if patient and eye:
        return patient, eye
    dicom_patient, dicom_eye = read_dicom_identity(photo)
    named_patient, named_eye = identity_from_name(name) if name else (None, None)
    return patient or dicom_patient or named_patient, eye or dicom_eye or named_eye


def identity_from_name(path: Path) -> tuple[str | None, Eye | None]:
    for naming in _NAMINGS:
        if match := naming.fullmatch(path.stem):
            return match[1], parse_eye(match[2])
    return None, None
