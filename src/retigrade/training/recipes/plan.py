"""Read a recipe file: one network's values, or stages and the ensemble that they make."""

import re
import tomllib
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from retigrade.errors import RetigradeError
from retigrade.evaluation.weights import Aim
from retigrade.files import Location
from retigrade.models.folder import Model
from retigrade.models.manifest import MEMBER_NAME, Combination
from retigrade.training.recipes.recipe import PARENTS, SECTIONS, Recipe, Strict, without_sections

Values = Mapping[str, Any]

#: The name of the stage of a recipe that has no others.
ONLY_STAGE = ""
_FOLDER = Path(__file__).parent


class Ensembling(Strict):
    """A recipe's `[ensemble]` table."""

    members: list[str] = Field(min_length=2)
    combination: Combination = "mean"
    tune_for: Aim = "score"


@dataclass(frozen=True)
class Plan:
    """The stages that a recipe trains, and what they make."""

    #: In the order in which they run. Those that the result does not need are left out.
    stages: dict[str, Recipe]
    #: Without one, the last stage is the result.
    ensemble: Ensembling | None
    #: By stage: the saved model that it starts from.
    starts: dict[str, Model]


def load_plan(name_or_file: Location, settings: Values | None = None, start: Model | None = None) -> Plan:
    """Later wins: the default recipe, the named one, its stage, `start`'s architecture, `settings`, their stage."""
    shared, changes = _settings(_read("default"), _read(name_or_file)), _settings(settings or {})
    tables, changed_tables = (_stage_tables(values, name_or_file) for values in (shared, changes))
    combining = _overlaid(*(values.pop("ensemble", {}) for values in (shared, changes)))
    if start and start.manifest.ensemble and not tables:
        tables = {name: {} for name in start.members}
        combining = {"members": list(tables), "combination": start.manifest.ensemble.combination} | combining
    if unknown := changed_tables.keys() - tables.keys():
        raise RetigradeError(f"recipe {name_or_file} has no stage {min(unknown)!r}; it has {list(tables)}")
    tables = tables or {ONLY_STAGE: {}}
    ensemble = checked(Ensembling, combining, f"{name_or_file}, ensemble") if combining else None
    results = ensemble.members if ensemble else list(tables)[-1:]
    starts = _starts(start, results) if start else {}
    stages = {}
    for name, table in tables.items():
        inherited = _inherited_from(starts[name]) if name in starts else {}
        values = _settings(shared, table, inherited, changes, changed_tables.get(name, {}))
        stages[name] = checked(Recipe, values, f"{name_or_file}, stage {name}" if name else name_or_file)
    return Plan(_needed(stages, results, name_or_file), ensemble, starts)


def load_recipe(name_or_file: Location, settings: Values | None = None, start: Model | None = None) -> Recipe:
    """The values of a recipe that trains one network in one stage."""
    stages = load_plan(name_or_file, settings, start).stages
    if ONLY_STAGE not in stages:
        raise RetigradeError(f"expected one network in one stage, but recipe {name_or_file} trains {', '.join(stages)}")
    return stages[ONLY_STAGE]


def checked[Checked: Strict](kind: type[Checked], values: Values, recipe: Location) -> Checked:
    """Validate the values. Raises RetigradeError, naming the recipe and each wrong one."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise RetigradeError(f"recipe {recipe}: {'; '.join(map(_explained, error.errors()))}") from None


def _explained(fault: Any) -> str:
    if not fault["loc"]:
        return str(fault["ctx"]["error"])
    cause = "no such setting" if fault["type"] == "extra_forbidden" else f"{fault['msg']}, found {fault['input']!r}"
    place = fault["loc"][1:] if fault["loc"][0] in SECTIONS and fault["loc"][1:] else fault["loc"]
    return f"{'.'.join(map(str, place))}: {cause}"


def _inherited_from(model: Model) -> dict[str, Any]:
    """Its network, with all of its heads."""
    manifest = model.manifest
    assert manifest.architecture
    tasks = {name: weight for name, weight in manifest.recipe.get("tasks", {}).items() if name in manifest.outputs}
    return manifest.architecture.model_dump() | {"start": "", "tasks": tasks}


def _starts(start: Model, results: list[str]) -> dict[str, Model]:
    if len(results) == 1 and not start.members:
        return {results[0]: start}
    if not set(results) <= start.members.keys():
        raise RetigradeError(
            f"--from: expected a model with the members {results}, found {list(start.members) or 'a single network'}"
        )
    return {name: start.members[name] for name in results}


def _needed(stages: dict[str, Recipe], results: list[str], recipe: Location) -> dict[str, Recipe]:
    for name in results:
        if name not in stages or stages[name].learning.objective != "grades" or results.count(name) > 1:
            raise RetigradeError(f"recipe {recipe}: its result must be stages that learn grades, each named once")
    needed = set(results)
    for position, (name, stage) in reversed(list(enumerate(stages.items()))):
        earlier = {other: stages[other].learning.objective for other in list(stages)[:position]}
        parents = [(key, source) for key in sorted(PARENTS) for source in stage.learning.parents(key)]
        for key, source in parents if name in needed else ():
            is_saved_model = key == "teacher" and source not in stages
            fitting = {"teacher": ("grades",), "tokenizer": ("tokens",), "start": ("grades", "masked")}[key]
            if not is_saved_model:
                if earlier.get(source) not in fitting:
                    raise RetigradeError(
                        f"recipe {recipe}: {key} = {source!r} must name an earlier stage "
                        f"whose objective is {' or '.join(fitting)}"
                    )
                needed.add(source)
    return {name: stage for name, stage in stages.items() if name in needed}


def _stage_tables(values: dict[str, Any], recipe: Location) -> dict[str, Values]:
    tables = values.pop("stages", {})
    if not isinstance(values.get("ensemble", {}), dict):
        raise RetigradeError(f"recipe {recipe}: ensemble must be a table, as in ensemble.combination")
    if not isinstance(tables, dict) or not all(
        re.fullmatch(MEMBER_NAME, name) and isinstance(table, dict) for name, table in tables.items()
    ):
        raise RetigradeError(f"recipe {recipe}: stages must be tables with plain names, as in stages.vit.epochs")
    return tables


def _read(name_or_file: Location) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}
    path = shipped.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        raise RetigradeError(f"no recipe {str(name_or_file)!r}: give a TOML file or one of {', '.join(shipped)}")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RetigradeError(f"{path}: not valid TOML: {error}") from None


def _settings(*layers: Values) -> dict[str, Any]:
    return _overlaid(*(without_sections(_overlaid(layer)) for layer in layers))


def _overlaid(*layers: Values) -> dict[str, Any]:
    """Keys may be dotted."""
    values: dict[str, Any] = {}
    for name, value in (item for layer in layers for item in layer.items()):
        name, _, inner = name.partition(".")
        value = {inner: value} if inner else value
        below = values.get(name) if isinstance(values.get(name), dict) else None
        values[name] = _overlaid(below or {}, value) if isinstance(value, Mapping) else deepcopy(value)
    return values
