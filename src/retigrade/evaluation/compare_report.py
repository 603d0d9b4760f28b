"""A comparison's figures, and its folder: comparison.json, disagreements.csv and report.html."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retigrade.datasets.predictions import Prediction
from retigrade.datasets.records import LabelledPhoto
from retigrade.evaluation.compare_figures import Answers, Difference, Estimate, graded_by_all
from retigrade.evaluation.metrics import roc_curve
from retigrade.files import FolderKind
from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT, Action
from retigrade.models.folder import Model
from retigrade.models.record import Extent
from retigrade.reports.comparison import Disputed, comparison_page
from retigrade.reports.plots import roc_curves
from retigrade.reports.results import Row, csv_writer
from retigrade.typed import Report

COMPARISON_FOLDER = FolderKind("comparison", ("disagreements.csv", "report.html", "comparison.json"))


class Compared(Report):
    """One model, or one table of predictions."""

    #: The model's identity; None for a table.
    model: str | None
    training_record: Extent
    graded: int
    figures: dict[str, Estimate]


class Comparison(Report):
    """What comparison.json holds, by key or as attributes. docs/compare.md explains each."""

    split: str
    gate: bool
    photos: int
    graded_by_all: int
    #: The patients, or other sets of linked photos, that are resampled.
    groups: int
    disagreements: int
    #: Whether every model's record shows that it has seen none of these photos.
    held_out: bool
    #: Each reason why the figures may flatter a model.
    caveats: list[str]
    seen_in_training: int
    unreadable: int
    missing: int
    not_predicted: int
    models: dict[str, Compared]
    differences: list[Difference]


def disagreements(photos: Sequence[LabelledPhoto], predictions: Mapping[str, Sequence[Prediction]]) -> list[Disputed]:
    """The photos that get different grades or actions: referrals that one misses first, then the widest gaps."""
    deciding = {name for name, each in predictions.items() if any(one.refer is not None for one in each)}
    ranked = []
    for position, photo in enumerate(photos):
        said = {name: each[position] for name, each in predictions.items()}
        actions = {name: _action(said[name]) for name in deciding}
        grades = [one.grade for one in said.values() if one.grade is not None]
        gap, is_disputed = max(grades, default=0) - min(grades, default=0), len(set(actions.values())) > 1
        if gap or is_disputed:
            is_missed = (photo.grade or 0) >= FIRST_REFERABLE_GRADE and "routine" in actions.values()
            answers = {name: (one, actions.get(name)) for name, one in said.items()}
            ranked.append(((is_missed, is_disputed, gap), Disputed(photo, answers)))
    return [disputed for _, disputed in sorted(ranked, key=lambda pair: pair[0], reverse=True)]


def write_comparison(
    folder: Path,
    comparison: Comparison,
    answers: Mapping[str, Answers],
    disputed: Sequence[Disputed],
    data: Sequence[Path],
    models: Mapping[str, Model],
) -> None:
    """Fill a folder that `output_folder` gave."""
    # Each name follows a plain word, so that no heading is a formula.
    own_columns = [f"{part} ({name})" for name in answers for part in ("grade", "score", "action")]
    with (folder / "disagreements.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        write = csv_writer(file, ("file", "patient", "eye", "true_grade", *own_columns))
        for photo, said in disputed:
            cells = (
                cell for one, action in said.values() for cell in (one.grade, one.score and round(one.score, 4), action)
            )
            row: Row = {"file": str(photo.path), "patient": photo.patient, "eye": photo.eye, "true_grade": photo.grade}
            write(row | dict(zip(own_columns, cells, strict=True)))
    shared, curves, points = graded_by_all(answers), {}, {}
    for name, each in answers.items():
        # Any score will do for a curve, in the place of the chance of referral.
        scores = np.outer(each.ranks.astype(float), np.arange(GRADE_COUNT) == FIRST_REFERABLE_GRADE)
        curve = roc_curve(replace(each.outcomes, graded=shared, probabilities=scores), FIRST_REFERABLE_GRADE)
        if curve and "score" in each.gives:
            curves[name] = curve
        sensitivity, specificity = (comparison.models[name].figures[f].value for f in ("sensitivity", "specificity"))
        if sensitivity is not None and specificity is not None:
            points[name] = 1 - specificity, sensitivity
            curves.setdefault(name, (np.array([1 - specificity]), np.array([sensitivity])))  # no scores, so no line
    page = comparison_page(comparison, data, models, roc_curves(curves, points) if curves else None, disputed)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="backslashreplace")
    (folder / "comparison.json").write_text(json.dumps(comparison, indent=2, allow_nan=False) + "\n")


def _action(prediction: Prediction) -> Action:
    return "retake" if prediction.refer is None else "refer" if prediction.refer else "routine"
