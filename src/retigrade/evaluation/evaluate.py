"""`evaluate`: measure a model on labelled photos that it has not seen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from retigrade.datasets.load import Data, as_paths, graded_photos, load_data
from retigrade.datasets.records import EYE_FINDINGS, Dataset, LabelledPhoto, Split, TableOptions
from retigrade.datasets.values import split_named
from retigrade.errors import DataError, RetigradeError
from retigrade.evaluation.cases import as_cases, placed_photos
from retigrade.evaluation.overlap import caveats_for, without_seen
from retigrade.evaluation.report import EVALUATION_FOLDER, Evaluation, breakdown_of, write_evaluation
from retigrade.evaluation.scoring import Scored, positions_by_value, score
from retigrade.files import Location, output_folder
from retigrade.models.folder import Model, load_model
from retigrade.models.record import Record, load_record
from retigrade.progress import log
from retigrade.screening.decision import Unit
from retigrade.screening.grader import Grader

Part = Split | Literal["all"]

#: Other parts leave out both splits. Asking for `train` or `val` is asking for photos that the model has seen.
LEFT_OUT: dict[Part, tuple[Split, ...]] = {"train": (), "val": ("train",)}


def evaluate(
    data: Data,
    out: Location,
    *,
    model: Location | None = None,
    split: str | None = None,
    breakdown: str | Sequence[str] = (),
    by: Unit = "photo",
    gate: bool = True,
    table: TableOptions | None = None,
) -> Evaluation:
    """Write metrics.json, predictions.csv and report.html to `out`, and return what the first holds.

    `split` is by default `test` where the data has one, else `all`. `by` is what each figure counts: photos, eyes, or
    patients' visits. Raises RetigradeError if the model has seen every photo, or grades none.
    """
    if by not in get_args(Unit):
        raise RetigradeError(f"expected by photo, eye or patient, found {by!r}")
    columns = [breakdown] if isinstance(breakdown, str) else list(breakdown)
    with output_folder(Path(out), EVALUATION_FOLDER, as_paths(data)) as folder:
        grader = Grader(even_if_failed(load_model(model)), gate)
        record = load_record(grader.model)
        dataset = load_data(data, table)
        part = choose_split(dataset, split)
        photos, missing = candidates(dataset, part, record)
        for column in columns:
            positions_by_value(photos, column)  # a wrong name should fail before the long part
        photos = placed_photos(photos, by)
        listed = in_part(score(photos, grader), record, part)
        paths = {photo.path for photo in photos}
        others = [photo for photo in dataset.photos if photo.path not in paths]
        scored = without_seen(listed, record, *LEFT_OUT.get(part, ("train", "val")), others=others)
        scored.check_any_graded()
        cases = as_cases(scored, by)
        caveats = [f"A model has usually seen its {part} split."] if part in LEFT_OUT else []
        evaluation = Evaluation(
            {
                "model": grader.model.identity,
                "split": part,
                "by": by,
                "gate": gate,
                "referral_threshold": grader.model.manifest.calibration.referral_threshold,
                "thresholds": grader.model.manifest.calibration.thresholds,
                "held_out": record.extent == "whole" and part not in LEFT_OUT,
                "caveats": caveats + caveats_for(scored.photos, record),
                "training_record": record.extent,
                "seen_in_training": len(listed.photos) - len(scored.photos),
                "missing": missing,
                "unreadable": len(scored.unreadable()),
                **cases.summary(),
                "breakdown": {column: breakdown_of(cases, column) for column in columns},
            }
        )
        write_evaluation(folder, evaluation, cases, as_paths(data), grader.model, grader)
    return evaluation


def even_if_failed(model: Model) -> Model:
    """The model, ready to grade: how badly a failed one does is a fair thing to measure."""
    if model.manifest.failure:
        log.warning("This model's %s", model.manifest.failure)
    return replace(model, manifest=model.manifest.model_copy(update={"failure": None}))


def choose_split(dataset: Dataset, name: str | None) -> Part:
    """The split of that name; by default `test` where the data has one, else `all`."""
    if name is None:
        test = dataset.only("test")  # a competition's has no labels
        is_labelled = any(photo.grade is not None or photo.findings for photo in test.photos)
        return "test" if is_labelled or (test.missing and not test.photos) else "all"
    if name.lower() == "all":
        return "all"
    if chosen := split_named(name):
        return chosen
    raise RetigradeError(f"expected --split train, val, test or all, found {name!r}")


def candidates(dataset: Dataset, part: Part, record: Record) -> tuple[list[LabelledPhoto], int]:
    """The photos to grade, and how many more are missing. One with no split may turn out to have a recorded one."""
    if part != "all":
        has_splits = any(photo.split for photo in dataset.photos)
        asks_record = any(not (has_splits and photo.is_public) for photo in record.photos)
        photos = [photo for photo in dataset.photos if photo.split == part or (asks_record and not photo.split)]
        missing = [row for row in dataset.missing if row.split == part or not (has_splits or row.split)]
        if not (photos or missing):
            raise DataError(f"the data has no {part} split; --split all takes every photo")
        dataset = replace(dataset, photos=photos, missing=missing)
    return graded_photos(dataset, or_findings=(*EYE_FINDINGS, "gradable")), len(dataset.missing)


def in_part(scored: Scored, record: Record, part: Part) -> Scored:
    """Those that the data, or else the record, puts in that split. Raises DataError if there are none."""
    if part == "all" or all(photo.split for photo in scored.photos):
        return scored
    recorded = record.splits_of(scored.photos, scored.fingerprints)
    positions = np.flatnonzero([(p.split or was) == part for p, was in zip(scored.photos, recorded, strict=True)])
    if not len(positions):
        raise DataError(f"none of these photos was in the model's {part} split; --split all takes every photo")
    return scored.only(positions)
