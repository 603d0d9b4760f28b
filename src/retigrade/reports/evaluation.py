"""`evaluate`: grade labelled photos, and write metrics.json, predictions.csv and report.html."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import EYE_FINDINGS, LabelledPhoto, TableOptions
from retigrade.datasets.values import split_named
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.scoring import Scored, positions_by_value, score, without_seen
from retigrade.files import Location, write_text
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.models.folder import Model, load_model
from retigrade.models.manifest import MANIFEST_FILE
from retigrade.models.record import Record, load_record
from retigrade.progress import log
from retigrade.reports.member_maps import member_maps
from retigrade.reports.pages import data_url, render
from retigrade.reports.pictures import as_jpeg
from retigrade.reports.plots import as_file, as_svg_url, reliability_diagram, roc_curves
from retigrade.reports.results import results_file
from retigrade.reports.worklist import Pictures
from retigrade.screening.grader import Grader
from retigrade.screening.result import COLUMNS, FIRST_COLUMNS, Result

_MISTAKES_SHOWN = 12


def evaluate(
    data: Data,
    out: Location,
    *,
    model: Location | None = None,
    split: str | None = None,
    breakdown: Sequence[str] = (),
    gate: bool = True,
    table: TableOptions | None = None,
) -> dict[str, Any]:
    """Return what metrics.json holds. `split` is by default `test` where the data has one, else `all`."""
    folder = Path(out)
    if folder.is_file() or (folder / MANIFEST_FILE).exists():
        raise RetigradeError(
            f"{folder} is a file or a model folder; the report names photos, and needs a folder of its own"
        )
    grader = Grader(_even_if_failed(load_model(model)), gate)
    record = load_record(grader.model)
    dataset = load_data(data, table)
    photos = graded_photos(dataset, or_findings=EYE_FINDINGS)
    chosen = _choose_split(photos, split)
    has_splits = any(photo.split for photo in photos)
    if chosen != "all" and has_splits:
        photos = [photo for photo in photos if photo.split == chosen]
    if not photos or (chosen != "all" and not has_splits and not record.photos):
        raise DataError(f"the data has no {chosen} split; --split all takes every photo")
    for column in breakdown:
        positions_by_value(photos, column)  # a wrong name should fail before the long part
    scored = score(photos, grader)
    if chosen != "all" and not has_splits:
        scored = _recorded_part(scored, record, chosen)
    # Asking for `train` or `val` is asking for figures on photos that the model has seen.
    seen_splits = {"train": (), "val": ("train",)}.get(chosen, ("train", "val"))
    listed = len(scored.photos)
    scored = without_seen(scored, record, *seen_splits)
    metrics = {
        "model": grader.model.identity,
        "split": chosen,
        "gate": gate,
        "referral_threshold": grader.model.manifest.calibration.referral_threshold,
        "thresholds": grader.model.manifest.calibration.thresholds,
        "training_record": record.extent,
        "seen_in_training": listed - len(scored.photos),
        "missing": len(dataset.missing),
        "unreadable": len(scored.unreadable()),
        **scored.summary(),
        "breakdown": {
            column: {
                value: scored.only(at).summary() for value, at in positions_by_value(scored.photos, column).items()
            }
            for column in breakdown
        },
    }
    _write(folder, metrics, scored, grader)
    return metrics


def _even_if_failed(model: Model) -> Model:
    """How badly a failed model does is a fair thing to measure."""
    if model.manifest.failure:
        log.warning("This model's %s", model.manifest.failure)
    return replace(model, manifest=model.manifest.model_copy(update={"failure": None}))


def _choose_split(photos: list[LabelledPhoto], name: str | None) -> str:
    if name is None:
        return "test" if any(photo.split == "test" for photo in photos) else "all"
    if chosen := "all" if name.lower() == "all" else split_named(name):
        return chosen
    raise RetigradeError(f"expected --split train, val, test or all, found {name!r}")


def _recorded_part(scored: Scored, record: Record, split: str) -> Scored:
    photos = record.fill_splits(scored.photos, scored.fingerprints)
    positions = np.flatnonzero([photo.split == split for photo in photos])
    if not len(positions):
        raise DataError(f"none of these photos was in the model's {split} split; --split all takes every photo")
    return scored.only(positions)


def _write(folder: Path, metrics: dict[str, Any], scored: Scored, grader: Grader) -> None:
    graded = scored.with_grades()
    page = render(
        "evaluation.html", metrics=metrics, model=grader.model, **(_pictures(graded, grader) if graded.photos else {})
    )
    listed = graded if graded.photos else scored
    with results_file(
        folder / "predictions.csv", (*FIRST_COLUMNS, "true_grade", *COLUMNS[len(FIRST_COLUMNS) :])
    ) as write:
        for photo, result in zip(listed.photos, listed.results, strict=True):
            write(result.as_row() | {"true_grade": photo.grade})
    write_text(folder / "report.html", page)
    write_text(folder / "metrics.json", json.dumps(metrics, indent=2, allow_nan=False) + "\n")


def _pictures(scored: Scored, grader: Grader) -> dict[str, Any]:
    looks = member_maps(scored, grader) if grader.model.members else None
    return {
        "roc": as_svg_url(roc_curves(scored.outcomes)),
        "reliability": as_svg_url(reliability_diagram(scored.outcomes)),
        "member_maps": looks and data_url("image/jpeg", as_file(looks, "jpeg")),
        "mistakes": _worst_mistakes(scored, grader),
    }


def _worst_mistakes(scored: Scored, grader: Grader) -> list[tuple[int, Result, Pictures | None]]:
    """Missed referrals first, then the farthest and most confident misses."""
    outcomes = scored.outcomes
    missed = (outcomes.truth >= FIRST_REFERABLE_GRADE) & ~outcomes.refer
    distance = np.abs(outcomes.truth - outcomes.grade)
    order = np.lexsort((outcomes.confidence, distance, missed))[::-1]
    worst = order[(outcomes.graded & (distance > 0))[order]][:_MISTAKES_SHOWN]
    again = grader.grade_many((scored.photos[position].path for position in worst), explain=True)
    return [
        (
            int(outcomes.truth[position]),
            scored.results[position],
            Pictures.of(result, data_url("image/jpeg", as_jpeg(result.prepared.pixels)), grader.model)
            if result.prepared
            else None,
        )
        for position, result in zip(worst, again, strict=True)
    ]
