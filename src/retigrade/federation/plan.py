"""What a run starts from. It is plain data, so that a FLARE job can carry it."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from retigrade.federation.protocol import Key, pack
from retigrade.federation.shared_model import recipe_for_sites, weights_of
from retigrade.files import Location, write_text, written_whole
from retigrade.models.folder import Model, load_model
from retigrade.models.manifest import WEIGHTS_FILE
from retigrade.training.networks.network import Network, load_weights
from retigrade.training.publishing.publish import with_lineage
from retigrade.training.recipes.plan import load_recipe
from retigrade.training.recipes.recipe import PARENTS, Recipe

PLAN_FILE, FIRST_WEIGHTS_FILE = "plan.json", "first.safetensors"


class Plan(BaseModel):
    """Lies beside the first weights, which have every head that the recipe wants."""

    run: Key
    recipe: dict[str, Any]
    lineage: dict[str, str | None]
    #: The folder of the model in --from, which may be relative to the plan's.
    start: Path | None
    masked: bool

    @classmethod
    def read(cls, folder: Path) -> Plan:
        """The one in that folder."""
        return cls.model_validate_json((folder / PLAN_FILE).read_bytes())


def federated_recipe(
    recipe: Location | None, settings: Mapping[str, Any] | None, from_model: Location | None
) -> tuple[Recipe, Model | None]:
    """The recipe and the starting model. Raises RetigradeError for a recipe that sites would refuse."""
    start = load_model(from_model) if from_model is not None else None
    chosen = load_recipe(recipe or "fedddr", settings, start)
    recipe_for_sites(chosen.settings())
    return chosen, start


def write_plan(
    folder: Path, recipe: Recipe, start: Model | None, masked: bool, start_folder: Path | None, is_resumed: bool = False
) -> None:
    """A run that `is_resumed` keeps its name and its first weights."""
    recipe, lineage = with_lineage(recipe, {"start": start} if start else {})
    if not is_resumed:
        torch.manual_seed(recipe.optimizer.seed)
        network = Network.of(recipe, recipe.wanted_tasks, recipe.network.pretrained and not start)
        if start:
            load_weights(network, start.files[WEIGHTS_FILE], start.folder)
        with written_whole(folder / FIRST_WEIGHTS_FILE) as file:
            file.write_bytes(pack(weights_of(network)))
    run = Plan.read(folder).run if is_resumed else secrets.token_hex(32)
    plan = Plan(run=run, recipe=recipe.settings(*PARENTS), lineage=lineage, start=start_folder, masked=masked)
    write_text(folder / PLAN_FILE, plan.model_dump_json(indent=1))
