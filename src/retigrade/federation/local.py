"""A site's own work: count its photos, and train and score the shared model on them."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from retigrade.datasets.records import LabelledPhoto, Split
from retigrade.datasets.splits import members_of, related_groups
from retigrade.errors import DataError
from retigrade.federation.aggregation import COUNTS, LOSS, TRUNK, WEIGHT, Layout, Weights, fault_in
from retigrade.federation.privacy import Budget, Run, noisy_sum
from retigrade.federation.private_loop import private_steps, split_by_patient
from retigrade.federation.protocol import Count, Finish, Score, Train
from retigrade.federation.scoring import stacked, validation_rows
from retigrade.federation.shared_model import load_shared, recipe_for_sites, save_shared_model, weights_of
from retigrade.federation.site import Contribution, Copies, Progress, RefusedError, Term
from retigrade.federation.sums import GRADES, NOISY, RISE, Sums, confusion_and_score
from retigrade.files import written_whole
from retigrade.grades import GRADE_COUNT
from retigrade.grading.probabilities import Floats
from retigrade.models.record import Record
from retigrade.models.tasks import TASKS
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData, load_training_data
from retigrade.training.data.labels import Labels
from retigrade.training.hardware import place, return_freed_memory, start_accelerator
from retigrade.training.loop import Loop
from retigrade.training.networks.network import Network
from retigrade.training.objectives import Supervised
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.teacher import Teacher


@dataclass(frozen=True)
class Proximal(Supervised):
    """FedProx: the distance from the round's shared weights is part of the loss."""

    anchors: tuple[Tensor, ...] = ()

    def losses(self, network: nn.Module, photos: Tensor, labels: Labels, progress: float) -> Tensor:
        pairs = zip(network.parameters(), self.anchors, strict=True)
        distance = torch.stack([(weight - anchor).square().sum() for weight, anchor in pairs]).sum()
        return super().losses(network, photos, labels, progress) + self.recipe.federation.proximal / 2 * distance


def site_data(photos: list[LabelledPhoto], folder: Path, size: int, fewest: int, is_private: bool) -> TrainingData:
    """Split as `train` does by default: no recipe of the coordinator's has a say. Raises DataError for too few."""
    photos = split_by_patient(photos) if is_private else photos
    data = load_training_data(photos, load_recipe("default", {"size": size}), folder / "cache", Record())
    if len(data.part("train")) < fewest:
        raise DataError(f"found {len(data.part('train'))} photos to train on, and --fewest-photos is {fewest}")
    return data


