"""After the last step: export, calibrate, and write the model folder and the run's record."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor

from retigrade.datasets.duplicates import Indices
from retigrade.datasets.records import grade_counts
from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import confusion_matrix, one_grade_failure, rounded
from retigrade.evaluation.thresholds import carried_thresholds, refit_thresholds, starting_thresholds
from retigrade.grading.probabilities import softmax
from retigrade.grading.runtime import Runtime
from retigrade.grading.signs import strengths_of
from retigrade.models.folder import Model, checksum, load_model
from retigrade.models.manifest import FORMAT, GATE_FILE, NETWORK_FILE, WEIGHTS_FILE, Calibration, Gate, Manifest
from retigrade.models.saving import save_model
from retigrade.models.tasks import TASKS
from retigrade.parallel import ordered_map
from retigrade.photos.picture import Pixels
from retigrade.photos.prepare import PREPARATION
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData
from retigrade.training.data.labels import Labels
from retigrade.training.fit import State
from retigrade.training.networks.network import Network
from retigrade.training.networks.quality_head import QualityHead
from retigrade.training.publishing.export import export_graphs, export_weights, gate_only
from retigrade.training.publishing.gate import learn_gate
from retigrade.training.recipes.recipe import PARENTS, Recipe
from retigrade.training.validation import (
    Observed,
    graded_logits,
    joined,
    observe,
    observe_all,
    task_metrics,
    validation_metrics,
    validation_outcomes,
)

_EXPORT_SAMPLES = 8
_gate_in = lru_cache(2)(gate_only)


def publish(
    folder: Path,
    network: Network,
    data: TrainingData,
    recipe: Recipe,
    state: State,
    accelerator: Accelerator,
    parents: Mapping[str, Model],
) -> None:
    """Write the model to `folder`. `parents` are its "start" and "teacher", if it has them."""
    learned_gate = learn_gate(network, data, recipe, accelerator) if recipe.publishing.gate == "learn" else None
    log.info("Exporting to ONNX and calibrating")
    validation = data.part("val")
    samples = data.pixels[validation[:: max(1, len(validation) // _EXPORT_SAMPLES)]]
    files, gate = model_files(network, recipe, samples, learned_gate, parents.get("start"))
    # The exported graph is what will grade, so it is what gets calibrated.
    observed, signs = observe_graph(Runtime(files[NETWORK_FILE]), data, validation, recipe)
    logits, graded = graded_logits(observed, data)
    truth = data.grades[graded]
    wanted = recipe.publishing
    calibration = fit_calibration(
        logits,
        truth,
        wanted.referral_sensitivity,
        wanted.highest_referral_threshold,
        wanted.referral_specificity,
        among=data.sources[graded] == wanted.threshold_source if wanted.threshold_source else True,
    )
    probabilities = softmax(observed["grade"].numpy(), calibration.temperature)
    strengths = [found | strengths_of({}, each) for found, each in zip(signs, probabilities, strict=True)]
    inherited = _inherited_thresholds(parents["start"], data, recipe, signs) if "start" in parents else {}
    thresholds = starting_thresholds(strengths[0], inherited, task_metrics(observed))
    photos = [data.photos[at] for at in validation]
    thresholds = refit_thresholds(thresholds, photos, strengths, wanted.threshold_source)
    calibration = calibration.model_copy(update={"thresholds": thresholds})
    outcomes = validation_outcomes(logits / calibration.temperature, truth, recipe)
    metrics = rounded(validation_metrics(observed, data, recipe, calibration.temperature))
    del metrics["loss"], metrics["score"]
    counts = {split: grade_counts(data.photos[at] for at in data.part(split)) for split in ("train", "val")}
    training = {
        "photos_by_grade": counts,
        "epochs": len(state.history),
        "best_epoch": state.best_epoch,
        "averaged_with_last": state.averaged_with_last,
        "validation": {name: value for name, value in metrics.items() if "." not in name},
    }
    if state.diverged:
        failure: str | None = f"training diverged in epoch {len(state.history) + 1}; try a lower learning_rate"
    else:
        failure = one_grade_failure(confusion_matrix(outcomes, np.ones(len(truth))), counts["train"])
    recipe, lineage = with_lineage(recipe, parents)
    manifest = describe(network, files, gate, recipe, calibration, training | lineage, failure)
    save_model(folder, manifest, files, data.record)


def _inherited_thresholds(
    start: Model, data: TrainingData, recipe: Recipe, strengths: list[dict[str, float]]
) -> Mapping[str, float]:
    """The starting model's, moved as far as training has moved the validation photos' `strengths`."""
    thresholds = start.manifest.calibration.thresholds
    if start.manifest.size != recipe.network.size or len(start.manifest.outputs) == 1:
        return thresholds
    earlier = observe_graph(Runtime(start.files[NETWORK_FILE]), data, data.part("val"), recipe)[1]
    return carried_thresholds(thresholds, earlier, strengths)


def observe_graph(
    graph: Runtime, data: TrainingData, positions: Indices, recipe: Recipe
) -> tuple[Observed, list[dict[str, float]]]:
    """What validation observes, and each photo's strengths."""
    strengths: list[dict[str, float]] = []

    def look(pixels: Tensor, labels: Labels) -> Observed:
        each = list(ordered_map(graph, pixels.numpy()))
        strengths.extend(strengths_of(outputs, softmax(outputs["logits"])) for outputs in each)
        tensors = {name: task.tensor for name, task in TASKS.items() if task.tensor in each[0]}
        return observe({n: torch.from_numpy(np.stack([one[t] for one in each])) for n, t in tensors.items()}, labels)

    return joined(observe_all(look, data, positions, recipe)), strengths


