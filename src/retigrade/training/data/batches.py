"""Which photos each step learns from."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from retigrade.datasets.duplicates import Indices
from retigrade.errors import DataError
from retigrade.grades import GRADE_COUNT, LESIONS
from retigrade.parallel import ordered_map
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels, collate, teaches
from retigrade.training.data.pasting import LesionBank
from retigrade.training.recipes.recipe import Recipe


class Batches:
    """One process's share of every batch. A step's batch depends on nothing but the seed and its number."""

    def __init__(
        self, data: TrainingData, recipe: Recipe, tasks: Collection[str], process: int = 0, processes: int = 1
    ) -> None:
        self._data, self._recipe, self._process, self._processes = data, recipe, process, processes
        self._training = data.part("train")
        self._paste = recipe.data.paste if "lesions" in tasks else 0
        self._rarity = np.ones(len(data.photos), np.float32)
        self._rarity[self._training] = _rarity(data.grades[self._training])
        self.frequencies = self._frequencies(tasks)
        # Every process needs two photos of every batch, for batch norm.
        photos = len(self._training)
        self.per_epoch = max(
            1, min(math.ceil(photos / (recipe.optimizer.batch_size * processes)), photos // (2 * processes))
        )

    def load(self, steps: range) -> Iterator[tuple[Tensor, Labels]]:
        """Each step's photos and labels, read ahead. The labels include each photo's `weight` in the loss."""
        return ordered_map(self._load, self._positions(steps), threads=1)

    def _frequencies(self, tasks: Collection[str]) -> NDArray[np.float64]:
        """How often each training photo is drawn. Within a source, favouring a grade costs its other grades."""
        grades, sources = self._data.grades[self._training], self._data.sources[self._training]
        balance = self._recipe.data.balance
        frequencies = self._rarity[self._training].astype(float) if balance == "sampling" else np.ones(len(grades))
        frequencies *= [teaches(self._data.photos[at], tasks) for at in self._training]
        for name in np.unique(sources):
            source, members = self._recipe.source(name), sources == name
            within = frequencies[members] * np.append(source.grades, 1)[grades[members]]
            within *= np.sqrt(_rarity(grades[members])) if balance == "root" else 1
            frequencies[members] = within * source.weight * frequencies[members].sum() / (within.sum() or 1)
        if not frequencies.any():
            raise DataError("the recipe's sources give every training photo a weight of 0")
        return np.asarray(frequencies / frequencies.mean())

    def _positions(self, steps: range) -> Iterator[tuple[int, Indices]]:
        for step in steps:
            epoch, position = divmod(step, self.per_epoch)
            if step == steps.start or position == 0:
                batches = np.array_split(self._order(epoch), self.per_epoch)
            yield step, batches[position][self._process :: self._processes]

    def _order(self, epoch: int) -> Indices:
        """Systematic sampling: a photo is drawn its frequency's number of times, rounded up or down."""
        random = np.random.default_rng([self._recipe.optimizer.seed, epoch])
        shuffled = random.permutation(len(self._training))
        marks = np.arange(len(shuffled)) + random.uniform(0.01, 0.99)
        return random.permutation(self._training[shuffled[np.searchsorted(self.frequencies[shuffled].cumsum(), marks)]])

    def _load(self, batch: tuple[int, Indices]) -> tuple[Tensor, Labels]:
        step, positions = batch
        random = np.random.default_rng([self._recipe.optimizer.seed, step, self._process])
        examples = []
        for position in positions:
            example = self._data.example(position, self._recipe)
            if self._data.photos[position].is_healthy and random.random() < self._paste:
                example = self.bank.paste(example, random)
            example.labels["weight"] = (
                self._rarity[position] if self._recipe.data.balance == "weights" else np.ones((), np.float32)
            )
            examples.append(example)
        return collate(examples)

    @cached_property
    def bank(self) -> LesionBank:
        """From the training photos alone."""
        drawn = self._training[self.frequencies > 0]
        marked = [at for at in drawn if any(self._data.photos[at].findings.get(kind) for kind in LESIONS)]
        return LesionBank(self._data.example(at, self._recipe) for at in marked)


def _rarity(grades: NDArray[np.int64]) -> NDArray[np.float64]:
    """For each photo, the weight that would make all grades count alike; 1 where the grade is unknown."""
    counts = np.bincount(grades[grades >= 0], minlength=GRADE_COUNT)
    return np.asarray(np.append(counts.sum() / np.maximum(np.count_nonzero(counts) * counts, 1), 1)[grades])
