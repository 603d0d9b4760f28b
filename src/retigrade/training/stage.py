"""Train one stage of a plan, or find that it is done."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate import Accelerator
from torch import nn

from retigrade.errors import RetigradeError
from retigrade.evaluation.ensembling import untuned
from retigrade.files import PARTIAL_SUFFIX, is_there, write_text, written_whole
from retigrade.grades import GRADE_COUNT
from retigrade.models.folder import Model, checksum, load_model, model_files_in
from retigrade.models.manifest import MOST_MEMBERS, WEIGHTS_FILE
from retigrade.models.record import make_run_folder
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData
from retigrade.training.fit import Fit, State
from retigrade.training.hardware import place
from retigrade.training.history import save_history, show_epoch
from retigrade.training.imitation import Imitation, Recovery
from retigrade.training.loop import Loop
from retigrade.training.networks.network import Network, as_batch, load_weights
from retigrade.training.networks.pretraining import MaskedModel, Tokenizer
from retigrade.training.objectives import Objective, Pretraining, Supervised
from retigrade.training.publishing.gate import check_backbone_for_gate
from retigrade.training.publishing.publish import publish
from retigrade.training.recipes.recipe import PARENTS, Recipe
from retigrade.training.teacher import Teacher

_TOKENIZER_SHAPE = ("size", "patch", "vocabulary")
_PRUNING_PHOTOS = 16  # of each grade


@dataclass(frozen=True)
class StageResult:
    """What a stage hands to later ones. Pre-training gives weights, but no model."""

    folder: Path
    recipe: Recipe | None
    weights: bytes
    model: Model | None

    @classmethod
    def of(cls, model: Model) -> StageResult:
        """From a saved model."""
        return cls(model.folder, None, model.files.get(WEIGHTS_FILE, b""), model)

    @classmethod
    def mean(cls, results: list[StageResult]) -> StageResult:
        """The first one, with the mean of all their weights."""
        if len(results) == 1:
            return results[0]
        each = [safetensors.torch.load(result.weights) for result in results]
        if any({n: t.shape for n, t in one.items()} != {n: t.shape for n, t in each[0].items()} for one in each):
            raise RetigradeError("start can average only stages that have the same network and tasks")
        mean = {
            name: torch.stack([one[name].double() for one in each]).mean(0).to(t.dtype) for name, t in each[0].items()
        }
        return replace(results[0], weights=safetensors.torch.save(mean))

    @classmethod
    def ensemble(cls, results: list[StageResult]) -> StageResult:
        """One model that answers with the mean of theirs."""
        networks = [network for result in results if result.model for network in result.model.networks]
        if len(networks) > MOST_MEMBERS:
            raise RetigradeError(f"expected teachers of at most {MOST_MEMBERS} networks in all, found {len(networks)}")
        return results[0] if len(results) == 1 else cls.of(untuned({str(at): one for at, one in enumerate(networks)}))

    @property
    def digest(self) -> str:
        """Names its weights."""
        return self.model.manifest.weights_checksum if self.model and self.model.members else checksum(self.weights)


@dataclass(frozen=True)
class Stage:
    """One network to train into `folder`."""

    folder: Path
    recipe: Recipe
    data: TrainingData
    #: By the recipe value that names them.
    parents: dict[str, StageResult]
    accelerator: Accelerator

    def run(self, overwrite: bool) -> StageResult:
        """Train the stage, unless its folder holds what this very run made."""
        run_folder = make_run_folder(self.folder)
        checkpoint, marker = run_folder / "checkpoint.pt", run_folder / "done.json"
        identity = self._identity()
        if is_there(marker) and marker.read_text() == self._proof(identity):
            log.info("Already trained")
            return self._result()
        with self.accelerator.main_process_first():
            if self.accelerator.is_main_process:
                claim(checkpoint, identity, overwrite)
                marker.unlink(missing_ok=True)
            torch.manual_seed(self.recipe.optimizer.seed)
            network, objective = self._build(resuming=is_there(checkpoint))
        fit = Fit(Loop(network, objective, self.data, self.recipe, self.accelerator), checkpoint)
        self._announce(fit.state, objective)
        fit.run(partial(show_epoch, epochs=self.recipe.optimizer.epochs, run_folder=run_folder))
        if self.accelerator.is_main_process:
            if fit.state.history:
                save_history(fit.state.history, fit.state.best_epoch, run_folder)
            self._save(network, fit.state)
            write_text(marker, self._proof(identity))
        self.accelerator.wait_for_everyone()
        return self._result()

    def _proof(self, identity: dict[str, Any]) -> str:
        files = {file.name: checksum(file.read_bytes()) for file in model_files_in(self.folder)}
        return json.dumps([identity, self.recipe.publishing.model_dump(), files], sort_keys=True)

    def _identity(self) -> dict[str, Any]:
        return self.recipe.settings("publishing", "federation", *PARENTS) | {
            "data": self.data.digest(),
            "processes": self.accelerator.num_processes,
            **{key: self.parents[key].digest if key in self.parents else None for key in PARENTS},
        }

    def _build(self, resuming: bool) -> tuple[nn.Module, Objective]:
        recipe, start = self.recipe, self.parents.get("start")
        if recipe.learning.objective == "tokens":
            return Tokenizer(recipe), Pretraining()
        inherited = start.model.manifest.outputs.keys() if start and start.model else set()
        labelled = self.data.labelled_tasks(recipe) if recipe.learning.objective == "grades" else {"grade"}
        tasks = {*labelled, *inherited}.intersection(recipe.wanted_tasks)
        origin = start.model.manifest.architecture if start and start.model else None
        if start and origin and origin.expansions != recipe.network.expansions:
            return self._build_pruned(start, origin.expansions, tasks & inherited, resuming)
        network = Network.of(recipe, tasks, pretrained=recipe.network.pretrained and start is None and not resuming)
        if start:
            load_weights(network, start.weights, start.folder)
        if recipe.learning.objective == "masked":
            tokenizer, learned = Tokenizer(recipe), self.parents["tokenizer"]
            if learned.recipe and any(learned.recipe.settings()[k] != recipe.settings()[k] for k in _TOKENIZER_SHAPE):
                raise RetigradeError("a masked stage needs the same size, patch and vocabulary as its tokenizer")
            load_weights(tokenizer, learned.weights, learned.folder)
            return MaskedModel(network, tokenizer, recipe), Pretraining()
        if recipe.publishing.gate == "learn":
            check_backbone_for_gate(network)
        teacher = self.parents["teacher"].model if "teacher" in self.parents else None
        if teacher and recipe.network.transformer == "deit":
            network.backbone.set_distilled_training()
        # A task that only the starting model knows would be forgotten as the trunk changes.
        knowing = start.model if start and set(network.tasks) - labelled else None
        teaching, remembering = (self._placed(Teacher.of(model)) if model else None for model in (teacher, knowing))
        if teaching and recipe.learning.imitate:
            return network, Imitation(recipe, network.tasks, teacher=teaching, origin=remembering)
        return network, Supervised(recipe, network.tasks, teaching, remembering)

    def _placed(self, teacher: Teacher) -> Teacher:
        place(teacher, self.accelerator.device)
        return teacher

    def _build_pruned(
        self, start: StageResult, widths: list[int], tasks: set[str], resuming: bool
    ) -> tuple[nn.Module, Objective]:
        recipe, data = self.recipe, self.data
        if recipe.learning.teacher or recipe.learning.objective != "grades":
            raise RetigradeError(
                "a stage that prunes learns from its start; it takes no teacher and no other objective"
            )
        original = Network.of(recipe.changed(expansions=widths), tasks).eval()
        load_weights(original, start.weights, start.folder)
        # Each grade's photos, or the channels that only disease excites would seem useless.
        drawn = np.random.default_rng(recipe.optimizer.seed).permutation(data.part("train"))
        chosen = np.concatenate([drawn[data.grades[drawn] == grade][:_PRUNING_PHOTOS] for grade in range(GRADE_COUNT)])
        if resuming:
            network = Network.of(recipe, tasks)
        else:
            network = original.pruned(recipe.network.expansions, as_batch(torch.from_numpy(data.pixels[chosen])))
        return network, Recovery(recipe, network.tasks, teacher=self._placed(Teacher([original])))

    def _announce(self, state: State, objective: Objective) -> None:
        recipe = self.recipe
        network = recipe.network.backbone if recipe.network.transformer == "none" else recipe.network.transformer
        if self.accelerator.is_main_process:
            log.info(
                "%s %s at %d px on %s: %d photos to learn from, %d to validate on, %d held out for testing",
                f"Resuming from step {state.step}:" if state.step else "Training",
                *(
                    "a tokenizer" if recipe.learning.objective == "tokens" else network,
                    recipe.network.size,
                    self.accelerator.device.type,
                ),
                *(self.data.splits.count(split) for split in ("train", "val", "test")),
            )
            if len(objective.tasks) > 1:
                log.info("Tasks: %s", ", ".join(objective.tasks))

    def _save(self, network: nn.Module, state: State) -> None:
        if isinstance(network, Network):
            models = {key: source.model for key, source in self.parents.items() if source.model}
            publish(self.folder, network, self.data, self.recipe, state, self.accelerator, models)
            return
        if state.diverged:
            log.warning("Pre-training diverged; its best weights before that are used")
        kept = network.network if isinstance(network, MaskedModel) else network
        with written_whole(self.folder / WEIGHTS_FILE) as file:
            file.write_bytes(safetensors.torch.save({n: t.cpu().contiguous() for n, t in kept.state_dict().items()}))

    def _result(self) -> StageResult:
        if self.recipe.learning.objective == "grades":
            return StageResult.of(load_model(self.folder))
        return StageResult(self.folder, self.recipe, (self.folder / WEIGHTS_FILE).read_bytes(), None)


def claim(checkpoint: Path, identity: dict[str, Any], overwrite: bool) -> None:
    """Resume only the very same run."""
    file = checkpoint.with_name("run.json")
    if is_there(checkpoint):
        before = json.loads(file.read_bytes()) if is_there(file) else {}
        if changed := [name for name in identity if before.get(name) != identity[name]]:
            if not overwrite:
                raise RetigradeError(
                    f"{file.parent} holds a run that differs in {', '.join(changed)}. Repeat that run's command to "
                    "resume it, choose another --out, or discard it with --overwrite."
                )
            checkpoint.unlink()
    for left_by_a_kill in file.parent.glob(f"*.{'[0-9a-f]' * 8}{PARTIAL_SUFFIX}"):
        left_by_a_kill.unlink()
    write_text(file, json.dumps(identity, indent=1))
