"""Fit a threshold for each of a model's outputs besides referral."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from retigrade.datasets.records import LabelledPhoto
from retigrade.evaluation.calibration import loosened_on_evidence, threshold_for_sensitivity, threshold_for_specificity
from retigrade.grades import FIRST_SEVERE_GRADE, LESIONS
from retigrade.grading.probabilities import Floats, sigmoid

#: What an output starts with, until there are enough photos to fit it.
FIRST_THRESHOLDS = dict.fromkeys(("urgent", "oedema", "other_disease", "eye", *LESIONS), 0.5) | {"landmarks": 0.15}

_SENSITIVITY = {"urgent": 0.89, "oedema": 0.9}
_FEWEST_POSITIVES, _FEWEST_NEGATIVES = 20, 100
_HEALTHY_UNMARKED = 0.97  # for each kind of lesion
_WITHOUT_LASER = 0.995
_LOWEST_FOR_LESIONS = 0.4
_LEAST_AUC, _LEAST_AVERAGE_PRECISION = 0.8, 0.3
_MOST_LANDMARK_ERROR = 0.04  # of the field's width: about a quarter of a disc
# A threshold moves with the photos nearest to it, if enough lie within reach, in logits.
_NEAREST, _FEWEST_NEAR, _REACH = 20, 8, 3


def starting_thresholds(
    outputs: Collection[str], inherited: Mapping[str, float], metrics: Mapping[str, float]
) -> dict[str, float]:
    """For the outputs whose validation figure is good enough; one with no figure needs an inherited threshold."""
    known = {name: value for name, value in metrics.items() if not math.isnan(value)}
    verdicts = {n: known[f"{n}_auc"] >= _LEAST_AUC for n in FIRST_THRESHOLDS if f"{n}_auc" in known}
    verdicts |= {n: known[f"{n}_ap"] >= _LEAST_AVERAGE_PRECISION for n in LESIONS if f"{n}_ap" in known}
    if "fovea_error" in known and "disc_error" in known:
        verdicts["landmarks"] = max(known["fovea_error"], known["disc_error"]) <= _MOST_LANDMARK_ERROR
    used = [name for name in outputs if verdicts.get(name, name in inherited or name == "urgent")]
    return {name: inherited.get(name, FIRST_THRESHOLDS[name]) for name in used}


def carried_thresholds(
    thresholds: Mapping[str, float], before: Sequence[Mapping[str, float]], after: Sequence[Mapping[str, float]]
) -> dict[str, float]:
    """A starting model's thresholds for its fine-tuned self, from the same photos' strengths under each.

    A head with no labels keeps its ranking but drifts, so its threshold must drift with it. This needs no labels.
    """
    carried = dict(thresholds)
    for name in {"oedema", *LESIONS} & thresholds.keys() & before[0].keys() & after[0].keys():
        was, now = (_logit([found[name] for found in each]) for each in (before, after))
        threshold = _logit(thresholds[name])
        distances = np.abs(was - threshold)
        near = [at for at in np.argsort(distances)[:_NEAREST] if distances[at] <= _REACH]
        if len(near) >= _FEWEST_NEAR:
            carried[name] = round(float(sigmoid(threshold + np.median((now - was)[near]))), 4)
    return carried


def _logit(probabilities: float | list[float]) -> Floats:
    clipped = np.clip(probabilities, 1e-6, 1 - 1e-6)
    return np.asarray(np.log(clipped / (1 - clipped)))


def fitted_on(name: str, photo: LabelledPhoto) -> bool:
    """Whether this photo's strength counts toward that threshold."""
    if name == "urgent":
        return (photo.grade or 0) >= FIRST_SEVERE_GRADE
    if name == "oedema":
        return photo.findings.get("oedema") is True
    return photo.grade == 0 if name == "laser_scars" else name in LESIONS and photo.is_healthy


def fit_threshold(name: str, strengths: Floats) -> float | None:
    """From the strengths of the photos that it is `fitted_on`; None if they are too few."""
    if name in _SENSITIVITY and len(strengths) >= _FEWEST_POSITIVES:
        return threshold_for_sensitivity(strengths, _SENSITIVITY[name])
    if name in LESIONS and len(strengths) >= _FEWEST_NEGATIVES:
        share = _WITHOUT_LASER if name == "laser_scars" else _HEALTHY_UNMARKED
        return max(_LOWEST_FOR_LESIONS, threshold_for_specificity(strengths, share))
    return None


def refit_thresholds(
    thresholds: Mapping[str, float],
    photos: Sequence[LabelledPhoto],
    strengths: Sequence[Mapping[str, float]],
    source: str = "",
    cautious: bool = False,
) -> dict[str, float]:
    """One that too few photos are labelled for stays as it is. `source` is trusted most, where it has enough.

    If `cautious`, those for urgency and oedema rise only on evidence.
    """
    refitted = dict(thresholds)
    for name, earlier in thresholds.items():
        used = [at for at, photo in enumerate(photos) if fitted_on(name, photo)]
        values = np.array([strengths[at][name] for at in used])
        is_trusted = np.array([bool(source) and photos[at].source == source for at in used], bool)
        values = values[~is_trusted] if name == "urgent" else values
        fits = [fit_threshold(name, values[is_trusted])] if name != "urgent" else []
        if found := [fit for fit in (*fits, fit_threshold(name, values)) if fit is not None]:
            refitted[name] = max(found) if name in LESIONS else found[0]
            if cautious and name in _SENSITIVITY:
                refitted[name] = loosened_on_evidence(refitted[name], earlier, values, _SENSITIVITY[name])
    return refitted
