"""A site's privacy budget: how much noise its results need, and what they have cost so far."""

import math
import os
import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from opacus.accountants.analysis import rdp
from pydantic import BaseModel, Field, ValidationError
from scipy.special import ndtri

from retigrade.errors import RetigradeError
from retigrade.federation.site import RefusedError
from retigrade.files import is_there, write_text
from retigrade.progress import log

#: A use of the Gaussian mechanism: its noise over its sensitivity, the share of the patients drawn, and how often.
Spend = tuple[float, float, int]

DELTA = 1e-5

_ORDERS = [1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, *range(5, 17), 18, 20, 24, 28, 32, 40, 48, 64, 96, 128, 256, 512]
_NOISES = (0.05, 1000.0)
# Shares of what is left when a run starts, as Gaussian noise adds up. Training gets the rest.
_FOR_COUNTS, _FOR_SCORES = 0.03, 0.07
_LEAST_FOR_A_RUN = 0.01
# A patient's counts are scaled down to this length: two photos of one grade count in full.
_LONGEST_COUNTS = 2.0


class Run(BaseModel):
    """What is fixed when a run starts."""

    #: With noise. The batches and the site's weight rest on these, and never on the true counts.
    photos_by_grade: list[float]
    noise_for_scores: float


class Account(BaseModel):
    """A budget's file."""

    epsilon: float = Field(ge=0.1, le=100)
    delta: float = Field(gt=0, le=0.01)
    spends: list[Spend] = []
    runs: dict[str, Run] = {}


class Budget:
    """(epsilon, delta) for each patient, over all runs that use this file."""

    def __init__(self, file: Path) -> None:
        self._file, self._lock = file, FileLock(file.with_suffix(".lock"))

    @staticmethod
    def holds(file: Path, epsilon: float | None) -> bool:
        """Once a budget exists it holds, asked for or not."""
        return epsilon is not None or is_there(file)

    @classmethod
    def open(cls, file: Path, epsilon: float | None = None, delta: float | None = None) -> Budget | None:
        """Set or change the limits. None where no budget holds."""
        budget = cls(file)
        if not cls.holds(file, epsilon):
            if delta is not None:
                raise RetigradeError("--delta needs --epsilon")
            return None
        with budget._lock:
            values = budget.account.model_dump() if is_there(file) else {"delta": DELTA}
            values |= {name: value for name, value in (("epsilon", epsilon), ("delta", delta)) if value is not None}
            try:
                write_text(file, Account(**values).model_dump_json())
            except ValidationError:
                raise RetigradeError("expected an --epsilon of 0.1 to 100, and a --delta above 0, up to 0.01") from None
        return budget

    @property
    def account(self) -> Account:
        """As it is on disk."""
        try:
            return Account.model_validate_json(self._file.read_bytes())
        except ValidationError:
            raise RetigradeError(f"{self._file} is damaged, so the privacy that was spent is unknown") from None

    def __str__(self) -> str:
        account = self.account
        return f"epsilon {epsilon_of(account.spends, account.delta):.2f} of {account.epsilon:g} spent"

    def run(self, name: str, counts: NDArray[Any]) -> Run:
        """The first time, pay for the noisy sum of `counts`, which has each patient's photos by grade."""
        with self._lock:
            if name not in (account := self.account).runs:
                whole = self.noise_for(1, 1)
                if (_least_noise(account, 1, 1, []) / whole) ** 2 < _LEAST_FOR_A_RUN:
                    raise self._spent()
                noise = whole / math.sqrt(_FOR_COUNTS)
                account.spends.append((noise, 1, 1))
                account.runs[name] = Run(
                    photos_by_grade=noisy_sum(counts, noise).tolist(), noise_for_scores=whole / math.sqrt(_FOR_SCORES)
                )
                write_text(self._file, account.model_dump_json())
            return account.runs[name]

    def noise_for(self, rate: float, steps: int, *reserved: Spend) -> float:
        """The least at which those steps fit in what is left. Raises RefusedError where none does."""
        account = self.account
        if (noise := _least_noise(account, rate, steps, [*account.spends, *reserved])) == _NOISES[1]:
            raise self._spent()
        return noise

    def affords(self, spend: Spend) -> bool:
        """Whether it fits in what is left."""
        account = self.account
        return epsilon_of([*account.spends, spend], account.delta) <= account.epsilon

    def charge(self, spend: Spend) -> None:
        """Record it, before its result can be read. Raises RefusedError where it does not fit."""
        with self._lock:
            if not self.affords(spend):
                raise self._spent()
            account = self.account
            account.spends.append(spend)
            write_text(self._file, account.model_dump_json())
        log.info("Privacy: %s", self)

    def _spent(self) -> RefusedError:
        return RefusedError("spent", f"the privacy budget allows no more ({self}; see {self._file})")


def epsilon_of(spends: Sequence[Spend], delta: float) -> float:
    """By Opacus's Rényi accountant."""
    if not spends:
        return 0
    with warnings.catch_warnings(action="ignore"):  # the best order may be the first or last, which is only less tight
        return float(rdp.get_privacy_spent(orders=_ORDERS, rdp=sum(map(_divergences, spends)), delta=delta)[0])


@lru_cache(20_000)
def _divergences(spend: Spend) -> Any:
    noise, rate, steps = spend
    return rdp.compute_rdp(q=rate, noise_multiplier=noise, steps=steps, orders=_ORDERS)


def _least_noise(account: Account, rate: float, steps: int, others: Sequence[Spend]) -> float:
    low, high = _NOISES
    while high / low > 1.002:
        middle = math.sqrt(low * high)
        # The margin keeps rounding from refusing the last of these steps.
        if epsilon_of([*others, (middle, rate, steps)], account.delta) <= account.epsilon * (1 - 1e-9):
            high = middle
        else:
            low = middle
    return high


def noisy_sum(counts: NDArray[Any], noise: float) -> NDArray[np.float64]:
    """The Gaussian mechanism, on a row of counts for each patient."""
    lengths = np.linalg.norm(counts, axis=1, keepdims=True)
    clipped = counts * (_LONGEST_COUNTS / np.maximum(lengths, _LONGEST_COUNTS))
    return np.asarray(clipped.sum(axis=0) + noise * _LONGEST_COUNTS * secret_normal(counts.shape[1]))


def secret_uniform(count: int) -> NDArray[np.float64]:
    """Between 0 and 1, from the system's generator: PyTorch's and NumPy's can be predicted."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2.0**52


def secret_normal(count: int) -> NDArray[np.float64]:
    """Standard normal, from the system's generator."""
    return np.asarray(ndtri(secret_uniform(count)))
