"""After the last step: export, calibrate, and write the model folder and the run's record."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from accelerate import Accelerator

from retigrade.datasets.records import grade_counts
from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import confusion_matrix, headline, one_grade_failure, rounded
from retigrade.grading.runtime import Runtime
from retigrade.models.folder import Model, checksum, load_model, save_model
from retigrade.models.manifest import GATE_FILE, NETWORK_FILE, WEIGHTS_FILE, Calibration, Gate, Manifest
from retigrade.models.record import save_record
from retigrade.parallel import ordered_map
from retigrade.photos.picture import Pixels
from retigrade.photos.prepare import PREPARATION
from retigrade.progress import log
from retigrade.training.data.corpus import TrainingData
from retigrade.training.fit import State
from retigrade.training.networks.network import Network
from retigrade.training.networks.quality_head import QualityHead
from retigrade.training.objectives import validation_outcomes
from retigrade.training.publishing.export import export_graphs, export_weights, gate_only
from retigrade.training.publishing.gate import learn_gate
from retigrade.training.recipes.recipe import Recipe

_EXPORT_SAMPLES = 8


def publish(
    folder: Path,
    network: Network,
    data: TrainingData,
    recipe: Recipe,
    state: State,
    accelerator: Accelerator,
    sources: Mapping[str, Model],
) -> None:
    learned_gate = learn_gate(network, data, recipe, accelerator) if recipe.gate == "learn" else None
    log.info("Exporting to ONNX and calibrating")
    validation = data.part("val")
    samples = data.pixels[validation[:: max(1, len(validation) // _EXPORT_SAMPLES)]]
    files, gate = model_files(network, recipe, samples, learned_gate)
    # The exported graph is what will grade, so it is what gets calibrated.
    runtime = Runtime(files[NETWORK_FILE])
    logits = np.stack(list(ordered_map(lambda position: runtime(data.pixels[position])["logits"], validation)))
    truth = data.grades[validation]
    calibration = fit_calibration(logits, truth, recipe.referral_sensitivity, recipe.highest_referral_threshold)
    outcomes = validation_outcomes(logits / calibration.temperature, truth, recipe)
    counts = {split: grade_counts(data.photos[at] for at in data.part(split)) for split in ("train", "val")}
    training = {
        "photos_by_grade": counts,
        "epochs": len(state.history),
        "best_epoch": state.best_epoch,
        "averaged_with_last": state.averaged_with_last,
        "validation": rounded(headline(outcomes)),
    }
    if state.diverged:
        failure: str | None = f"training diverged in epoch {len(state.history) + 1}; try a lower learning_rate"
    else:
        failure = one_grade_failure(confusion_matrix(outcomes, np.ones(len(truth))), counts["train"])
    recipe, lineage = with_lineage(recipe, sources)
    manifest = describe(files, gate, recipe, calibration, training | lineage, failure)
    save_record(folder, manifest.weights_checksum, data.record)
    save_model(folder, manifest, files)


def model_files(
    network: Network, recipe: Recipe, samples: Pixels, learned_gate: tuple[QualityHead, float] | None = None
) -> tuple[dict[str, bytes], Gate]:
    files = export_graphs(network.cpu(), learned_gate[0] if learned_gate else None, samples)
    files[WEIGHTS_FILE] = export_weights(network)
    if learned_gate:
        return files, Gate(file=NETWORK_FILE, size=recipe.size, threshold=learned_gate[1])
    built_in = load_model()
    files[GATE_FILE] = gate_only(built_in.files[NETWORK_FILE])
    return files, built_in.manifest.gate.model_copy(update={"file": GATE_FILE})


def with_lineage(recipe: Recipe, sources: Mapping[str, Model]) -> tuple[Recipe, dict[str, str | None]]:
    """Carry over the credit and terms of the models that are its "start" or "teacher", and name their weights."""
    notes, lineage = {"credit": recipe.credit, "terms": recipe.terms}, {}
    for key, field, source_name in (
        ("start", "started_from", "the model that it started from"),
        ("teacher", "taught_by", "its teacher"),
    ):
        source = sources[key].manifest if key in sources else None
        lineage[field] = source.weights_checksum if source else None
        for name, own in notes.items():
            if source and (inherited := getattr(source, name)) not in own:
                notes[name] = f"{own} From {source_name}: {inherited}".strip()
    return recipe.model_copy(update=notes), lineage


def describe(
    files: Mapping[str, bytes],
    gate: Gate,
    recipe: Recipe,
    calibration: Calibration,
    training: dict[str, Any],
    failure: str | None,
) -> Manifest:
    return Manifest(
        format=1,
        preparation=PREPARATION,
        size=recipe.size,
        grade_rule=recipe.grade_rule,
        calibration=calibration,
        gate=gate,
        recipe=recipe.shareable(),
        training=training,
        failure=failure,
        credit=recipe.credit,
        terms=recipe.terms,
        checksums={name: checksum(contents) for name, contents in files.items()},
    )