def model_files(
    network: Network,
    recipe: Recipe,
    samples: Pixels,
    learned_gate: tuple[QualityHead, float] | None = None,
    start: Model | None = None,
) -> tuple[dict[str, bytes], Gate]:
    """With no gate of its own, the model carries its starting model's unchanged, or else the built-in one."""
    files = export_graphs(network.cpu(), learned_gate[0] if learned_gate else None, samples)
    files[WEIGHTS_FILE] = export_weights(network)
    if learned_gate:
        return files, Gate(file=NETWORK_FILE, size=recipe.network.size, threshold=learned_gate[1])
    lender = start or load_model()
    files[GATE_FILE] = _gate_of(lender)
    return files, lender.manifest.gate.model_copy(update={"file": GATE_FILE})


def with_lineage(recipe: Recipe, parents: Mapping[str, Model]) -> tuple[Recipe, dict[str, str | None]]:
    """Carry over the credit and terms of the models that are its "start" or "teacher", and name their weights."""
    notes, lineage = {"credit": recipe.publishing.credit, "terms": recipe.publishing.terms}, {}
    for key, field, source_name in (
        ("start", "started_from", "the model that it started from"),
        ("teacher", "taught_by", "its teacher"),
    ):
        lineage[field] = parents[key].manifest.weights_checksum if key in parents else None
        if key in parents:
            notes = _with_notes_of(parents[key], notes, source_name)
    return recipe.changed(**notes), lineage


def _with_notes_of(source: Model, notes: dict[str, str], source_name: str) -> dict[str, str]:
    inherited = {name: getattr(source.manifest, name) for name in notes}
    return {
        name: own if inherited[name] in own else f"{own} From {source_name}: {inherited[name]}".strip()
        for name, own in notes.items()
    }


def _gate_of(model: Model) -> bytes:
    return _gate_in(model.files[model.manifest.gate.file])


def describe(
    network: Network,
    files: Mapping[str, bytes],
    gate: Gate,
    recipe: Recipe,
    calibration: Calibration,
    training: dict[str, Any],
    failure: str | None,
) -> Manifest:
    """A network's manifest. One that carries the built-in model's gate carries its credit and terms too."""
    notes = {"credit": recipe.publishing.credit, "terms": recipe.publishing.terms}
    built_in = load_model()
    if GATE_FILE in files and files[GATE_FILE] == _gate_of(built_in):
        notes = _with_notes_of(built_in, notes, "the built-in model, whose quality gate it holds")
    return Manifest(
        format=FORMAT,
        preparation=PREPARATION,
        size=recipe.network.size,
        architecture=network.architecture,
        outputs={name: TASKS[name] for name in network.tasks},
        grade_rule=recipe.publishing.grade_rule,
        calibration=calibration,
        gate=gate,
        recipe=recipe.settings(*PARENTS, "credit", "terms", "sources", "threshold_source"),
        training=training,
        failure=failure,
        credit=notes["credit"],
        terms=notes["terms"],
        checksums={name: checksum(contents) for name, contents in files.items()},
    )
