"""From scored photos to scored eyes or visits, by the same decision as `grade --by`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from retigrade.datasets.records import Finding, LabelledPhoto
from retigrade.datasets.splits import comparable_acquisitions
from retigrade.errors import DataError
from retigrade.evaluation.scoring import Scored
from retigrade.progress import counted, log
from retigrade.screening.decision import Unit
from retigrade.screening.visits import group_visits, visit_rows


def placed_photos(photos: list[LabelledPhoto], by: Unit) -> list[LabelledPhoto]:
    """Those that can be counted by that unit. Raises DataError if none can."""
    if by == "photo":
        return photos
    needs = "patient and eye" if by == "eye" else "patient"
    placed = [photo for photo in photos if photo.patient and (photo.eye or by == "patient")]
    if not placed:
        raise DataError(f"--by {by} needs each photo's {needs}: add them to the table, or give --name-pattern")
    if len(placed) < len(photos):
        log.warning("Left out %s with no known %s", counted(len(photos) - len(placed), "photo"), needs)
    if unsided := sum(not photo.eye for photo in placed):
        log.warning("No eye is known for %s, and a patient is cleared only on both eyes", counted(unsided, "photo"))
    return placed


def as_cases(scored: Scored, by: Unit) -> Scored:
    """One position for each eye or visit of `placed_photos`. Its label is its worst photo's."""
    if by == "photo":
        return scored
    pairs = zip(scored.results, comparable_acquisitions(scored.photos), strict=True)
    results = [replace(result, acquisition=acquisition) for result, acquisition in pairs]
    visits = group_visits(results)
    rows = visit_rows(visits, by)
    if by == "patient":
        parts = [visit.photos for visit in visits]
    else:
        parts = [eye.photos for visit in visits for eye in (visit.left, visit.right) if eye.photos]
    position = {id(result): at for at, result in enumerate(results)}
    members = [[position[id(result)] for result in part] for part in parts]
    firsts = np.array([each[0] for each in members])
    photos = [_joined([scored.photos[at] for at in each]) for each in members]
    sizes = [sum(scored.sizes[at] for at in each) for each in members]
    return Scored(photos, rows, scored.fingerprints[firsts], scored.groups[firsts], [{} for _ in rows], sizes)


def _joined(photos: Sequence[LabelledPhoto]) -> LabelledPhoto:
    first = photos[0]
    grade = max((photo.grade for photo in photos if photo.grade is not None), default=None)
    findings: dict[str, Finding] = {}
    for name in ("oedema", "other_disease", "gradable"):
        if known := [photo.findings[name] for photo in photos if name in photo.findings]:
            findings[name] = any(known) or (name == "gradable" and grade is not None)
    cells = {
        name: cell if all(photo.cells.get(name) == cell for photo in photos) else "(mixed)"
        for name, cell in first.cells.items()
    }
    acquisition = replace(first.acquisition, eye=first.eye if len({photo.eye for photo in photos}) == 1 else None)
    return replace(first, grade=grade, findings=findings, cells=cells, acquisition=acquisition)
