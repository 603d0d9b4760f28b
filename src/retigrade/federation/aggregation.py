"""The coordinator's maths: check the sites' weights, and make the next shared ones."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[Any]]

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def fault_in(weights: Weights, like: Weights) -> str | None:
    if weights.keys() != like.keys():
        return "its weights are of another network"
    for name, expected in like.items():
        found = weights[name]
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return f"{name} has the wrong shape or type"
        if not np.isfinite(found).all() or (name.endswith("running_var") and (found < 0).any()):
            return f"{name} holds NaN or other impossible values"
    return None


def average(updates: Sequence[Weights], photos: Sequence[int]) -> Weights:
    """FedAvg: the mean, weighted by photo count. Counters stay integers."""
    shares = np.array(photos) / sum(photos)

    def mean(name: str, kind: np.dtype[Any]) -> NDArray[Any]:
        total = sum(share * update[name] for share, update in zip(shares, updates, strict=True))
        return np.asarray(total if kind.kind == "f" else np.rint(total), kind)

    return {name: mean(name, values.dtype) for name, values in updates[0].items()}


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
        self.steps += 1
        (slow, slower), stepped = _BETAS, {}
        for name in self.parameters:
            change = mean[name] - shared[name]
            first = self.first_moments[name] = slow * self.first_moments.get(name, 0) + (1 - slow) * change
            second = self.second_moments[name] = slower * self.second_moments.get(name, 0) + (1 - slower) * change**2
            spread = np.sqrt(second / (1 - slower**self.steps)) + _EPSILON
            stepped[name] = shared[name] + self.rate * first / (1 - slow**self.steps) / spread
        return mean | stepped
