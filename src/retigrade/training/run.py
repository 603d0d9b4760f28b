"""`train`: from label tables to a model folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout

from retigrade.datasets.load import Data, graded_photos, load_data
from retigrade.datasets.records import TableOptions
from retigrade.errors import ModelError, RetigradeError
from retigrade.files import PARTIAL_SUFFIX, Location, write_text
from retigrade.models.folder import Model, check_free, load_model
from retigrade.models.manifest import WEIGHTS_FILE
from retigrade.models.record import Record, load_record, make_run_folder
from retigrade.progress import log
from retigrade.training.data import TrainingData, load_training_data
from retigrade.training.gate import check_gate_can_be_learned
from retigrade.training.hardware import start_accelerator
from retigrade.training.history import show_epoch
from retigrade.training.loop import Loop
from retigrade.training.network import Network
from retigrade.training.publish import publish, validation_figures
from retigrade.training.recipe import Recipe, load_recipe

# What a saved model's weights depend on, and so what --from takes over.
_ARCHITECTURE = ("backbone", "size", "normalise")
# These act after the last step, so a run can resume with other values.
_AFTER_TRAINING = {"grade_rule", "referral_sensitivity", "highest_referral_threshold", "gate", "credit", "terms"}


@dataclass(frozen=True)
class Trained:
    folder: Path
    #: The best checkpoint's figures on the validation photos.
    validation: dict[str, float | None]
    #: Why the model cannot grade, if training diverged or learned only one grade.
    failure: str | None
    #: Listed photos that were missing or unreadable.
    unreadable: int


def train(
    data: Data,
    out: Location,
    *,
    recipe: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Location | None = None,
    table: TableOptions | None = None,
    overwrite: bool = False,
) -> Trained | None:
    """Train a model into `out`, or resume doing so. Of several processes, all but the first return None."""
    folder = Path(out)
    check_free(folder, overwrite)
    start = load_model(from_model) if from_model is not None else None
    chosen = _choose_recipe(recipe, settings or {}, start)
    dataset = load_data(data, table)
    photos = graded_photos(dataset)
    accelerator = start_accelerator()
    torch.manual_seed(chosen.seed)
    run_folder = make_run_folder(folder)
    checkpoint = run_folder / "checkpoint.pt"
    with _only_run(run_folder, accelerator.process_index):
        with accelerator.main_process_first():
            record = load_record(start) if start else Record()
            prepared = load_training_data(photos, chosen, run_folder / "cache", record)
            if accelerator.is_main_process:
                _claim(checkpoint, _run_identity(prepared, chosen, start, accelerator.num_processes), overwrite)
            network = _starting_network(chosen, start, resuming=checkpoint.exists())
        if chosen.gate == "learn":
            check_gate_can_be_learned(network, photos)
        loop = Loop(network, prepared, chosen, accelerator, checkpoint)
        if accelerator.is_main_process:
            log.info(
                "%s %s at %d px on %s: %d photos to learn from, %d to validate on, %d held out for testing",
                f"Resuming from step {loop.state.step}:" if loop.state.step else "Training",
                *(chosen.backbone, chosen.size, accelerator.device.type),
                *(prepared.splits.count(split) for split in ("train", "val", "test")),
            )
        truth = prepared.grades[prepared.part("val")]
        loop.run(
            lambda logits: {f"val_{k}": v for k, v in validation_figures(logits.numpy(), truth, chosen).items()},
            partial(show_epoch, epochs=chosen.epochs, run_folder=run_folder),
        )
        accelerator.wait_for_everyone()
        accelerator.free_memory()
        if not accelerator.is_main_process:
            return None
        manifest = publish(folder, network, prepared, chosen, loop.state, accelerator, start)
    return Trained(
        folder, manifest.training["validation"], manifest.failure, prepared.unreadable + len(dataset.missing)
    )


def _choose_recipe(name: Location | None, settings: Mapping[str, Any], start: Model | None) -> Recipe:
    if start is None:
        return load_recipe(name or "default", settings)
    inherited = {key: start.manifest.recipe[key] for key in _ARCHITECTURE}
    return load_recipe(name or "fine-tune", inherited, settings)


def _starting_network(recipe: Recipe, start: Model | None, resuming: bool) -> Network:
    network = Network(recipe, pretrained=recipe.pretrained and start is None and not resuming)
    if start:
        try:
            network.load_state_dict(safetensors.torch.load(start.files[WEIGHTS_FILE]))
        except RuntimeError:
            raise ModelError(
                f"the weights of {start.folder} do not fit {recipe.backbone} at {recipe.size} px"
            ) from None
    return network


@contextmanager
def _only_run(run_folder: Path, process: int) -> Iterator[None]:
    try:
        held = FileLock(run_folder / f"process-{process}.lock").acquire(blocking=False)
    except Timeout:
        raise RetigradeError(f"another run is training into {run_folder}") from None
    with held:
        yield


def _run_identity(data: TrainingData, recipe: Recipe, start: Model | None, processes: int) -> dict[str, Any]:
    weights = start.manifest.checksums[WEIGHTS_FILE] if start else None
    return recipe.model_dump(exclude=_AFTER_TRAINING) | {
        "data": data.digest(),
        "--from": weights,
        "processes": processes,
    }


def _claim(checkpoint: Path, identity: dict[str, Any], overwrite: bool) -> None:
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
