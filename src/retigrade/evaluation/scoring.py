"""Grade labelled photos, leaving out those that the model has seen."""

from collections import defaultdict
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
from retigrade.evaluation.summary import summarise
from retigrade.grading.grader import Grader
from retigrade.grading.result import Result
from retigrade.models.record import Record
from retigrade.parallel import ordered_map
from retigrade.photos.fingerprint import FINGERPRINT_BYTES, fingerprint
from retigrade.progress import counted, first_few, log, track

_MOST_BREAKDOWN_VALUES = 200


@dataclass(frozen=True)
class Scored:
    photos: list[LabelledPhoto]
    results: list[Result]
    fingerprints: Fingerprints
    groups: Indices

    def only(self, positions: Indices) -> "Scored":
        photos, results = [self.photos[at] for at in positions], [self.results[at] for at in positions]
        return Scored(photos, results, self.fingerprints[positions], self.groups[positions])

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes.of([photo.grade for photo in self.photos], self.results)

    def summary(self) -> dict[str, Any]:
        return summarise(self.outcomes, self.groups)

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
    results = []
    graded = ordered_map(grader.examine, (photo.path for photo in photos))
    for position, (result, photo) in enumerate(zip(track(graded, len(photos), "Grading"), photos, strict=True)):
        if result.prepared:
            fingerprints[position] = fingerprint(result.prepared.pixels)
        results.append(replace(result.without_pictures(), patient=photo.patient, eye=photo.eye))
    scored = Scored(photos, results, fingerprints, related_groups(photos, fingerprints))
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
