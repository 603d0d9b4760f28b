"""The one training loop."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import Tensor, nn

from retigrade.datasets.duplicates import Indices
from retigrade.grades import GRADE_COUNT
from retigrade.parallel import ordered_map
from retigrade.training.data.augment import augment
from retigrade.training.data.corpus import TrainingData
from retigrade.training.hardware import place
from retigrade.training.networks.network import Network, as_batch
from retigrade.training.objectives import Objective
from retigrade.training.recipes.recipe import Recipe

_SLOWEST_LAYER = 0.1


class Loop:
    """Every step draws from its own seed, so a run can begin at any step, and equals one that was never stopped."""

    def __init__(
        self, network: nn.Module, objective: Objective, data: TrainingData, recipe: Recipe, accelerator: Accelerator
    ) -> None:
        self.network = place(network, accelerator.device)
        self.objective, self.data, self.recipe, self.accelerator = objective, data, recipe, accelerator
        optimizer = torch.optim.AdamW(_parameter_groups(network, recipe), fused=True)
        self._model, self.optimizer = accelerator.prepare(network, optimizer)
        self._training = data.part("train")
        counts = np.bincount(data.grades[self._training], minlength=GRADE_COUNT)
        self._rarity = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
        # Every process needs two photos of every batch, for batch norm.
        photos, processes = len(self._training), accelerator.num_processes
        self.steps_per_epoch = max(
            1, min(math.ceil(photos / (recipe.batch_size * processes)), photos // (2 * processes))
        )
        self.steps = recipe.epochs * self.steps_per_epoch

    def run(self, steps: range) -> Iterator[float]:
        """Take those steps, and yield the loss after each."""
        for step, (pixels, grades) in zip(steps, ordered_map(self._load, self._batches(steps), threads=1), strict=True):
            yield self._step(step, pixels, grades)

    def release(self) -> None:
        """Leave the network as it came, in full precision."""
        self.accelerator.unwrap_model(self._model, keep_fp32_wrapper=False)
        self.accelerator.free_memory()

    def _batches(self, steps: range) -> Iterator[Indices]:
        for step in steps:
            epoch, position = divmod(step, self.steps_per_epoch)
            if step == steps.start or position == 0:
                batches = np.array_split(self._order(epoch), self.steps_per_epoch)
            yield batches[position][self.accelerator.process_index :: self.accelerator.num_processes]

    def _order(self, epoch: int) -> Indices:
        random = np.random.default_rng([self.recipe.seed, epoch])
        if self.recipe.balance != "sampling":
            return random.permutation(self._training)
        chances = self._rarity[self.data.grades[self._training]]
        return random.choice(self._training, len(self._training), p=chances / chances.sum())

    def _load(self, batch: Indices) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.data.pixels[batch]), torch.from_numpy(self.data.grades[batch])

    def _step(self, step: int, pixels: Tensor, grades: Tensor) -> float:
        recipe, accelerator, device = self.recipe, self.accelerator, self.accelerator.device
        torch.manual_seed(np.random.SeedSequence([recipe.seed, step, accelerator.process_index]).generate_state(1)[0])
        rate = recipe.learning_rate * rate_factor(step, self.steps, recipe)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("lr_scale", 1)
        weights = torch.from_numpy(self._rarity)[grades].float() if recipe.balance == "weights" else torch.ones(1)
        self._model.train()
        photos = augment(as_batch(pixels.to(device)), recipe.augment)
        with accelerator.autocast():
            losses = self.objective.losses(self._model, photos, grades.to(device), step / self.steps)
        loss = (losses * weights.to(device)).mean()
        accelerator.backward(loss)
        if recipe.clip_gradients:
            accelerator.clip_grad_norm_(self._model.parameters(), recipe.clip_gradients)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def _parameter_groups(network: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    backbones = [part.backbone for part in network.modules() if isinstance(part, Network)]
    groups: list[dict[str, Any]]
    if recipe.layer_decay == 1 or not backbones:
        groups = param_groups_weight_decay(network, recipe.weight_decay)
        return groups
    groups = param_groups_layer_decay(
        backbones[0], recipe.weight_decay, layer_decay=recipe.layer_decay, no_opt_scale=_SLOWEST_LAYER
    )
    inside = set(backbones[0].parameters())
    return [*groups, {"params": [p for p in network.parameters() if p.requires_grad and p not in inside]}]


def rate_factor(step: int, steps: int, recipe: Recipe) -> float:
    """A straight rise to 1, then a constant, or half a cosine toward 0."""
    rise = recipe.warmup * steps
    if step + 1 <= rise:
        return (step + 1) / rise
    return 1 if recipe.schedule == "constant" else (1 + math.cos(math.pi * max(0, step - rise) / (steps - rise))) / 2


@torch.no_grad()
def predict(network: nn.Module, data: TrainingData, positions: Indices) -> list[Tensor]:
    """The network's outputs, batch by batch."""
    device = next(network.eval().parameters()).device
    batches = (torch.from_numpy(data.pixels[positions[start : start + 8]]) for start in range(0, len(positions), 8))
    return [network(as_batch(pixels.to(device))).float().cpu() for pixels in batches]
