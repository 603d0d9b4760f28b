"""How well graders agree, with each other and with the model."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np

from retigrade.clinic.store import StoredPhoto
from retigrade.evaluation.metrics import confusion_metrics
from retigrade.grades import GRADE_COUNT, Action


@dataclass(frozen=True)
class Agreement:
    """Between two graders, on the photos that both answered. A figure with nothing to rest on is None."""

    first: str
    #: None for the model.
    second: str | None
    photos: int
    #: Those on which neither could have seen the other's answer.
    masked: int
    #: Ungradable counts as a grade here, but not in `kappa`, which is quadratic.
    same_grade: float | None
    kappa: float | None
    same_oedema: float | None
    same_action: float | None


@dataclass(frozen=True)
class _Answer:
    grade: int | None
    oedema: bool | None
    action: Action
    masked: bool = True


#: Two answers on one photo, and whether the later was masked.
_Pair = tuple[_Answer, _Answer, bool]


def agreements(photos: Iterable[StoredPhoto]) -> list[Agreement]:
    """Only each grader's first answer on a photo counts: later ones, and arbitrations, have seen the others."""
    names: dict[str, str] = {}
    pairs: dict[tuple[str, str], list[_Pair]] = defaultdict(list)
    for photo in photos:
        answers = {"": _Answer(photo.model.grade, photo.model.oedema, photo.model.action)}
        for review in photo.reviews:
            names.setdefault(review.reviewer_key, review.reviewer)
            if not review.arbitrates:
                answers.setdefault(
                    review.reviewer_key, _Answer(review.grade, review.oedema, review.action, review.masked)
                )
        for earlier, later in combinations(answers, 2):
            one, other = sorted((earlier, later))
            pairs[one, other].append((answers[one], answers[other], answers[later].masked))
    return [
        _agreement(names[one or other], names[other] if one else None, pairs[one, other])
        for one, other in sorted(pairs, key=lambda pair: (not pair[0], pair))
    ]


def _agreement(first: str, second: str | None, pairs: Sequence[_Pair]) -> Agreement:
    matrix = np.zeros((GRADE_COUNT, GRADE_COUNT))
    for one, other, _ in pairs:
        if one.grade is not None and other.grade is not None:
            matrix[one.grade, other.grade] += 1
    kappa = confusion_metrics(matrix)["kappa"]
    return Agreement(
        first,
        second,
        photos=len(pairs),
        masked=sum(masked for *_, masked in pairs),
        same_grade=_share([one.grade == other.grade for one, other, _ in pairs]),
        kappa=None if math.isnan(kappa) else kappa,
        same_oedema=_share([a.oedema == b.oedema for a, b, _ in pairs if None not in (a.oedema, b.oedema)]),
        same_action=_share([one.action == other.action for one, other, _ in pairs]),
    )


def _share(flags: Sequence[bool]) -> float | None:
    return fmean(flags) if flags else None
