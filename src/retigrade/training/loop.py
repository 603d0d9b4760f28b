"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from timm.optim import param_groups_weight_decay
from timm.utils import ModelEmaV3
from torch import Tensor

from retigrade.datasets.duplicates import Indices
from retigrade.files import written_whole
from retigrade.grades import GRADE_COUNT
from retigrade.parallel import ordered_map
from retigrade.progress import track
from retigrade.training.augment import augment
from retigrade.training.data import TrainingData
from retigrade.training.depthwise import speed_up_depthwise
from retigrade.training.losses import grading_loss, ranked_probability_score
from retigrade.training.network import Network, as_batch
from retigrade.training.recipe import Recipe

_SECONDS_BETWEEN_CHECKPOINTS = 120


@dataclass
class State:
    """How far a run has come."""

    step: int = 0
    #: Figures for each finished epoch.
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    averaged_with_last: bool = False
    diverged: bool = False
    epoch_loss: float = 0.0
    epoch_seconds: float = 0.0


class Loop:
    """Every step draws from its own seed, so a resumed run equals one that was never stopped."""

    def __init__(
        self, network: Network, data: TrainingData, recipe: Recipe, accelerator: Accelerator, checkpoint: Path
    ) -> None:
        self._data, self._recipe, self._accelerator, self._checkpoint = data, recipe, accelerator, checkpoint
        self._network = network.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if accelerator.device.type == "cpu":
            speed_up_depthwise(network)
        self._average = ModelEmaV3(network, decay=recipe.weight_average, use_warmup=True, warmup_power=1)
        optimizer = torch.optim.AdamW(param_groups_weight_decay(network, recipe.weight_decay), fused=True)
        self._model, self._optimizer = accelerator.prepare(network, optimizer)
        self._training = data.part("train")
        counts = np.bincount(data.grades[self._training], minlength=GRADE_COUNT)
        self._rarity = counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))
        processes = accelerator.num_processes
        # Every process needs two photos of every batch, for batch norm.
        photos = len(self._training)
        self._steps_per_epoch = max(
            1, min(math.ceil(photos / (recipe.batch_size * processes)), photos // (2 * processes))
        )
        self._steps = recipe.epochs * self._steps_per_epoch
        self.state = State()
        if checkpoint.exists():
            self._resume()
        else:
            self.state.best_weights = self._averaged_weights()

    def run(self, after_epoch: Callable[[Tensor], dict[str, float]], show: Callable[[State], None]) -> None:
        """Train to the end, and leave the best weights in the network.

        `after_epoch` turns the validation logits into further figures for the history.
        """
        state = self.state
        last_saved = last_step = time.monotonic()
        batches = ordered_map(self._load, self._batches(), threads=1)
        for pixels, grades in track(batches, self._steps, "Training", done=state.step):
            if self._should_stop():
                break
            self._step(pixels, grades)
            state.epoch_seconds += time.monotonic() - last_step
            epoch_is_over = state.step % self._steps_per_epoch == 0
            if epoch_is_over:
                self._validate(after_epoch)
            if epoch_is_over or time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save()
                last_saved = time.monotonic()
            if epoch_is_over and self._accelerator.is_main_process:
                show(state)
            last_step = time.monotonic()
        if self._recipe.weight_average and not state.diverged and state.best_epoch < len(state.history):
            self._try_mean_of_best_and_last()
        self._accelerator.unwrap_model(self._model, keep_fp32_wrapper=False).load_state_dict(state.best_weights)

    def _should_stop(self) -> bool:
        return self.state.diverged or 0 < self._recipe.patience <= len(self.state.history) - self.state.best_epoch

    def _batches(self) -> Iterator[Indices]:
        first_epoch, done = divmod(self.state.step, self._steps_per_epoch)
        for epoch in range(first_epoch, self._recipe.epochs):
            random = np.random.default_rng([self._recipe.seed, epoch])
            if self._recipe.balance == "sampling":
                chances = self._rarity[self._data.grades[self._training]]
                order = random.choice(self._training, len(self._training), p=chances / chances.sum())
            else:
                order = random.permutation(self._training)
            for batch in np.array_split(order, self._steps_per_epoch)[done if epoch == first_epoch else 0 :]:
                yield batch[self._accelerator.process_index :: self._accelerator.num_processes]

    def _load(self, batch: Indices) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self._data.pixels[batch]), torch.from_numpy(self._data.grades[batch])

    def _step(self, pixels: Tensor, grades: Tensor) -> None:
        recipe, state, accelerator = self._recipe, self.state, self._accelerator
        torch.manual_seed(
            np.random.SeedSequence([recipe.seed, state.step, accelerator.process_index]).generate_state(1)[0]
        )
        for group in self._optimizer.param_groups:
            group["lr"] = recipe.learning_rate * rate_factor(state.step, self._steps, recipe.warmup)
        weights = torch.from_numpy(self._rarity)[grades].float() if recipe.balance == "weights" else torch.ones(1)
        self._model.train()
        logits = self._model(augment(as_batch(pixels.to(accelerator.device)), recipe.augment))
        losses = grading_loss(logits.float(), grades.to(accelerator.device), recipe.ordinal_weight)
        loss = (losses * weights.to(accelerator.device)).mean()
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(self._model.parameters(), recipe.clip_gradients)
        self._optimizer.step()
        self._optimizer.zero_grad()
        state.step += 1
        self._average.update(self._network, state.step)
        state.epoch_loss += loss.item() / self._steps_per_epoch

    def _validate(self, after_epoch: Callable[[Tensor], dict[str, float]]) -> None:
        state = self.state
        logits, grades = self._validation_logits()
        state.diverged = not bool(logits.isfinite().all())
        if not state.diverged:
            score = ranked_probability_score(logits, grades)
            if all(score < epoch["val_score"] for epoch in state.history):
                state.best_epoch, state.best_weights = len(state.history) + 1, self._averaged_weights()
            state.history.append(
                {
                    "epoch": len(state.history) + 1,
                    "train_loss": state.epoch_loss,
                    "val_loss": float(grading_loss(logits, grades, self._recipe.ordinal_weight).mean()),
                    "val_score": score,
                    **after_epoch(logits),
                    "train_seconds": state.epoch_seconds,
                }
            )
        state.epoch_loss = state.epoch_seconds = 0.0

    def _validation_logits(self) -> tuple[Tensor, Tensor]:
        accelerator, validation = self._accelerator, self._data.part("val")
        share = np.array_split(validation, accelerator.num_processes)[accelerator.process_index]
        with accelerator.autocast():
            logits = torch.cat(gather_object([predict(self._average.module, self._data, share)]))
        return logits, torch.from_numpy(self._data.grades[validation])

    def _try_mean_of_best_and_last(self) -> None:
        """Halfway between an early best and an overfitted end often lies a model better than both."""
        state, last = self.state, self._averaged_weights()
        best = state.best_weights
        mean = {name: (value + last[name]) / 2 if value.is_floating_point() else value for name, value in best.items()}
        self._average.module.load_state_dict(mean)
        if ranked_probability_score(*self._validation_logits()) < state.history[state.best_epoch - 1]["val_score"]:
            state.best_weights, state.averaged_with_last = mean, True

    def _averaged_weights(self) -> dict[str, Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self._average.module.state_dict().items()}

    def _save(self) -> None:
        if self._accelerator.is_main_process:
            parts = {"network": self._network, "average": self._average, "optimizer": self._optimizer}
            with written_whole(self._checkpoint) as partial, partial.open("wb") as file:
                torch.save({"state": asdict(self.state)} | {name: p.state_dict() for name, p in parts.items()}, file)

    def _resume(self) -> None:
        saved = torch.load(self._checkpoint, map_location="cpu", weights_only=True)
        self._network.load_state_dict(saved["network"])
        self._average.load_state_dict(saved["average"])
        self._optimizer.load_state_dict(saved["optimizer"])
        self.state = State(**saved["state"])


def rate_factor(step: int, steps: int, warmup: float) -> float:
    """A straight rise to 1, then half a cosine toward 0."""
    rise = warmup * steps
    if step + 1 <= rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * max(0, step - rise) / (steps - rise))) / 2


@torch.no_grad()
def predict(network: torch.nn.Module, data: TrainingData, positions: Indices) -> Tensor:
    device = next(network.eval().parameters()).device
    batches = (torch.from_numpy(data.pixels[positions[start : start + 8]]) for start in range(0, len(positions), 8))
    logits = [network(as_batch(pixels.to(device))).float().cpu() for pixels in batches]
    return torch.cat([torch.empty(0, GRADE_COUNT), *logits])
