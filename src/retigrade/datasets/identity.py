"""Whose eye a photo shows, where its file name says so."""

import re
from pathlib import Path

from retigrade.datasets.values import parse_eye
from retigrade.grades import Eye

# EyePACS's 10_left and its like, and DeepDRiD's 10_l1. The digit keeps "photo_left" from being a patient.
_NAMINGS = (
    re.compile(r"((?=.*\d).+?)[_ -](left|right|od|os)(?:[_ -]?\d{1,2})?", re.IGNORECASE),
    re.compile(r"(\d+)_([lr])\d", re.IGNORECASE),
)


def identity_from_name(path: Path) -> tuple[str | None, Eye | None]:
    for naming in _NAMINGS:
        if match := naming.fullmatch(path.stem):
            return match[1], parse_eye(match[2])
    return None, None
