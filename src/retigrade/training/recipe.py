"""A recipe: every choice that training makes, from TOML."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from retigrade.errors import RetigradeError
from retigrade.files import Location
from retigrade.grades import GradeRule

_FOLDER = Path(__file__).parent / "recipes"
Share = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, lt=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augmentation(_Strict):
    rotation: float = Field(ge=0, le=180)
    flip: Share
    zoom: Strength
    aspect: Strength
    outline: Share
    colour: Strength
    shading: Strength
    low_resolution: Share
    sharpen: Share
    noise: Share
    jpeg: Share


class Recipe(_Strict):
    """recipes/default.toml explains each value."""

    # A plain timm name: with a prefix such as "hf-hub:", timm would fetch or open whatever it names.
    backbone: str = Field(pattern=r"^\w+(\.[\w-]+)?$")
    pretrained: bool
    size: int = Field(ge=32, le=2048)
    normalise: Literal["backbone", "local"]
    dropout: Strength

    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    warmup: Strength
    weight_decay: float = Field(ge=0)
    clip_gradients: float = Field(gt=0)
    ordinal_weight: float = Field(ge=0)
    balance: Literal["none", "weights", "sampling"]
    weight_average: Strength
    patience: int = Field(ge=0)
    seed: int = Field(ge=0)

    validation_share: float = Field(gt=0, le=0.5)
    test_share: float = Field(ge=0, lt=0.5)
    augment: Augmentation

    grade_rule: GradeRule
    referral_sensitivity: float = Field(gt=0, le=1)
    highest_referral_threshold: float = Field(gt=0, le=0.5)
    gate: Literal["built-in", "learn"]
    credit: str
    terms: str


def load_recipe(name_or_file: Location, *changes: Mapping[str, Any]) -> Recipe:
    """The default recipe, overlaid by the named one, then by `changes`, whose keys may be dotted."""
    shipped = {path.stem: path for path in sorted(_FOLDER.glob("*.toml"))}
    path = shipped.get(str(name_or_file), Path(name_or_file))
    if not path.is_file():
        raise RetigradeError(f"no recipe {str(name_or_file)!r}: give a TOML file or one of {', '.join(shipped)}")
    values: dict[str, Any] = {}
    for layer in (_read(shipped["default"]), _read(path), *changes):
        _overlay(values, layer)
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc']))}: "
            + ("no such setting" if fault["type"] == "extra_forbidden" else f"{fault['msg']}, found {fault['input']!r}")
            for fault in error.errors()
        ]
        raise RetigradeError(f"recipe {name_or_file}: {'; '.join(faults)}") from None


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RetigradeError(f"{path}: not valid TOML: {error}") from None


def _overlay(values: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for name, value in layer.items():
        name, _, inner = name.partition(".")
        value = {inner: value} if inner else value
        if isinstance(value, Mapping) and isinstance(values.get(name), dict):
            _overlay(values[name], value)
        else:
            values[name] = value
