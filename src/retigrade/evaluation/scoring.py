"""Grade labelled photos, and sum up how that went."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from retigrade.datasets.duplicates import Fingerprints, Indices
from retigrade.datasets.records import LabelledPhoto
from retigrade.datasets.splits import related_groups
from retigrade.datasets.values import key
from retigrade.errors import DataError
from retigrade.evaluation.metrics import Outcomes
from retigrade.evaluation.outputs import Measured, measure_marks, output_metrics
from retigrade.evaluation.summary import Summary, summarise
from retigrade.grades import LESIONS
from retigrade.grading.probabilities import Floats
from retigrade.grading.signs import strengths_of
from retigrade.parallel import ordered_map
from retigrade.photos.fingerprint import FINGERPRINT_BYTES, fingerprint
from retigrade.progress import counted, first_few, log, track
from retigrade.screening.grader import Grader
from retigrade.screening.result import Result

_MOST_BREAKDOWN_VALUES = 200


@dataclass(frozen=True)
class Scored:
    """Labelled photos and their results, position by position."""

    photos: list[LabelledPhoto]
    results: list[Result]
    fingerprints: Fingerprints
    #: Shared by the photos that a patient, a group or a copy links.
    groups: Indices
    marks: list[Measured]
    #: How many photos each position stands for: 1, unless they were joined into eyes or visits.
    sizes: list[int]

    @classmethod
    def of(
        cls, photos: list[LabelledPhoto], results: list[Result], fingerprints: Fingerprints, marks: list[Measured]
    ) -> Scored:
        """With a position for each photo."""
        return cls(photos, results, fingerprints, related_groups(photos, fingerprints), marks, [1] * len(photos))

    @classmethod
    def joined(cls, parts: Sequence[Scored]) -> Scored:
        """The photos of all the parts."""
        return cls.of(
            [photo for part in parts for photo in part.photos],
            [result for part in parts for result in part.results],
            np.vstack([part.fingerprints for part in parts]),
            [marks for part in parts for marks in part.marks],
        )

    def only(self, positions: Indices) -> Scored:
        """The photos at those positions."""
        photos, results = [self.photos[at] for at in positions], [self.results[at] for at in positions]
        marks, sizes = [self.marks[at] for at in positions], [self.sizes[at] for at in positions]
        return Scored(photos, results, self.fingerprints[positions], self.groups[positions], marks, sizes)

    @cached_property
    def outcomes(self) -> Outcomes:
        """For each photo; all must have a labelled grade."""
        return Outcomes.of([photo.grade for photo in self.photos], self.results)

    def summary(self) -> Summary:
        """The grade's figures, where any photo has one, and under `outputs` the others."""
        graded = self.with_grades()
        pairs = zip(self.photos, self.results, strict=True)
        poor = [result for photo, result in pairs if photo.findings.get("gradable") is False]
        return Summary(
            {
                "photos": sum(graded.sizes),
                **(summarise(graded.outcomes, graded.groups) if graded.photos else {"cases": 0, "graded": 0}),
                "labelled_ungradable": {
                    "photos": len(poor),
                    "refused": sum(result.status != "graded" for result in poor),
                    "cleared": sum(result.action == "routine" for result in poor),
                },
                "outputs": self.outputs(),
            }
        )

    def outputs(self) -> dict[str, dict[str, Any]]:
        """Figures for each output besides the grade that the photos are labelled for."""
        return output_metrics(self.photos, self.results, self.marks)

    def strengths(self, probabilities: Floats) -> list[dict[str, float]]:
        """What each photo's thresholds are compared with, if its grades had these probabilities."""
        pairs = zip(self.results, probabilities, strict=True)
        return [{**result.strengths, **strengths_of({}, each)} for result, each in pairs]

    def with_grades(self) -> Scored:
        """The photos that have a labelled grade."""
        return self.only(np.flatnonzero([photo.grade is not None for photo in self.photos]))

    def unreadable(self) -> list[Result]:
        """The results of the files that could not be read."""
        return [result for result in self.results if result.status == "unreadable"]

    def check_any_graded(self) -> None:
        """Raise DataError, with the commonest causes, if there is nothing to measure."""
        results = self.with_grades().results or self.results
        if not any(result.status == "graded" for result in results):
            causes = (f"{n:,} {cause}" for cause, n in Counter(result.fault for result in results).most_common(3))
            hint = ". --no-gate grades every readable photo" if any(r.status == "ungradable" for r in results) else ""
            raise DataError(f"the model graded none of the {counted(len(results), 'photo')}: {'; '.join(causes)}{hint}")


def photos_to_fit_on(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    """The `val` split, or else all but the `test` split."""
    chosen = [photo for photo in photos if photo.split == "val"] or [photo for photo in photos if photo.split != "test"]
    if not chosen:
        raise DataError("all of the photos are in the test split, on which nothing may be fitted")
    return chosen


def score(photos: list[LabelledPhoto], grader: Grader) -> Scored:
    """Grade the photos on all cores. One that cannot be read gets a result too, and a warning."""
    fingerprints = np.zeros((len(photos), FINGERPRINT_BYTES), np.uint8)

    def visit(position: int) -> tuple[Result, Measured]:
        photo = photos[position]
        has_masks = not photo.findings.keys().isdisjoint(LESIONS)
        result = grader.examine(photo.path, explain=has_masks, acquisition=photo.acquisition)
        if result.prepared:
            fingerprints[position] = fingerprint(result.prepared.pixels)
        return result.without_pictures(), measure_marks(photo, result)

    results, marks = zip(*track(ordered_map(visit, range(len(photos))), len(photos), "Grading"), strict=True)
    scored = Scored.of(photos, list(results), fingerprints, list(marks))
    if unreadable := scored.unreadable():
        causes = first_few(f"{result.file} ({result.reason})" for result in unreadable)
        log.warning("Could not read %s: %s", counted(len(unreadable), "photo"), causes)
    return scored


def positions_by_value(photos: list[LabelledPhoto], column: str) -> dict[str, Indices]:
    """The photos with each value of a column, in natural order. Raises DataError for no such column."""
    name = key(column)
    if name != "eye" and not any(name in photo.cells for photo in photos):
        found = sorted({name for photo in photos for name in photo.cells})
        raise DataError(f"expected a column {column!r} to break the figures down by, found {found}")
    positions = defaultdict(list)
    for position, photo in enumerate(photos):
        positions[(photo.eye if name == "eye" else photo.cells.get(name)) or "(blank)"].append(position)
    if len(positions) > _MOST_BREAKDOWN_VALUES:
        raise DataError(f"a breakdown takes at most {_MOST_BREAKDOWN_VALUES} values; {column!r} has {len(positions)}")
    return {
        value: np.array(members) for value, members in sorted(positions.items(), key=lambda item: _natural(item[0]))
    }


def _natural(text: str) -> list[str | float]:
    """Sorts 4 before 10."""
    parts = re.split(r"(\d+(?:\.\d+)?)", text.casefold())
    return [float(part) if at % 2 else part for at, part in enumerate(parts)]
