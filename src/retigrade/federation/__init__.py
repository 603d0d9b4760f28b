"""Several sites train one model. Only `flare` and `kits` know the engine, NVIDIA FLARE."""

from retigrade.extras import require_extra

require_extra("federated", "nvflare", "opacus", "torch", "timm")
