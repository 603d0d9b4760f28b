"""Fit a threshold for each of a model's outputs besides referral."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from retigrade.datasets.records import LabelledPhoto
from retigrade.evaluation.calibration import threshold_for_sensitivity, threshold_for_specificity
from retigrade.grades import FIRST_SEVERE_GRADE, LESIONS
from retigrade.grading.probabilities import Floats

#: What an output starts with, until there are enough photos to fit it.
FIRST_THRESHOLDS = dict.fromkeys(("urgent", "oedema", "other_disease", "eye", *LESIONS), 0.5) | {"landmarks": 0.15}

_SENSITIVITY = {"urgent": 0.89, "oedema": 0.9}
_FEWEST_POSITIVES, _FEWEST_NEGATIVES = 20, 100
_HEALTHY_UNMARKED = 0.97  # for each kind of lesion
_WITHOUT_LASER = 0.995
_LOWEST_FOR_LESIONS = 0.4
_LEAST_AUC, _LEAST_AVERAGE_PRECISION = 0.8, 0.3
_MOST_LANDMARK_ERROR = 0.04  # of the field's width: about a quarter of a disc


def starting_thresholds(
    outputs: Collection[str], inherited: Mapping[str, float], figures: Mapping[str, float]
) -> dict[str, float]:
    """For the outputs whose validation figure is good enough; one with no figure needs an inherited threshold."""
    known = {name: value for name, value in figures.items() if not math.isnan(value)}
    verdicts = {n: known[f"{n}_auc"] >= _LEAST_AUC for n in FIRST_THRESHOLDS if f"{n}_auc" in known}
    verdicts |= {n: known[f"{n}_ap"] >= _LEAST_AVERAGE_PRECISION for n in LESIONS if f"{n}_ap" in known}
    if "fovea_error" in known and "disc_error" in known:
        verdicts["landmarks"] = max(known["fovea_error"], known["disc_error"]) <= _MOST_LANDMARK_ERROR
    used = [name for name in outputs if verdicts.get(name, name in inherited or name == "urgent")]
    return {name: inherited.get(name, FIRST_THRESHOLDS[name]) for name in used}


def refit_thresholds(
    thresholds: Mapping[str, float],
    photos: Sequence[LabelledPhoto],
    strengths: Sequence[Mapping[str, float]],
    source: str = "",
) -> dict[str, float]:
    """One that too few photos are labelled for stays as it is. `source` is trusted most, where it has enough."""

    def among(name: str, wanted: Callable[[LabelledPhoto], bool], only: str = "") -> Floats:
        pairs = zip(photos, strengths, strict=True)
        return np.array([found[name] for photo, found in pairs if wanted(photo) and only in ("", photo.source)])

    fitted = dict(thresholds)
    for name in thresholds:
        if name == "urgent":
            positives = among(
                name, lambda photo: (photo.grade or 0) >= FIRST_SEVERE_GRADE and not (source and photo.source == source)
            )
        elif name == "oedema":
            trusted = among(name, _has_oedema, source)
            positives = trusted if len(trusted) >= _FEWEST_POSITIVES else among(name, _has_oedema)
        if name in _SENSITIVITY and len(positives) >= _FEWEST_POSITIVES:
            fitted[name] = threshold_for_sensitivity(positives, _SENSITIVITY[name])
        if name in LESIONS:
            wanted, share = (
                (_has_grade_0, _WITHOUT_LASER) if name == "laser_scars" else (_is_healthy, _HEALTHY_UNMARKED)
            )
            parts = [part for only in {"", source} if len(part := among(name, wanted, only)) >= _FEWEST_NEGATIVES]
            if parts:
                fitted[name] = max(_LOWEST_FOR_LESIONS, *(threshold_for_specificity(part, share) for part in parts))
    return fitted


def _has_oedema(photo: LabelledPhoto) -> bool:
    return photo.findings.get("oedema") is True


def _has_grade_0(photo: LabelledPhoto) -> bool:
    return photo.grade == 0


def _is_healthy(photo: LabelledPhoto) -> bool:
    return photo.is_healthy
