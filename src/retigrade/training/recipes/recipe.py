"""A recipe: every choice that training makes for one network."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import timm
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from retigrade.grades import GRADE_COUNT, GradeRule
from retigrade.models.manifest import Architecture, Expansions
from retigrade.models.tasks import TASKS
from retigrade.training.networks import lean  # noqa: F401

Share = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, lt=1)]

Weight = Annotated[float, Field(ge=0)]

#: `--set` gives a list as text, such as "1,2" or "[1, 2]".
_LISTED = BeforeValidator(lambda given: re.findall(r"[^][,\s]+", given) if isinstance(given, str) else given)

#: These may hold a path, so they are neither shared nor obeyed at a hospital.
PARENTS = {"start", "teacher", "tokenizer"}


class Strict(BaseModel):
    """Settings among which an unknown name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augmentation(Strict):
    """The `[augment]` section."""

    rotation: float = Field(ge=0, le=180)
    one_way: bool
    flip: Share
    flip_down: Share
    zoom: Strength
    aspect: Strength
    crop: Share
    crop_fraction: float = Field(gt=0, le=1)
    off_centre: Share
    outline: Share
    colour: Strength
    shading: Strength
    brightness: Share
    brightness_delta: Share
    contrast: Share
    least_contrast: float = Field(ge=0)
    most_contrast: float = Field(ge=0)
    clahe: Share
    low_resolution: Share
    sharpen: Share
    noise: Share
    jpeg: Share


class Federation(Strict):
    """The `[federation]` section."""

    rounds: int = Field(ge=1, le=10_000)
    local_epochs: int = Field(ge=1, le=100)
    participation: float = Field(gt=0, le=1)
    quorum: float = Field(gt=0, le=1)
    round_timeout: float = Field(gt=0)
    start_wait: float = Field(ge=0)
    server_optimizer: Literal["average", "adam"]
    server_learning_rate: float = Field(gt=0)
    proximal: float = Field(ge=0)
    server_share: float = Field(ge=0, le=0.5)


class NetworkSettings(Architecture):
    """The `[network]` section."""

    expansions: Annotated[Expansions, _LISTED]
    pretrained: bool
    dropout: Strength


class Learning(Strict):
    """What is learned, by which loss, and from which other networks."""

    objective: Literal["grades", "tokens", "masked"]
    loss: Literal["cross_entropy", "mpce"]
    ordinal_weight: Weight
    start: str | list[str]
    teacher: str | list[str]
    teacher_weight: Share
    imitate: bool
    tokenizer: str
    vocabulary: int = Field(ge=2, le=65_536)
    masked_share: float = Field(gt=0, lt=1)

    def parents(self, role: str) -> list[str]:
        """The stages or models that one of PARENTS names."""
        named = getattr(self, role)
        return list(filter(None, [named] if isinstance(named, str) else named))


class Optimizer(Strict):
    """The `[optimizer]` section."""

    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    schedule: Literal["cosine", "constant"]
    layer_decay: float = Field(gt=0, le=1)
    frozen_layers: int = Field(ge=0)
    warmup: Strength
    weight_decay: Weight
    clip_gradients: Weight
    weight_average: Strength
    patience: int = Field(ge=0)
    seed: int = Field(ge=0)


class Data(Strict):
    """The `[data]` section."""

    validation_share: float = Field(gt=0, le=0.5)
    test_share: float = Field(ge=0, lt=0.5)
    balance: Literal["none", "weights", "sampling", "root"]
    paste: Strength


class Source(Strict):
    """One entry of `[sources]`."""

    weight: Weight = 1
    grades: Annotated[list[Weight], _LISTED] = Field([1] * GRADE_COUNT, min_length=GRADE_COUNT, max_length=GRADE_COUNT)
    skip: list[str] = []


_USUAL_SOURCE = Source()


class Publishing(Strict):
    """These act after the last step, so a run can resume with other values."""

    grade_rule: GradeRule
    referral_sensitivity: float = Field(gt=0, le=1)
    referral_specificity: Strength
    highest_referral_threshold: float = Field(gt=0, le=0.5)
    threshold_source: str
    gate: Literal["built-in", "learn"]
    credit: str
    terms: str


#: No two sections share a name, so each of their values can be set by its own name alone.
SECTIONS: dict[str, type[BaseModel]] = {
    "network": NetworkSettings,
    "learning": Learning,
    "optimizer": Optimizer,
    "data": Data,
    "federation": Federation,
    "publishing": Publishing,
}


def without_sections(values: Mapping[str, Any]) -> dict[str, Any]:
    """Lift the values out of the sections whose names may be left out."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= value if name in SECTIONS and isinstance(value, Mapping) else {name: value}
    return flat


class Recipe(Strict):
    """default.toml explains each value."""

    network: NetworkSettings
    learning: Learning
    optimizer: Optimizer
    data: Data
    federation: Federation
    publishing: Publishing
    augment: Augmentation
    tasks: dict[str, Weight]
    sources: dict[str, Source]

    @model_validator(mode="before")
    @classmethod
    def _into_sections(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        flat = without_sections(values)
        sections = {
            section: {name: flat.pop(name) for name in kind.model_fields if name in flat}
            for section, kind in SECTIONS.items()
        }
        return sections | flat

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        network, objective = self.network, self.learning.objective
        if not timm.is_model(network.backbone):
            raise ValueError(f"timm has no backbone {network.backbone!r}; timm.list_pretrained() lists them")
        if network.transformer != "none" and network.width % network.heads:
            raise ValueError(f"a width of {network.width} cannot be divided among {network.heads} heads")
        if (network.transformer != "none" or objective == "tokens") and network.size % network.patch:
            raise ValueError(f"a size of {network.size} cannot be cut into patches of {network.patch}")
        if objective == "masked" and (network.transformer != "beit" or not self.learning.tokenizer):
            raise ValueError('objective = "masked" needs transformer = "beit" and a tokenizer stage')
        if self.learning.imitate and not self.learning.teacher:
            raise ValueError("imitate needs a teacher")
        named = {*self.tasks, *(task for source in self.sources.values() for task in source.skip)}
        if unknown := named - TASKS.keys():
            raise ValueError(f"there is no task {min(unknown)!r}; there are {', '.join(TASKS)}")
        if not self.tasks.get("grade") or self.tasks.keys() != TASKS.keys():
            raise ValueError("every task needs a weight, and tasks.grade one above 0")
        return self

    def settings(self, *without: str) -> dict[str, Any]:
        """Every value by its name for `--set`, but for those names and sections."""
        flat = without_sections(self.model_dump(exclude=set(without)))
        return {name: value for name, value in flat.items() if name not in without}

    def changed(self, **settings: Any) -> Self:
        """A checked copy, with those values."""
        return self.model_validate(self.settings() | settings)

    @property
    def wanted_tasks(self) -> list[str]:
        """Those with a weight above 0."""
        return [name for name, weight in self.tasks.items() if weight]

    def source(self, name: str) -> Source:
        """That source's settings, or the usual ones."""
        return self.sources.get(name, _USUAL_SOURCE)
