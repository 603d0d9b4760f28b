"""One result for each eye or patient: the worst photo decides."""

import os
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from retigrade.datasets.identity import identity_from_name
from retigrade.screening.decision import decide
from retigrade.screening.result import Result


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
    return [_joined(group, by) for group in groups.values()]


def _joined(photos: list[Result], by: Literal["eye", "patient"]) -> Result:
    """The most urgent photo's row, with the decision on them all."""
    decision = decide([(photo, photo.eye) for photo in photos], by)
    worst = replace(min(photos, key=lambda result: result.urgency), joint_decision=decision)
    if decision.action == "retake" and worst.status == "graded":
        return Result(
            **{name: getattr(worst, name) for name in ("file", "model", "patient", "eye", "quality")},
            status="ungradable",
            joint_decision=decision,
        )
    macula = max(photos, key=lambda result: -1 if result.p_oedema is None else result.p_oedema)
    return replace(worst, oedema=macula.oedema, p_oedema=macula.p_oedema)
