"""Grade labelled photos, leaving out those that the model has seen."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from retigrade.datasets.duplicates import Fingerprints, Indices, has_copy_in
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.splits import related_groups
from retigrade.datasets.values import key
from retigrade.errors import DataError
from retigrade.evaluation.metrics import Outcomes
from retigrade.evaluation.outputs import Measured, measure_marks, output_figures
from retigrade.evaluation.summary import summarise
from retigrade.evaluation.thresholds import refit_thresholds
from retigrade.grades import LESIONS
from retigrade.grading.probabilities import Floats
from retigrade.grading.signs import strengths_of
from retigrade.models.manifest import Calibration
from retigrade.models.record import Record
from retigrade.parallel import ordered_map
from retigrade.photos.fingerprint import FINGERPRINT_BYTES, fingerprint
from retigrade.progress import counted, first_few, log, track
from retigrade.screening.grader import Grader
from retigrade.screening.result import Result

_MOST_BREAKDOWN_VALUES = 200


@dataclass(frozen=True)
class Scored:
    photos: list[LabelledPhoto]
    results: list[Result]
    fingerprints: Fingerprints
    groups: Indices
    marks: list[Measured]

    def only(self, positions: Indices) -> "Scored":
        photos, results = [self.photos[at] for at in positions], [self.results[at] for at in positions]
        return Scored(
            photos, results, self.fingerprints[positions], self.groups[positions], [self.marks[at] for at in positions]
        )

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of([photo.grade for photo in self.photos], self.results)

    def summary(self) -> dict[str, Any]:
        """The grade's figures, where any photo has one, and under `outputs` the others."""
        graded = self.with_grades()
        figures = summarise(graded.outcomes, graded.groups) if graded.photos else {"photos": 0, "graded": 0}
        return figures | {"outputs": self.outputs()}

    def outputs(self) -> dict[str, dict[str, Any]]:
        return output_figures(self.photos, self.results, self.marks)

    def with_grades(self) -> "Scored":
        return self.only(np.flatnonzero([photo.grade is not None for photo in self.photos]))

    def unreadable(self) -> list[Result]:
        return [result for result in self.results if result.status == "unreadable"]


def photos_to_fit_on(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """The `val` split, or else all but the `test` split."""
    chosen = [photo for photo in photos if photo.split == "val"] or [photo for photo in photos if photo.split != "test"]
    if not chosen:
        raise DataError("all of the photos are in the test split, on which nothing may be fitted")
    return chosen


def score(photos: list[LabelledPhoto], grader: Grader) -> Scored:
    fingerprints = np.zeros((len(photos), FINGERPRINT_BYTES), np.uint8)

    def visit(position: int) -> tuple[Result, Measured]:
        photo = photos[position]
        result = grader.examine(photo.path, explain=not photo.findings.keys().isdisjoint(LESIONS))
        if result.prepared:
            fingerprints[position] = fingerprint(result.prepared.pixels)
        return replace(result.without_pictures(), patient=photo.patient, eye=photo.eye), measure_marks(photo, result)

    results, marks = zip(*track(ordered_map(visit, range(len(photos))), len(photos), "Grading"), strict=True)
    scored = Scored(photos, list(results), fingerprints, related_groups(photos, fingerprints), list(marks))
    if unreadable := scored.unreadable():
        causes = first_few(f"{result.file} ({result.reason})" for result in unreadable)
        log.warning("Could not read %s: %s", counted(len(unreadable), "photo"), causes)
    return scored


def without_seen(scored: Scored, record: Record, *seen_splits: str) -> Scored:
    """Drop the photos in those splits of the record, and their patients' other photos."""
    if record.extent != "whole":
        log.warning(
            "This model has %s, so %s that it learned from cannot be left out.",
            *("no training record (the built-in one has none)", "photos")
            if record.extent == "none"
            else ("only a partial training record", "some photos"),
        )
    seen = has_copy_in(scored.fingerprints, record.fingerprints(*seen_splits))
    related = np.isin(scored.groups, scored.groups[seen])
    if related.all():
        raise DataError(
            "the model was trained on all of these photos or their patients; give it photos that it has not seen"
        )
    if related.any():
        log.warning(
            "Left out %s that the model was trained on, or of the same patients", counted(related.sum(), "photo")
        )
    return scored.only(np.flatnonzero(~related))


def with_thresholds(
    calibration: Calibration, thresholds: Mapping[str, float], scored: Scored, probabilities: Floats
) -> Calibration:
    """Refit those on the scored photos, whose grades now have these probabilities."""
    strengths = [
        result.strengths | strengths_of({}, each) for result, each in zip(scored.results, probabilities, strict=True)
    ]
    return calibration.model_copy(update={"thresholds": refit_thresholds(thresholds, scored.photos, strengths)})


def positions_by_value(photos: list[LabelledPhoto], column: str) -> dict[str, Indices]:
    name = key(column)
    if name != "eye" and not any(name in photo.cells for photo in photos):
        found = sorted({name for photo in photos for name in photo.cells})
        raise DataError(f"expected a column {column!r} to break the figures down by, found {found}")
    positions = defaultdict(list)
    for position, photo in enumerate(photos):
        positions[(photo.eye if name == "eye" else photo.cells.get(name)) or "(blank)"].append(position)
    if len(positions) > _MOST_BREAKDOWN_VALUES:
        raise DataError(f"a breakdown takes at most {_MOST_BREAKDOWN_VALUES} values; {column!r} has {len(positions)}")
    return {value: np.array(members) for value, members in sorted(positions.items())}
