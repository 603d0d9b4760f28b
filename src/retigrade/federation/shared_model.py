"""The shared network as plain weights, and as a model folder."""

from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
import torch

from retigrade.errors import RetigradeError
from retigrade.federation.aggregation import Weights, fault_in
from retigrade.federation.messages import Finish
from retigrade.models.folder import save_model
from retigrade.models.record import Record, save_record
from retigrade.photos.prepare import prepare
from retigrade.photos.read import open_picture
from retigrade.training.networks.network import Network
from retigrade.training.publishing.publish import describe, model_files
from retigrade.training.recipes.plan import checked
from retigrade.training.recipes.recipe import PARENTS, Recipe, without_sections


def recipe_for_sites(values: dict[str, Any]) -> Recipe:
    """Refuse all that would make a site open a file or fetch an address, or that needs all photos in one place."""
    recipe = checked(
        Recipe, dict.fromkeys(PARENTS, "") | without_sections(values) | {"pretrained": False}, "of the federation"
    )
    has_parents = any(map(recipe.learning.parents, PARENTS))
    if has_parents or recipe.learning.objective != "grades" or recipe.publishing.gate != "built-in":
        raise RetigradeError("a federation's recipe cannot have a teacher, pre-training or a learned gate")
    if recipe.publishing.referral_specificity or recipe.publishing.threshold_source:
        raise RetigradeError("a federation chooses its threshold by referral_sensitivity, on every site's photos")
    return recipe


def weights_of(network: Network) -> Weights:
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in network.state_dict().items()}


def network_with(weights: Weights, recipe: Recipe) -> Network:
    network = Network.of(recipe, recipe.wanted_tasks)
    if fault := fault_in(weights, weights_of(network)):
        raise RetigradeError(f"the shared model does not fit its recipe: {fault}")
    network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    return network


def save_shared_model(folder: Path, weights: Weights, finish: Finish, record: Record) -> None:
    recipe = recipe_for_sites(finish.recipe)
    # The coordinator has no photos, so the export is checked on a public one.
    sample = prepare(open_picture(skimage.data.retina()), recipe.network.size)
    assert sample is not None
    network = network_with(weights, recipe)
    files, gate = model_files(network, recipe, sample.pixels[None])
    manifest = describe(network, files, gate, recipe, finish.calibration, finish.training, finish.failure)
    save_record(folder, manifest.weights_checksum, record)
    save_model(folder, manifest, files)