class Local:
    """Works from each order alone, so a site that restarts does just what it would have done."""

    def __init__(
        self,
        name: str,
        photos: list[LabelledPhoto],
        folder: Path,
        out: Path | None,
        fewest: int,
        budget: Budget | None = None,
        turn: AbstractContextManager[object] | None = None,
    ) -> None:
        """No term has under `fewest` photos. Only with `out` is the model saved. On a CPU, work holds `turn`."""
        self._name, self._photos, self._folder, self._out = name, photos, folder, out
        self._fewest, self._budget = fewest, budget
        self._accelerator = start_accelerator()
        self._turn = turn if turn and self._accelerator.device.type == "cpu" else nullcontext()
        self._prepared: tuple[Recipe, TrainingData, Network] | None = None

    def contribute(self, order: Count | Train | Score, shared: Weights, progress: Progress) -> Contribution:
        """Do the work. Raises RefusedError where its result must not be summed."""
        recipe, data, network = self._prepare(order.recipe)
        charge: Callable[[], None] | None = None
        if isinstance(order, Count):
            terms = {COUNTS: self._counts(order.run, data)}
        elif isinstance(order, Train):
            terms, charge = self._train(order, recipe, data, load_shared(network, shared), shared, progress)
        else:
            terms, charge = self._score(order, recipe, data, load_shared(network, shared))
        return Contribution(terms, len(data.photos), sorted(data.labelled_tasks(recipe)), charge)

    def finish(self, order: Finish, shared: Weights) -> None:
        """Export the model, with a record of this site's photos."""
        if self._out:
            log.info("Training is over; exporting the model")
            record = replace(self._prepare(order.recipe)[1].record, extent="partial")
            save_shared_model(self._out, shared, order, record)

    def _prepare(self, values: dict[str, Any]) -> tuple[Recipe, TrainingData, Network]:
        recipe = recipe_for_sites(values)
        if self._prepared is None or self._prepared[0] != recipe:
            data = (
                self._prepared[1].at_size(recipe.network.size)
                if self._prepared
                else site_data(self._photos, self._folder, recipe.network.size, self._fewest, self._budget is not None)
            )
            network = Network.of(recipe, recipe.wanted_tasks)
            place(network, self._accelerator.device)
            self._prepared = recipe, data, network
        return self._prepared

    def _counts(self, run: str, data: TrainingData) -> Term:
        if self._budget:
            return _constant(self._private_run(self._budget, run, data).photos_by_grade)
        training = data.part("train")
        return _summed(training.tolist(), _by_grade(data)[training])

    def _private_run(self, budget: Budget, run: str, data: TrainingData) -> Run:
        by_grade = _by_grade(data)
        return budget.run(run, np.array([by_grade[photos].sum(axis=0) for photos in _patients(data, "train")]))

    def _train(
        self, order: Train, recipe: Recipe, data: TrainingData, network: Network, shared: Weights, progress: Progress
    ) -> tuple[dict[str, Term], Callable[[], None] | None]:
        log.info("Round %d: training", order.round)
        taught = data.labelled_tasks(recipe) & {"grade", *order.taught}
        loop, charge = self._loop(recipe, data, network, taught), None
        rounds, epochs, training = recipe.federation.rounds, recipe.federation.local_epochs, data.part("train")
        if self._budget:
            run = self._private_run(self._budget, order.run, data)
            photos = max(sum(run.photos_by_grade), recipe.optimizer.batch_size)
            rate = recipe.optimizer.batch_size / photos
            count, weight = epochs * round(1 / rate), _constant([photos])
            left = max(1, rounds - order.round + 1) * count
            noise = self._budget.noise_for(rate, left, (run.noise_for_scores, 1, 1))
            take: Callable[[range], Iterator[float]] = partial(
                private_steps, loop, total=rounds * count, patients=_patients(data, "train"), rate=rate, noise=noise
            )
            charge = partial(self._budget.charge, (noise, rate, count))
        else:
            if np.count_nonzero(loop.batches.frequencies) < self._fewest:
                raise DataError(f"the coordinator's recipe would train on under {self._fewest} of this site's photos")
            count, take = epochs * loop.steps_per_epoch, loop.run
            weight = _summed(training.tolist(), np.ones((len(training), 1)))
        loss = self._mean_loss(loop, take(range((order.round - 1) * count, order.round * count)), count, progress)
        trained = weights_of(network)
        if fault := fault_in(trained, shared) or (None if math.isfinite(loss) else "its loss is NaN"):
            raise RefusedError("diverged" if "NaN" in fault else "misshapen", fault)
        terms, layout = {COUNTS: self._counts(order.run, data)}, Layout(shared, order.taught)
        for name, part in layout.parts.items():
            if part in {TRUNK, *taught}:
                terms[name] = _weighted(layout.change(name, trained), weight, 1 / order.scale)
                terms[WEIGHT + part] = weight
        if not self._budget:
            terms[LOSS] = _weighted(np.array([loss, 1]), weight)
        return terms, charge

    def _mean_loss(self, loop: Loop, steps: Iterator[float], count: int, progress: Progress) -> float:
        mean = 0.0
        with self._turn:
            try:
                for done, loss in enumerate(steps, 1):
                    mean += loss / count
                    progress(done / count)
            finally:
                loop.optimizer.state.clear()
                loop.release()
                return_freed_memory()
        return mean

    def _loop(self, recipe: Recipe, data: TrainingData, network: Network, taught: set[str]) -> Loop:
        # Labels that no other site has would make a head this site's alone.
        unused = [task for task in TASKS if task not in taught]
        sources = {
            name: recipe.source(name).model_dump() | {"skip": [*recipe.source(name).skip, *unused]}
            for name in {photo.source for photo in data.photos}
        }
        # The rate's schedule spans all rounds, and each site draws its own batches and augmentations.
        recipe = recipe.changed(
            epochs=recipe.federation.rounds * recipe.federation.local_epochs,
            seed=recipe.optimizer.seed + zlib.crc32(self._name.encode()),
            paste=recipe.data.paste if "lesions" in taught else 0,
            sources=sources,
        )
        origin = Teacher([deepcopy(network)]) if set(network.tasks) - taught else None
        objective = Supervised(recipe, network.tasks, origin=origin)
        if recipe.federation.proximal:
            anchors = tuple(weight.detach().clone() for weight in network.parameters())
            objective = Proximal(recipe, network.tasks, origin=origin, anchors=anchors)
        return Loop(network, objective, data, recipe, self._accelerator)

    def _score(
        self, order: Score, recipe: Recipe, data: TrainingData, network: Network
    ) -> tuple[dict[str, Term], Callable[[], None] | None]:
        if self._budget and not order.is_final:  # under noise, scores could not tell rounds apart
            return {}, None
        with self._turn, self._accelerator.autocast():
            rows = validation_rows(network, data, recipe, order.temperature)
        positions, grades = stacked(rows[GRADES])
        own = Sums({GRADES: grades.sum(axis=0)}).metrics()
        log.info("On this site's validation photos: accuracy %.3f, kappa %.3f", own["accuracy"], own["kappa"])
        confusion, scores = confusion_and_score(grades)
        if self._budget:
            spend = (self._private_run(self._budget, order.run, data).noise_for_scores, 1, 1)
            if not self._budget.affords(spend):
                return {}, None
            by_patient = [confusion[np.isin(positions, photos)].sum(axis=0) for photos in _patients(data, "val")]
            return {NOISY: _constant(noisy_sum(np.array(by_patient), spend[0]))}, partial(self._budget.charge, spend)
        if (best := self._exchange_scores(order, scores)) is not None and best.shape == scores.shape:
            rows[RISE] = dict(zip(positions, scores - best, strict=True))
        return {name: _summed(*stacked(fed)) for name, fed in rows.items() if len(fed) >= self._fewest}, None

    def _exchange_scores(self, order: Score, scores: Floats) -> Floats | None:
        """Keep each photo's score, and give those of the best weights, if this site scored them."""
        new, best = (self._folder / "scores" / f"{weights}.npy" for weights in (order.weights, order.best))
        with written_whole(new) as partial_file, partial_file.open("wb") as file:
            np.save(file, scores)
        for old in set(new.parent.iterdir()) - {new, best}:
            old.unlink()
        return np.load(best) if best != new and best.exists() else None


def _by_grade(data: TrainingData) -> Floats:
    return np.asarray(data.grades[:, None] == np.arange(GRADE_COUNT), float)


def _patients(data: TrainingData, split: Split) -> list[list[int]]:
    """Each one's photos. Patients who share a copy of a photo count as one."""
    groups = members_of(related_groups(data.photos, data.fingerprints))
    return [photos for group in groups if (photos := [at for at in group if data.splits[at] == split])]


def _constant(values: list[float] | Floats) -> Term:
    return Term(len(values), lambda _: np.array(values, float))


def _summed(positions: list[int], rows: Floats) -> Term:
    return Term(rows.shape[1], lambda copies: np.asarray(copies[positions] @ rows, float))


def _weighted(values: NDArray[Any], weight: Term, factor: float = 1) -> Term:
    def weighted(copies: Copies) -> NDArray[Any]:
        return np.asarray(values * float(weight.values(copies)[0] * factor))

    return Term(len(values), weighted)
