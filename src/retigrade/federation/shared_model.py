"""The shared network as plain weights, and as a model folder."""

from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import torch

from retigrade.errors import RetigradeError
from retigrade.federation.aggregation import Weights
from retigrade.federation.protocol import Finish
from retigrade.models.folder import Model
from retigrade.models.record import Record
from retigrade.models.saving import save_model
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
    """A copy."""
    return {name: np.array(tensor.cpu().numpy(), order="C") for name, tensor in network.state_dict().items()}


def load_shared(network: Network, weights: Weights) -> Network:
    """Put the weights into the network, and return it. Raises RetigradeError where they do not fit."""
    state = network.state_dict()
    if {name: values.shape for name, values in weights.items()} != {name: own.shape for name, own in state.items()}:
        raise RetigradeError("the shared model does not fit its recipe")
    for name, own in state.items():
        own.copy_(torch.from_numpy(weights[name]))
    return network


def save_shared_model(
    folder: Path, weights: Weights, finish: Finish, record: Record, start: Model | None = None
) -> None:
    """Export it. It carries the quality gate of `start`, or else the built-in one."""
    recipe = recipe_for_sites(finish.recipe)
    # The coordinator has no photos, so the export is checked on a public one.
    sample = prepare(open_picture((resources.files("retigrade") / "demo/retina.jpg").read_bytes()), recipe.network.size)
    assert sample is not None
    network = load_shared(Network.of(recipe, recipe.wanted_tasks), weights)
    files, gate = model_files(network, recipe, sample.pixels[None], start=start)
    manifest = describe(network, files, gate, recipe, finish.calibration, finish.training, finish.failure)
    save_model(folder, manifest, files, record)
