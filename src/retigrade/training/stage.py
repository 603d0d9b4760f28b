"""Train one stage of a plan, or find that it is done."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from accelerate import Accelerator
from torch import nn

from retigrade.errors import RetigradeError
from retigrade.files import PARTIAL_SUFFIX, write_text, written_whole
from retigrade.models.folder import Model, checksum, load_model, model_files_in
from retigrade.models.manifest import WEIGHTS_FILE
from retigrade.models.record import make_run_folder
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData
from retigrade.training.fit import Fit, State
from retigrade.training.hardware import place
from retigrade.training.history import show_epoch
from retigrade.training.loop import Loop
from retigrade.training.networks.network import Network, load_weights
from retigrade.training.networks.pretraining import MaskedModel, Tokenizer
from retigrade.training.objectives import Grading, Objective, Pretraining, Teacher
from retigrade.training.publishing.gate import check_backbone_for_gate
from retigrade.training.publishing.publish import publish
from retigrade.training.recipes.recipe import AFTER_TRAINING, SOURCES, Federation, Recipe

_TOKENIZER_SHAPE = {"size", "patch", "vocabulary"}


@dataclass(frozen=True)
class Product:
    """What a stage hands to later ones. Pre-training gives weights, but no model."""

    folder: Path
    recipe: Recipe | None
    weights: bytes
    model: Model | None

    @classmethod
    def of(cls, model: Model) -> "Product":
        return cls(model.folder, None, model.files.get(WEIGHTS_FILE, b""), model)

    @property
    def digest(self) -> str:
        return self.model.manifest.weights_checksum if self.model else checksum(self.weights)


@dataclass(frozen=True)
class Stage:
    folder: Path
    recipe: Recipe
    data: TrainingData
    #: By the recipe value that names them.
    sources: dict[str, Product]
    accelerator: Accelerator

    def run(self, overwrite: bool) -> Product:
        """Train the stage, unless its folder holds what this very run made."""
        run_folder = make_run_folder(self.folder)
        checkpoint, marker = run_folder / "checkpoint.pt", run_folder / "done.json"
        identity = self._identity()
        if marker.exists() and marker.read_text() == self._proof(identity):
            log.info("Already trained")
            return self._product()
        with self.accelerator.main_process_first():
            if self.accelerator.is_main_process:
                claim(checkpoint, identity, overwrite)
                marker.unlink(missing_ok=True)
            torch.manual_seed(self.recipe.seed)
            network, objective = self._build(resuming=checkpoint.exists())
        fit = Fit(Loop(network, objective, self.data, self.recipe, self.accelerator), checkpoint)
        self._announce(fit.state)
        fit.run(partial(show_epoch, epochs=self.recipe.epochs, run_folder=run_folder))
        if self.accelerator.is_main_process:
            self._save(network, fit.state)
            write_text(marker, self._proof(identity))
        self.accelerator.wait_for_everyone()
        return self._product()

    def _proof(self, identity: dict[str, Any]) -> str:
        files = {file.name: checksum(file.read_bytes()) for file in model_files_in(self.folder)}
        return json.dumps([identity, self.recipe.model_dump(include=AFTER_TRAINING), files], sort_keys=True)

    def _identity(self) -> dict[str, Any]:
        return self.recipe.model_dump(exclude=AFTER_TRAINING | SOURCES | set(Federation.model_fields)) | {
            "data": self.data.digest(),
            "processes": self.accelerator.num_processes,
            **{key: self.sources[key].digest if key in self.sources else None for key in SOURCES},
        }

    def _build(self, resuming: bool) -> tuple[nn.Module, Objective]:
        recipe, start = self.recipe, self.sources.get("start")
        if recipe.objective == "tokens":
            return Tokenizer(recipe), Pretraining()
        network = Network(recipe, pretrained=recipe.pretrained and start is None and not resuming)
        if start:
            load_weights(network, start.weights, start.folder)
        if recipe.objective == "masked":
            tokenizer, learned = Tokenizer(recipe), self.sources["tokenizer"]
            if learned.recipe and any(getattr(learned.recipe, k) != getattr(recipe, k) for k in _TOKENIZER_SHAPE):
                raise RetigradeError("a masked stage needs the same size, patch and vocabulary as its tokenizer")
            load_weights(tokenizer, learned.weights, learned.folder)
            return MaskedModel(network, tokenizer, recipe), Pretraining()
        if recipe.gate == "learn":
            check_backbone_for_gate(network)
        teacher = self.sources["teacher"].model if "teacher" in self.sources else None
        if teacher and recipe.transformer == "deit":
            network.backbone.set_distilled_training()
        return network, Grading(recipe, place(Teacher(teacher), self.accelerator.device) if teacher else None)

    def _announce(self, state: State) -> None:
        recipe = self.recipe
        network = recipe.backbone if recipe.transformer == "none" else recipe.transformer
        if self.accelerator.is_main_process:
            log.info(
                "%s %s at %d px on %s: %d photos to learn from, %d to validate on, %d held out for testing",
                f"Resuming from step {state.step}:" if state.step else "Training",
                *(
                    "a tokenizer" if recipe.objective == "tokens" else network,
                    recipe.size,
                    self.accelerator.device.type,
                ),
                *(self.data.splits.count(split) for split in ("train", "val", "test")),
            )

    def _save(self, network: nn.Module, state: State) -> None:
        if isinstance(network, Network):
            models = {key: source.model for key, source in self.sources.items() if source.model}
            publish(self.folder, network, self.data, self.recipe, state, self.accelerator, models)
            return
        if state.diverged:
            log.warning("Pre-training diverged; its best weights before that are used")
        kept = network.network if isinstance(network, MaskedModel) else network
        with written_whole(self.folder / WEIGHTS_FILE) as file:
            file.write_bytes(safetensors.torch.save({n: t.cpu().contiguous() for n, t in kept.state_dict().items()}))

    def _product(self) -> Product:
        if self.recipe.objective == "grades":
            return Product.of(load_model(self.folder))
        return Product(self.folder, self.recipe, (self.folder / WEIGHTS_FILE).read_bytes(), None)


def claim(checkpoint: Path, identity: dict[str, Any], overwrite: bool) -> None:
    """Resume only the very same run."""
    file = checkpoint.with_name("run.json")
    if checkpoint.exists():
        before = json.loads(file.read_bytes()) if file.exists() else {}
        if changed := [name for name in identity if before.get(name) != identity[name]]:
            if not overwrite:
                raise RetigradeError(
                    f"{file.parent} holds a run that differs in {', '.join(changed)}. Repeat that run's command to "
                    "resume it, choose another --out, or discard it with --overwrite."
                )
            checkpoint.unlink()
    for left_by_a_kill in file.parent.glob(f"*{PARTIAL_SUFFIX}"):
        left_by_a_kill.unlink()
    write_text(file, json.dumps(identity, indent=1))
