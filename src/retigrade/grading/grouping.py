"""One result for each eye or patient: the worst photo decides."""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from retigrade.datasets.identity import identity_from_name
from retigrade.grading.result import Result


def group_results(
    results: Iterable[Result], by: Literal["eye", "patient"], identified: Collection[str] = ()
) -> list[Result]:
    """`identified` holds the files whose patient the user gave."""
    groups: dict[Hashable, list[Result]] = defaultdict(list)
    for position, result in enumerate(results):
        file = result.file or ""
        # 10_left in one clinic's folder and 10_right in another's need not be one person.
        only_by_name = file not in identified and identity_from_name(Path(file))[0] == result.patient
        patient = (result.patient, os.path.dirname(file) if only_by_name else None)
        if result.patient is None or (by == "eye" and result.eye is None):
            groups[position].append(result)
        else:
            groups[(patient, result.eye) if by == "eye" else patient].append(result)
    return [_for_patient(group) if by == "patient" else _worst(group) for group in groups.values()]


def _worst(photos: list[Result]) -> Result:
    return min(photos, key=lambda result: result.urgency)


def _for_patient(photos: list[Result]) -> Result:
    worst = _worst(photos)
    missing = [eye for eye in ("left", "right") if eye not in {photo.eye for photo in photos}]
    if worst.action != "routine" or not missing:
        return worst
    if worst.patient is None:
        reason = "the patient is not known, so the other eye cannot be found: give --ids"
    elif any(photo.eye is None for photo in photos):
        reason = f"no photo is known to show the {' or '.join(missing)} eye: give each photo's eye with --ids"
    else:
        reason = f"no photo of the {missing[0]} eye: take one"
    return replace(worst, status="ungradable", grade=None, probabilities=None, refer=None, reason=reason, heat_map=None)
