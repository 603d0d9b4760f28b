"""Run the loop to its end: average, validate, keep the best epoch, and save enough to resume."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from accelerate.utils import gather_object
from timm.utils import ModelEmaV3
from torch import Tensor

from retigrade.evaluation.metrics import Metrics
from retigrade.files import is_there, written_whole
from retigrade.progress import track
from retigrade.training.loop import Loop, predict
from retigrade.training.validation import joined

_SECONDS_BETWEEN_CHECKPOINTS = 120


@dataclass
class State:
    """How far a run has come."""

    step: int = 0
    #: Figures for each finished epoch.
    history: list[Metrics] = field(default_factory=list)
    best_epoch: int = 0
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    averaged_with_last: bool = False
    diverged: bool = False
    epoch_loss: float = 0.0
    epoch_seconds: float = 0.0


class Fit:
    """A run of the loop, which continues from `checkpoint` if that exists."""

    def __init__(self, loop: Loop, checkpoint: Path) -> None:
        self._loop, self._checkpoint = loop, checkpoint
        self._average = ModelEmaV3(
            loop.network, decay=loop.recipe.optimizer.weight_average, use_warmup=True, warmup_power=1
        )
        self._parts = {"network": loop.network, "average": self._average, "optimizer": loop.optimizer}
        if is_there(checkpoint):
            saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
            for name, part in self._parts.items():
                part.load_state_dict(saved[name])
            self.state = State(**saved["state"])
        else:
            self.state = State(best_weights=self._averaged_weights())

    def run(self, show: Callable[[State], None]) -> None:
        """Train to the end, and leave the best weights in the network."""
        loop, state = self._loop, self.state
        last_saved = last_step = time.monotonic()
        steps = range(0) if self._should_stop() else range(state.step, loop.steps)
        for loss in track(loop.run(steps), loop.steps, "Training", done=state.step):
            state.step += 1
            self._average.update(loop.network, state.step)
            state.epoch_loss += loss / loop.steps_per_epoch
            state.epoch_seconds += time.monotonic() - last_step
            epoch_is_over = state.step % loop.steps_per_epoch == 0
            if epoch_is_over:
                self._end_epoch()
            if epoch_is_over or time.monotonic() - last_saved > _SECONDS_BETWEEN_CHECKPOINTS:
                self._save()
                last_saved = time.monotonic()
            if epoch_is_over and loop.accelerator.is_main_process:
                show(state)
            if self._should_stop():
                break
            last_step = time.monotonic()
        if loop.recipe.optimizer.weight_average and not state.diverged and state.best_epoch < len(state.history):
            self._try_mean_of_best_and_last()
        loop.release()
        loop.network.load_state_dict(state.best_weights)

    def _should_stop(self) -> bool:
        return (
            self.state.diverged
            or 0 < self._loop.recipe.optimizer.patience <= len(self.state.history) - self.state.best_epoch
        )

    def _end_epoch(self) -> None:
        state, metrics = self.state, self._validate()
        state.diverged = metrics is None
        if metrics:
            if all(metrics["score"] < epoch["val_score"] for epoch in state.history):
                state.best_epoch, state.best_weights = len(state.history) + 1, self._averaged_weights()
            state.history.append(
                {
                    "epoch": len(state.history) + 1,
                    "train_loss": state.epoch_loss,
                    **{f"val_{name}": value for name, value in metrics.items()},
                    "train_seconds": state.epoch_seconds,
                }
            )
        state.epoch_loss = state.epoch_seconds = 0.0

    def _validate(self) -> Metrics | None:
        """None where the outputs are not numbers."""
        loop, accelerator, data = self._loop, self._loop.accelerator, self._loop.data
        validation = data.part("val")
        share = np.array_split(validation, accelerator.num_processes)[accelerator.process_index]
        with accelerator.autocast():
            observed = joined(gather_object(predict(self._average.module, loop.objective, data, share, loop.recipe)))
        if not all(values.isfinite().all() for values in observed.values()):
            return None
        return loop.objective.metrics(observed, data)

    def _try_mean_of_best_and_last(self) -> None:
        """Halfway between an early best and an overfitted end often lies a model better than both."""
        state, last = self.state, self._averaged_weights()
        best = state.best_weights
        mean = {name: (value + last[name]) / 2 if value.is_floating_point() else value for name, value in best.items()}
        self._average.module.load_state_dict(mean)
        if (metrics := self._validate()) and metrics["score"] < state.history[state.best_epoch - 1]["val_score"]:
            state.best_weights, state.averaged_with_last = mean, True

    def _averaged_weights(self) -> dict[str, Tensor]:
        return {name: value.to("cpu", copy=True) for name, value in self._average.module.state_dict().items()}

    def _save(self) -> None:
        if self._loop.accelerator.is_main_process:
            parts = {name: part.state_dict() for name, part in self._parts.items()}
            with written_whole(self._checkpoint) as partial, partial.open("wb") as file:
                torch.save({"state": asdict(self.state)} | parts, file)
