"""Several graders' figures on the same photos, and their paired differences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, combinations
from typing import Self

import numpy as np

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.predictions import Prediction
from retigrade.evaluation.metrics import Flags, Outcomes, area_under_roc, measure, ranks_of, screening_metrics
from retigrade.evaluation.summary import interval_of, resamples
from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT
from retigrade.grading.probabilities import Floats
from retigrade.typed import Report

#: Each figure, and the part of a prediction that it needs.
FIGURES = {
    "kappa": "grade",
    "accuracy": "grade",
    "balanced_accuracy": "grade",
    "calibration_error": "probabilities",
    "auc": "score",
    "sensitivity": "refer",
    "specificity": "refer",
    "sensitivity_with_retakes": "refer",
    "specificity_with_retakes": "refer",
    "ungraded_share": None,
}


class Estimate(Report):
    """None where the photos, or the predictions, do not define it."""

    value: float | None
    #: The lower and upper bound, at 95%.
    interval: list[float] | None


class Difference(Report):
    """Each figure of `second`, less that of `first`."""

    first: str
    second: str
    figures: dict[str, Estimate]


@dataclass(frozen=True)
class Answers:
    """One grader's predictions for the labelled photos."""

    outcomes: Outcomes
    #: Of its referral scores.
    ranks: Indices
    #: The parts of a prediction that it gives for every photo that it grades.
    gives: frozenset[str]

    @classmethod
    def of(cls, truth: Sequence[int | None], predictions: Sequence[Prediction]) -> Self:
        """A photo counts as graded if it has the fullest kind of answer that the grader ever gives."""
        parts = ("grade", "score", "refer", "probabilities")
        has = {part: np.array([getattr(each, part) is not None for each in predictions]) for part in parts}
        graded = next((flags for flags in has.values() if flags.any()), has["grade"])
        outcomes = Outcomes(
            np.array(truth, np.intp),
            graded,
            np.array([each.grade or 0 for each in predictions]),
            np.array([each.probabilities or (0.0,) * GRADE_COUNT for each in predictions]),
            np.array([bool(each.refer) for each in predictions]),
        )
        gives = frozenset(part for part, flags in has.items() if flags[graded].all())
        return cls(outcomes, ranks_of(np.array([each.score or 0 for each in predictions])), gives)

    def figures(self, counts: Floats, shared: Flags) -> Floats:
        """In the order of `FIGURES`. Those that need a grade count only the `shared` photos, which all graded."""
        outcomes, referable = self.outcomes, self.outcomes.truth >= FIRST_REFERABLE_GRADE
        with_retakes = screening_metrics(referable, outcomes.refer | ~outcomes.graded, counts)
        values = {
            **measure(outcomes, counts * shared),
            **screening_metrics(referable, outcomes.refer, counts * shared),
            **{f"{name}_with_retakes": value for name, value in with_retakes.items()},
            "auc": area_under_roc(self.ranks, referable, counts * shared),
            "ungraded_share": float(np.average(~outcomes.graded, weights=counts)),
        }
        return np.array([values[name] if needs in {None, *self.gives} else math.nan for name, needs in FIGURES.items()])


def graded_by_all(answers: Mapping[str, Answers]) -> Flags:
    """A grader must not gain by refusing the hard photos that another one grades."""
    return np.asarray(np.all([each.outcomes.graded for each in answers.values()], axis=0))


def paired_figures(
    answers: Mapping[str, Answers], groups: Indices
) -> tuple[dict[str, dict[str, Estimate]], list[Difference]]:
    """Each grader's figures, and every pair's differences. All see the same draws of `groups`, such as patients."""
    shared = graded_by_all(answers)
    draws = chain([np.ones(len(groups))], resamples(groups))
    rows = np.array([[each.figures(counts, shared) for each in answers.values()] for counts in draws])
    samples = dict(zip(answers, rows.swapaxes(0, 1), strict=True))

    def estimates(sample: Floats) -> dict[str, Estimate]:
        return {
            name: Estimate({"value": None if math.isnan(value) else value, "interval": interval_of(drawn, groups)})
            for name, value, drawn in zip(FIGURES, sample[0].tolist(), sample[1:].T, strict=True)
        }

    differences = [
        Difference({"first": first, "second": second, "figures": estimates(samples[second] - samples[first])})
        for first, second in combinations(answers, 2)
    ]
    return {name: estimates(sample) for name, sample in samples.items()}, differences
