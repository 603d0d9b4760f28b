"""Figures for what a model says besides the grade, wherever the photos are labelled for it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retigrade.datasets.records import LabelledPhoto
from retigrade.errors import DataError, UnreadablePhotoError
from retigrade.evaluation.metrics import Metrics, area_under_roc, average_precision, ranks_of, screening_metrics
from retigrade.grades import FIRST_REFERABLE_GRADE, FIRST_SEVERE_GRADE, GRADE_COUNT, LANDMARKS, LESIONS
from retigrade.grading.probabilities import Floats
from retigrade.photos.field import Box
from retigrade.photos.masks import on_grid, prepare_mask, read_mask
from retigrade.screening.result import Result

#: By kind of lesion: each cell's probability, and whether the mask touches it. By landmark: the error.
Measured = dict[str, tuple[Floats, NDArray[np.bool_]] | float]

_DISC_DIAMETER = 0.4  # of the distance from disc to fovea
_USUAL_DISC_DIAMETER = 0.13  # of the field's width, for a photo that marks only one of the two


def labelled_mask(file: Path, photo_aspect: float, box: Box, size: int) -> NDArray[np.bool_]:
    """A photo's mask, cut out as the photo was. Raises DataError if it cannot be that photo's."""
    try:
        return prepare_mask(read_mask(file, photo_aspect), box, size)
    except UnreadablePhotoError as error:
        raise DataError(f"{file}: cannot be used as a mask: {error}") from None


def measure_marks(photo: LabelledPhoto, result: Result) -> Measured:
    """Compare a result that still has its pictures with the photo's masks and points."""
    measured: Measured = {}
    if not (prepared := result.prepared) or result.status != "graded":
        return measured
    for kind in result.lesions.keys() & photo.findings.keys():
        found, file = result.lesions[kind], photo.findings[kind]
        truth = np.zeros(found.shape, bool)
        if isinstance(file, Path):
            truth = on_grid(labelled_mask(file, prepared.photo_aspect, prepared.box, len(prepared.pixels)), len(found))
        measured[kind] = found.ravel(), truth.ravel()
    scale = np.array([prepared.photo_aspect, 1])
    marked = {name: scale * point for name in LANDMARKS if isinstance(point := photo.findings.get(name), tuple)}
    apart = math.dist(*marked.values()) if len(marked) == 2 else 0
    field_width = (prepared.box[2] - prepared.box[0]) * scale[0]
    diameter = _DISC_DIAMETER * apart if apart else _USUAL_DISC_DIAMETER * field_width
    for name, place in marked.items() if result.view else ():
        seen = getattr(result, name)
        measured[name] = math.dist(scale * seen, place) / diameter if seen else math.inf
    return measured


def output_metrics(
    photos: Sequence[LabelledPhoto], results: Sequence[Result], marks: Sequence[Measured]
) -> dict[str, dict[str, Any]]:
    """By output. Each says how many `photos` it rests on: those with both a label and an answer."""
    pairs = list(zip(photos, results, strict=True))
    severe = [(p.grade >= FIRST_SEVERE_GRADE, r.urgent, r.p_urgent) for p, r in pairs if p.grade is not None]
    either = [
        (p.grade >= FIRST_REFERABLE_GRADE or p.findings["oedema"], r.refer, None)
        for p, r in pairs
        if p.grade is not None and "oedema" in p.findings
    ]
    metrics: dict[str, dict[str, Any]] = {
        "referable_or_oedema": _yes_no(either),
        "urgent": _yes_no(severe),
        "oedema": _yes_no([(p.findings.get("oedema"), r.oedema, r.p_oedema) for p, r in pairs]),
        "other_disease": _yes_no([(p.findings.get("other_disease"), None, r.p_other_disease) for p, r in pairs]),
    }
    for grade in range(GRADE_COUNT) if metrics["urgent"] else ():
        if flags := [bool(result.urgent) for photo, result in pairs if photo.grade == grade]:
            metrics["urgent"][f"share_of_grade_{grade}"] = float(np.mean(flags))
    if agree := [photo.eye == result.eye_seen for photo, result in pairs if photo.eye and result.eye_seen]:
        metrics["eye_seen"] = {"photos": len(agree), "accuracy": float(np.mean(agree))}
    for name in (*LESIONS, *LANDMARKS):
        if found := [measured[name] for measured in marks if name in measured]:
            metrics[name] = {"photos": len(found), **(_lesion(found) if name in LESIONS else _landmark(found))}
    return {
        output: {name: value if math.isfinite(value) else None for name, value in part.items()}
        for output, part in metrics.items()
        if part
    }


def _yes_no(rows: Sequence[tuple[object, bool | None, float | None]]) -> Metrics:
    """From each photo's truth, answer and probability."""
    known = [row for row in rows if row[0] is not None and row[1:] != (None, None)]
    if not known:
        return {}
    truth, answers, probabilities = zip(*known, strict=True)
    positive, counts = np.array(truth, bool), np.ones(len(known))
    metrics: Metrics = {"photos": len(known)}
    if None not in answers:
        metrics |= screening_metrics(positive, np.array(answers), counts)
    if None not in probabilities:
        metrics["auc"] = area_under_roc(ranks_of(np.array(probabilities)), positive, counts)
    return metrics


def _lesion(found: list[Any]) -> Metrics:
    probabilities, truth = map(np.concatenate, zip(*found, strict=True))
    area = average_precision(ranks_of(probabilities), truth, np.ones(len(truth)))
    return {"average_precision": area, "grid": math.isqrt(len(found[0][0]))}


def _landmark(errors: list[Any]) -> Metrics:
    return {"median_error": float(np.median(errors)), "share_found": float(np.isfinite(errors).mean())}
