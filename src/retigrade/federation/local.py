"""A site's own work: train and score the shared model on its photos."""

import math
import zlib
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from retigrade.datasets.records import LabelledPhoto, grade_counts
from retigrade.federation.aggregation import Weights
from retigrade.federation.messages import Score, Scores, Train, Update
from retigrade.federation.shared_model import network_with, recipe_for_sites, weights_of
from retigrade.federation.sums import Sums
from retigrade.models.record import Record
from retigrade.training.data.corpus import TrainingData, load_training_data
from retigrade.training.data.labels import Labels
from retigrade.training.hardware import place, start_accelerator
from retigrade.training.loop import Loop, predict
from retigrade.training.objectives import Supervised, Teacher
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.validation import joined


@dataclass(frozen=True)
class Proximal(Supervised):
    """FedProx: the distance from the round's shared weights is part of the loss."""

    anchors: tuple[Tensor, ...] = ()

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        pairs = zip(network.parameters(), self.anchors, strict=True)
        distance = torch.stack([(weight - anchor).square().sum() for weight, anchor in pairs]).sum()
        return super().losses(network, photos, labels, progress) + self.recipe.federation.proximal / 2 * distance


class Local:
    """Keeps nothing from round to round, so a site that restarts does just what it would have done."""

    def __init__(self, name: str, photos: list[LabelledPhoto], cache: Path) -> None:
        self._name, self._photos, self._cache = name, photos, cache
        self._prepared: dict[tuple[float, ...], TrainingData] = {}
        self.accelerator = start_accelerator()

    def data(self, recipe: Recipe) -> TrainingData:
        key = (recipe.network.size, recipe.data.validation_share, recipe.data.test_share, recipe.optimizer.seed)
        if key not in self._prepared:
            self._prepared = {key: load_training_data(self._photos, recipe, self._cache, Record())}
        return self._prepared[key]

    def train(self, order: Train, shared: Weights) -> Iterator[float | tuple[Update, Weights]]:
        """Yield the progress after each step, and then the answer."""
        recipe = recipe_for_sites(order.recipe)
        data, network = self.data(recipe), network_with(shared, recipe)
        # The rate's schedule spans all rounds, and each site draws its own batches and augmentations.
        seed = recipe.optimizer.seed + zlib.crc32(self._name.encode())
        recipe = recipe.changed(epochs=recipe.federation.rounds * recipe.federation.local_epochs, seed=seed)
        origin = place(Teacher([deepcopy(network)]), self.accelerator.device) if network.heads else None
        objective = Supervised(recipe, network.tasks, origin=origin)
        if recipe.federation.proximal:
            anchors = tuple(weight.detach().to(self.accelerator.device, copy=True) for weight in network.parameters())
            objective = Proximal(recipe, network.tasks, origin=origin, anchors=anchors)
        loop = Loop(network, objective, data, recipe, self.accelerator)
        steps, total = recipe.federation.local_epochs * loop.steps_per_epoch, 0.0
        try:
            for done, loss in enumerate(loop.run(range((order.round - 1) * steps, order.round * steps)), 1):
                total += loss
                yield done / steps
        finally:
            loop.release()
        counts = grade_counts(data.photos[at] for at in data.part("train"))
        mean = total / steps if math.isfinite(total) else None
        yield Update(job=order.job, photos_by_grade=counts, loss=mean), weights_of(network)

    def score(self, order: Score, shared: Weights) -> Scores:
        recipe = recipe_for_sites(order.recipe)
        data, network = self.data(recipe), place(network_with(shared, recipe), self.accelerator.device)
        validation = data.part("val")
        with self.accelerator.autocast():
            logits = joined(predict(network, Supervised(recipe), data, validation, recipe))["grade"].numpy()
        if not np.isfinite(logits).all():
            return Scores(job=order.job, sums=None)
        return Scores(
            job=order.job,
            sums=Sums.of(logits, data.grades[validation], recipe.publishing.grade_rule, order.temperature),
        )
