"""After the last step: export, calibrate, and write the model folder and the run's record."""

import math
from pathlib import Path

import numpy as np
from accelerate import Accelerator
from numpy.typing import NDArray

from retigrade.datasets.records import grade_counts
from retigrade.evaluation.calibration import fit_calibration
from retigrade.evaluation.metrics import Figures, Outcomes, measure
from retigrade.grades import FIRST_REFERABLE_GRADE, GRADE_LABELS
from retigrade.grading.decide import Floats, choose_grade, softmax
from retigrade.grading.runtime import Runtime
from retigrade.models.folder import Model, checksum, load_model, save_model
from retigrade.models.manifest import FORMAT, GATE_FILE, NETWORK_FILE, WEIGHTS_FILE, Gate, Manifest
from retigrade.models.record import save_record
from retigrade.parallel import ordered_map
from retigrade.photos.prepare import PREPARATION
from retigrade.progress import log
from retigrade.training.data import TrainingData
from retigrade.training.export import Deployed, export_graph, export_weights, gate_only
from retigrade.training.gate import learn_gate
from retigrade.training.loop import State
from retigrade.training.network import Network
from retigrade.training.recipe import Recipe

_EXPORT_SAMPLES = 8


def publish(
    folder: Path,
    network: Network,
    data: TrainingData,
    recipe: Recipe,
    state: State,
    accelerator: Accelerator,
    start: Model | None,
) -> Manifest:
    files = {}
    if recipe.gate == "learn":
        head, threshold = learn_gate(network, data, recipe, accelerator)
        gate = Gate(file=NETWORK_FILE, size=recipe.size, threshold=threshold)
    else:
        built_in = load_model()
        head, gate = None, built_in.manifest.gate.model_copy(update={"file": GATE_FILE})
        files[GATE_FILE] = gate_only(built_in.files[NETWORK_FILE])
    log.info("Exporting to ONNX and calibrating")
    validation = data.part("val")
    samples = data.pixels[validation[:: max(1, len(validation) // _EXPORT_SAMPLES)]]
    files[NETWORK_FILE] = export_graph(Deployed(network.cpu(), head, samples[0]), samples)
    files[WEIGHTS_FILE] = export_weights(network)
    # The exported graph is what will grade, so it is what gets calibrated.
    runtime = Runtime(files[NETWORK_FILE])
    logits = np.stack(list(ordered_map(lambda position: runtime(data.pixels[position])["logits"], validation)))
    truth = data.grades[validation]
    calibration = fit_calibration(logits, truth, recipe.referral_sensitivity, recipe.highest_referral_threshold)
    calibrated = logits / calibration.temperature
    figures = validation_figures(calibrated, truth, recipe)
    manifest = Manifest(
        format=FORMAT,
        preparation=PREPARATION,
        size=recipe.size,
        grade_rule=recipe.grade_rule,
        calibration=calibration,
        gate=gate,
        recipe=recipe.model_dump(exclude={"credit", "terms"}),
        training={
            "photos_by_grade": {s: grade_counts(data.photos[at] for at in data.part(s)) for s in ("train", "val")},
            "epochs": len(state.history),
            "best_epoch": state.best_epoch,
            "averaged_with_last": state.averaged_with_last,
            "validation": {name: None if math.isnan(value) else round(value, 4) for name, value in figures.items()},
            "started_from": start.manifest.checksums[WEIGHTS_FILE] if start else None,
        },
        failure=_failure(state, choose_grade(softmax(calibrated), recipe.grade_rule), data),
        credit=_with_inherited(recipe.credit, start.manifest.credit if start else ""),
        terms=_with_inherited(recipe.terms, start.manifest.terms if start else ""),
        checksums={name: checksum(contents) for name, contents in files.items()},
    )
    save_record(folder, manifest.checksums[WEIGHTS_FILE], data.record)
    save_model(folder, manifest, files)
    return manifest


def validation_figures(logits: Floats, truth: NDArray[np.int64], recipe: Recipe) -> Figures:
    probabilities = softmax(logits)
    grades = choose_grade(probabilities, recipe.grade_rule)
    figures = measure(
        Outcomes(truth, np.ones(len(truth), bool), grades, probabilities, grades >= FIRST_REFERABLE_GRADE)
    )
    return {"accuracy": figures["accuracy"], "kappa": figures["kappa"], "auc": figures["referable.auc"]}


def _failure(state: State, grades: NDArray[np.intp], data: TrainingData) -> str | None:
    if state.diverged:
        return f"training diverged in epoch {len(state.history) + 1}; try a lower learning_rate"
    taught, shown = (np.unique(data.grades[data.part(split)]) for split in ("train", "val"))
    if len(taught) == 1 or (len(np.unique(grades)) == 1 and len(shown) > 1):
        return (
            f"training learned only one grade ({GRADE_LABELS[grades[0]]}); "
            "try more photos of the other grades, more epochs or another learning_rate"
        )
    return None


def _with_inherited(own: str, inherited: str) -> str:
    return f"{own} From the model that it started from: {inherited}".strip() if inherited else own
