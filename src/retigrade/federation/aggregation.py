"""How the sites' changes make the next shared weights."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retigrade.grades import GRADE_COUNT

Weights = dict[str, NDArray[Any]]

#: The part of a network that every site trains.
TRUNK = "trunk"
#: The terms of an update. The first two are followed by the name of a part.
CHANGE, WEIGHT, COUNTS, LOSS = "change.", "weight.", "photos_by_grade", "loss"

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def fault_in(weights: Weights, like: Weights) -> str | None:
    """Why these cannot be the weights of that network, if they cannot."""
    if weights.keys() != like.keys():
        return "its weights are of another network"
    for name, expected in like.items():
        found = weights[name]
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return f"{name} has the wrong shape or type"
        if not np.isfinite(found).all() or (name.endswith("running_var") and (found < 0).any()):
            return f"{name} holds NaN or other impossible values"
    return None


class Layout:
    """Which weights each term of an update holds, end to end.

    A head that is taught has a term of its own, which only the sites with its labels feed.
    """

    def __init__(self, weights: Weights, taught: Collection[str]) -> None:
        #: By term: the names of its weights, and the part whose photo count weighs it.
        self.names: dict[str, list[str]] = {}
        self.parts: dict[str, str] = {}
        for name in sorted(name for name, values in weights.items() if values.dtype.kind == "f"):
            heads = (task for task in taught if re.match(rf"heads\.(\w+\.|\w+_to_){task}\.", name))
            part = next(heads, TRUNK)
            term = f"statistics.{part}" if _is_statistic(name) else CHANGE + part
            self.names.setdefault(term, []).append(name)
            self.parts[term] = part
        self._weights = weights

    def lengths(self) -> dict[str, int]:
        """Of every term that an update may hold."""
        changes = {term: sum(self._weights[name].size for name in names) for term, names in self.names.items()}
        return changes | {WEIGHT + part: 1 for part in self.parts.values()} | {COUNTS: GRADE_COUNT, LOSS: 2}

    def change(self, term: str, trained: Weights) -> NDArray[Any]:
        """From the shared weights to the trained ones."""
        kind = np.float32 if term.startswith(CHANGE) else np.float64
        return np.concatenate([(trained[name] - self._weights[name]).ravel() for name in self.names[term]], dtype=kind)

    def mean(self, total: Weights, scale: float) -> Weights:
        """FedAvg, from the sum of each site's change times its photos over `scale`. What nobody fed stays."""
        mean = dict(self._weights)
        for term in self.names.keys() & total.keys():
            if (photos := float(total[WEIGHT + self.parts[term]][0])) > 0:
                ends = np.cumsum([mean[name].size for name in self.names[term]])
                for name, change in zip(self.names[term], np.split(total[term] * (scale / photos), ends), strict=False):
                    moved = np.asarray(mean[name] + change.reshape(mean[name].shape), mean[name].dtype)
                    # Rounding may take a variance just below 0.
                    mean[name] = moved.clip(0) if name.endswith("running_var") else moved
        return mean


def _is_statistic(name: str) -> bool:
    """Batch norm's, which can change by thousands."""
    return name.endswith(("running_mean", "running_var"))


@dataclass
class ServerAdam:
    """FedAdam: the sites' mean change stands in for a gradient."""

    rate: float
    #: Only these take Adam's step. Batch-norm statistics are averaged: a step could make a variance negative.
    parameters: Collection[str]
    steps: int = 0
    first_moments: Weights = field(default_factory=dict)
    second_moments: Weights = field(default_factory=dict)

    def step(self, shared: Weights, mean: Weights) -> Weights:
        """The next shared weights."""
        self.steps += 1
        (beta1, beta2), stepped = _BETAS, {}
        for name in self.parameters:
            change = mean[name] - shared[name]
            first = self.first_moments[name] = beta1 * self.first_moments.get(name, 0) + (1 - beta1) * change
            second = self.second_moments[name] = beta2 * self.second_moments.get(name, 0) + (1 - beta2) * change**2
            spread = np.sqrt(second / (1 - beta2**self.steps)) + _EPSILON
            stepped[name] = shared[name] + self.rate * first / (1 - beta1**self.steps) / spread
        return mean | stepped
