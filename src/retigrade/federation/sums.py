"""Validation figures as sums, which add up across sites and hold no row for any photo."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from retigrade.evaluation.calibration import LOG_TEMPERATURES, doubt, surprise
from retigrade.evaluation.metrics import (
    Figures,
    Outcomes,
    area_under_roc,
    confusion_figures,
    confusion_matrix,
    ranked_probability_score,
)
from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_COUNT, GradeRule
from retigrade.grading.probabilities import Floats, choose_grade, softmax

_GRID = np.linspace(*LOG_TEMPERATURES, 51)
# Each bin's lowest chance. They are even in the odds' logarithm, since most photos lie near 0 or 1.
_EDGES = np.r_[0, 1 / (1 + np.exp(np.linspace(7.875, -7.875, 64)))]
_BINS = len(_EDGES)

Count = Annotated[int, Field(ge=0, le=10**9)]
Histogram = Annotated[list[Count], Field(min_length=_BINS, max_length=_BINS)]


class Sums(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    #: Row by row; rows are true grades.
    confusion: list[Count] = Field(min_length=GRADE_COUNT**2, max_length=GRADE_COUNT**2)
    #: The ranked probability score.
    score: float = Field(ge=0)
    #: Cross-entropy at each temperature of a fixed grid.
    surprises: list[float] = Field(min_length=len(_GRID), max_length=len(_GRID))
    #: Photos by their chance of grade 2 or worse.
    referable: Histogram
    others: Histogram

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if not 0 < self.photos == sum(self.referable) + sum(self.others):
            raise ValueError("the counts of photos disagree")
        return self

    @classmethod
    def of(cls, logits: Floats, truth: NDArray[np.int64], rule: GradeRule, temperature: float = 1) -> Self:
        probabilities = softmax(logits, temperature)
        outcomes = Outcomes.all_graded(truth, choose_grade(probabilities, rule), probabilities)
        bins = np.digitize(probabilities[:, FIRST_REFERABLE_GRADE:].sum(axis=1), _EDGES) - 1
        is_referable = truth >= FIRST_REFERABLE_GRADE
        return cls(
            confusion=confusion_matrix(outcomes, np.ones(len(truth))).astype(int).ravel().tolist(),
            score=float(ranked_probability_score(probabilities, truth)) * len(truth),
            surprises=[surprise(logits, truth, log_temperature) for log_temperature in _GRID],
            referable=np.bincount(bins[is_referable], minlength=_BINS).tolist(),
            others=np.bincount(bins[~is_referable], minlength=_BINS).tolist(),
        )

    @classmethod
    def total(cls, parts: Iterable["Sums"]) -> "Sums":
        dumps = [part.model_dump() for part in parts]
        return cls.model_construct(**{name: np.sum([dump[name] for dump in dumps], 0).tolist() for name in dumps[0]})

    @property
    def photos(self) -> int:
        return sum(self.confusion)

    @property
    def matrix(self) -> Floats:
        return np.array(self.confusion, float).reshape(GRADE_COUNT, GRADE_COUNT)

    def figures(self) -> Figures:
        figures, counts = confusion_figures(self.matrix), np.array(self.others + self.referable, float)
        return {
            "loss": float(np.interp(0, _GRID, self.surprises)) / self.photos,
            "score": self.score / self.photos,
            "accuracy": figures["accuracy"],
            "kappa": figures["kappa"],
            "auc": area_under_roc(np.arange(2 * _BINS) % _BINS, np.arange(2 * _BINS) >= _BINS, counts),
        }

    def temperature(self) -> float:
        return round(math.exp(_GRID[np.argmin(self.surprises + doubt(_GRID))]), 4)

    def referral_threshold(self, sensitivity: float, highest: float) -> float:
        """The highest bin edge, up to `highest`, that refers that share of the referable photos."""
        may_miss = int((1 - sensitivity) * sum(self.referable) + 1e-9)
        edge = _EDGES[min((np.cumsum(self.referable) <= may_miss).sum(), _BINS - 1)]
        return min(math.floor(edge * 1e4) / 1e4, highest)


def is_better(new: Mapping[str, Sums], best: Mapping[str, Sums]) -> bool:
    """Two rounds compare only on the sites that scored both; with none, the later one wins."""
    shared = [site for site in new if site in best and new[site].photos == best[site].photos]
    return not shared or sum(new[site].score - best[site].score for site in shared) < 0
