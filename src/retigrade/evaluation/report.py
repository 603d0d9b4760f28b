"""An evaluation's figures, and its folder: metrics.json, predictions.csv and report.html."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from retigrade.datasets.duplicates import Indices
from retigrade.evaluation.metrics import Outcomes, reliability, roc_curve
from retigrade.evaluation.scoring import Scored, positions_by_value
from retigrade.evaluation.summary import Summary
from retigrade.files import FolderKind
from retigrade.grades import FIRST_REFERABLE_GRADE
from retigrade.models.folder import Model
from retigrade.models.record import Extent
from retigrade.reports.evaluation import Mistake, evaluation_page
from retigrade.reports.member_maps import member_maps
from retigrade.reports.pages import is_our_page
from retigrade.reports.plots import reliability_diagram, roc_curves
from retigrade.reports.results import csv_writer
from retigrade.screening.decision import Unit
from retigrade.screening.grader import Grader
from retigrade.screening.result import COLUMNS, FIRST_COLUMNS, PATIENT_COLUMNS, Result

_MISTAKES_SHOWN = 12
_COLUMNS = (*FIRST_COLUMNS, "true_grade", *COLUMNS[len(FIRST_COLUMNS) :], "true_gradable")
_EYE_COLUMNS = PATIENT_COLUMNS[len(COLUMNS) :]
# Each release has added columns at the end.
_HEADERS = [
    ",".join(columns).encode()
    for columns in (
        *(_COLUMNS[: _COLUMNS.index(new)] for new in ("urgent", "visit")),
        _COLUMNS,
        _COLUMNS + _EYE_COLUMNS,
    )
]


class Evaluation(Summary):
    """What metrics.json holds, by key or as attributes. docs/evaluation.md explains each."""

    model: str
    split: str
    by: Unit
    gate: bool
    #: None out of fold, where each model has its own.
    referral_threshold: float | None
    thresholds: dict[str, float]
    #: Whether the model's record shows that it has seen none of these photos. If not, these are no test figures.
    held_out: bool
    #: Each reason why the figures may flatter the model.
    caveats: list[str]
    training_record: Extent
    seen_in_training: int
    missing: int
    unreadable: int
    #: By column, then by value.
    breakdown: dict[str, dict[str, Summary]]


def _is_evaluation_file(file: Path) -> bool:
    with file.open("rb") as opened:
        start = opened.read(1000)
    if file.suffix == ".csv":
        return start.partition(b"\r\n")[0] in _HEADERS
    if file.suffix == ".json":
        return start.startswith(b"{") and all(key in start for key in (b'"model":', b'"split":', b'"gate":'))
    return is_our_page(file)


EVALUATION_FOLDER = FolderKind("evaluation", ("predictions.csv", "report.html", "metrics.json"), _is_evaluation_file)


def breakdown_of(scored: Scored, column: str) -> dict[str, Summary]:
    """The figures for each value of a column."""
    return {value: scored.only(at).summary() for value, at in positions_by_value(scored.photos, column).items()}


def write_evaluation(
    folder: Path,
    evaluation: Evaluation,
    scored: Scored,
    data: Sequence[Path],
    model: Model,
    grader: Grader | None = None,
    cells: Sequence[str] = (),
) -> None:
    """Fill a folder that `output_folder` gave. `grader` draws the mistakes; `cells` become more columns."""
    labelled = scored.only(np.flatnonzero([p.grade is not None or "gradable" in p.findings for p in scored.photos]))
    listed = labelled if labelled.photos else scored
    with (folder / "predictions.csv").open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        write = csv_writer(file, (*_COLUMNS, *(_EYE_COLUMNS if evaluation.by == "patient" else ()), *cells))
        for photo, result in zip(listed.photos, listed.results, strict=True):
            gradable = photo.grade is not None or photo.findings.get("gradable")
            truth = {"true_grade": photo.grade, "true_gradable": None if gradable is None else bool(gradable)}
            write({**result.as_row(), **truth, **{name: photo.cells[name] for name in cells}})
    graded = scored.with_grades()
    shown = _plots(graded.outcomes) | _examples(graded, grader) if evaluation.cases else {}
    page = evaluation_page(evaluation, model, data, **shown)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="backslashreplace")
    (folder / "metrics.json").write_text(json.dumps(evaluation, indent=2, allow_nan=False) + "\n")


def where_members_look(scored: Scored, grader: Grader) -> Figure | None:
    """Each member's heat map on the first graded photo of each labelled grade."""
    graded = np.flatnonzero(scored.outcomes.graded)
    grades, firsts = np.unique(scored.outcomes.truth[graded], return_index=True)
    return member_maps(dict(zip(grades.tolist(), _explained(scored, graded[firsts], grader), strict=True)))


def _explained(scored: Scored, positions: Indices, grader: Grader) -> Iterator[Result]:
    return grader.grade_many([str(scored.results[at].file) for at in positions], explain=True)


def _plots(outcomes: Outcomes) -> dict[str, Any]:
    firsts = {"Referable": FIRST_REFERABLE_GRADE, "Any retinopathy": 1}
    curves = {name: curve for name, first in firsts.items() if (curve := roc_curve(outcomes, first))}
    points = {}
    if "Referable" in curves:
        referable = outcomes.truth >= FIRST_REFERABLE_GRADE
        across, up = (float(outcomes.refer[outcomes.graded & side].mean()) for side in (~referable, referable))
        points["Referable"] = across, up
    bins = reliability(outcomes, outcomes.graded.astype(float))
    return {"roc": roc_curves(curves, points), "reliability": reliability_diagram(*bins)}


def _examples(scored: Scored, grader: Grader | None) -> dict[str, Any]:
    """Missed referrals first, then the farthest and most confident misses."""
    outcomes = scored.outcomes
    missed = (outcomes.truth >= FIRST_REFERABLE_GRADE) & ~outcomes.refer & outcomes.graded
    distance = np.abs(outcomes.truth - outcomes.grade)
    order = np.lexsort((outcomes.confidence, distance, missed))[::-1]
    wrong = order[(outcomes.graded & (distance > 0))[order]]
    worst = wrong[:_MISTAKES_SHOWN]
    again = _explained(scored, worst, grader) if grader else [None] * len(worst)
    return {
        "member_maps": where_members_look(scored, grader) if grader and grader.model.members else None,
        "mistakes": [
            Mistake(int(outcomes.truth[at]), scored.results[at], explained)
            for at, explained in zip(worst, again, strict=True)
        ],
        "counts": {"wrong": len(wrong), "missed": int(missed.sum())},
    }
