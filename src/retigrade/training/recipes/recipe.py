"""A recipe: every choice that training makes for one network."""

from typing import Annotated, Any, Literal, Self

import timm
from pydantic import BaseModel, ConfigDict, Field, model_validator

from retigrade.grades import GradeRule

Share = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, lt=1)]

#: What a saved model's weights depend on, and so what a run that starts from it takes over.
ARCHITECTURE = ("backbone", "transformer", "depth", "width", "heads", "patch", "size", "clahe", "normalise")
#: These act after the last step, so a run can resume with other values.
AFTER_TRAINING = {"grade_rule", "referral_sensitivity", "highest_referral_threshold", "gate", "credit", "terms"}
#: These may hold a path, so they are neither shared nor obeyed at a hospital.
SOURCES = {"start", "teacher", "tokenizer"}


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augmentation(Strict):
    rotation: float = Field(ge=0, le=180)
    one_way: bool
    flip: Share
    flip_down: Share
    zoom: Strength
    aspect: Strength
    crop: Share
    crop_fraction: float = Field(gt=0, le=1)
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


class Recipe(Federation):
    """recipes/default.toml explains each value."""

    # A plain timm name: with a prefix such as "hf-hub:", timm would fetch or open whatever it names.
    backbone: str = Field(pattern=r"^\w+(\.[\w-]+)?$")
    pretrained: bool
    transformer: Literal["none", "vit", "deit", "cait", "beit"]
    depth: int = Field(ge=1, le=64)
    width: int = Field(ge=8, le=2048)
    heads: int = Field(ge=1)
    patch: int = Field(ge=4)
    size: int = Field(ge=32, le=2048)
    clahe: bool
    normalise: Literal["backbone", "local", "photo"]
    dropout: Strength

    objective: Literal["grades", "tokens", "masked"]
    loss: Literal["cross_entropy", "mpce"]
    ordinal_weight: float = Field(ge=0)
    start: str
    teacher: str
    teacher_weight: Share
    tokenizer: str
    vocabulary: int = Field(ge=2, le=65_536)
    masked_share: float = Field(gt=0, lt=1)

    epochs: int = Field(ge=1)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    schedule: Literal["cosine", "constant"]
    layer_decay: float = Field(gt=0, le=1)
    warmup: Strength
    weight_decay: float = Field(ge=0)
    clip_gradients: float = Field(ge=0)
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

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if not timm.is_model(self.backbone):
            raise ValueError(f"timm has no backbone {self.backbone!r}; timm.list_pretrained() lists them")
        if self.transformer != "none" and self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be divided among {self.heads} heads")
        if (self.transformer != "none" or self.objective == "tokens") and self.size % self.patch:
            raise ValueError(f"a size of {self.size} cannot be cut into patches of {self.patch}")
        if self.objective == "masked" and (self.transformer != "beit" or not self.tokenizer):
            raise ValueError('objective = "masked" needs transformer = "beit" and a tokenizer stage')
        return self

    def shareable(self) -> dict[str, Any]:
        """The values that go in a manifest."""
        return self.model_dump(exclude=SOURCES | {"credit", "terms"})
