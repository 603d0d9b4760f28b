"""The one training loop."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from timm.models import group_parameters
from timm.optim import param_groups_layer_decay, param_groups_weight_decay
from torch import Tensor, nn

from retigrade.datasets.duplicates import Indices
from retigrade.training.data.augment import augment
from retigrade.training.data.batches import Batches
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels
from retigrade.training.hardware import place
from retigrade.training.networks.network import Network, as_batch
from retigrade.training.objectives import Objective
from retigrade.training.recipes.recipe import Recipe
from retigrade.training.validation import Observed, observe_all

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
        self.batches = Batches(data, recipe, objective.tasks, accelerator.process_index, accelerator.num_processes)
        self.steps_per_epoch = self.batches.per_epoch
        self.steps = recipe.optimizer.epochs * self.steps_per_epoch

    def run(self, steps: range) -> Iterator[float]:
        """Take those steps, and yield the loss after each."""
        for step, (pixels, labels) in zip(steps, self.batches.load(steps), strict=True):
            yield self._step(step, pixels, labels)

    def release(self) -> None:
        """Leave the network as it came, in full precision."""
        self.accelerator.unwrap_model(self._model, keep_fp32_wrapper=False)
        self.accelerator.free_memory()

    def set_rate(self, step: int, steps: int) -> None:
        """Set the learning rate for that one of so many steps."""
        rate = self.recipe.optimizer.learning_rate * rate_factor(step, steps, self.recipe)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("lr_scale", 1)

    def losses(self, pixels: Tensor, labels: Labels, progress: float) -> Tensor:
        """Augment a batch, and give each photo's loss. `progress` runs from 0 to 1."""
        device = self.accelerator.device
        labels = {name: label.to(device) for name, label in labels.items()}
        photos, labels = augment(as_batch(pixels.to(device)), labels, self.recipe.augment)
        with self.accelerator.autocast():
            return self.objective.losses(self._model, photos, labels, progress)

    def _step(self, step: int, pixels: Tensor, labels: Labels) -> float:
        recipe, accelerator = self.recipe, self.accelerator
        torch.manual_seed(
            np.random.SeedSequence([recipe.optimizer.seed, step, accelerator.process_index]).generate_state(1)[0]
        )
        self.set_rate(step, self.steps)
        self._model.train()
        losses = self.losses(pixels, labels, step / self.steps)
        loss = (losses * labels["weight"].to(losses.device)).mean()
        accelerator.backward(loss)
        if recipe.optimizer.clip_gradients:
            accelerator.clip_grad_norm_(self._model.parameters(), recipe.optimizer.clip_gradients)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.item()


def _parameter_groups(network: nn.Module, recipe: Recipe) -> list[dict[str, Any]]:
    backbones = [part.backbone for part in network.modules() if isinstance(part, Network)]
    groups: list[dict[str, Any]]
    for backbone in backbones if recipe.optimizer.frozen_layers else ():
        layers = group_parameters(backbone, backbone.group_matcher(coarse=False), reverse=True)
        for name, parameter in backbone.named_parameters():
            parameter.requires_grad &= layers[name] >= recipe.optimizer.frozen_layers
    if recipe.optimizer.layer_decay == 1 or not backbones:
        groups = param_groups_weight_decay(network, recipe.optimizer.weight_decay)
        return groups
    groups = param_groups_layer_decay(
        backbones[0],
        recipe.optimizer.weight_decay,
        layer_decay=recipe.optimizer.layer_decay,
        no_opt_scale=_SLOWEST_LAYER,
    )
    inside = set(backbones[0].parameters())
    return [*groups, {"params": [p for p in network.parameters() if p.requires_grad and p not in inside]}]


def rate_factor(step: int, steps: int, recipe: Recipe) -> float:
    """A straight rise to 1, then a constant, or half a cosine toward 0."""
    rise = recipe.optimizer.warmup * steps
    if step + 1 <= rise:
        return (step + 1) / rise
    return (
        1
        if recipe.optimizer.schedule == "constant"
        else (1 + math.cos(math.pi * max(0, step - rise) / (steps - rise))) / 2
    )


def predict(
    network: nn.Module, objective: Objective, data: TrainingData, positions: Indices, recipe: Recipe
) -> list[Observed]:
    """What the objective observes of the network, batch by batch."""
    device = next(network.eval().parameters()).device

    def look(pixels: Tensor, labels: Labels) -> Observed:
        return objective.observe(network, as_batch(pixels.to(device)), labels)

    return observe_all(look, data, positions, recipe)
