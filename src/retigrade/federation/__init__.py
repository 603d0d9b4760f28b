"""Several sites train one model. Only `kits` and `link` know the engine, NVIDIA FLARE."""

from retigrade.extras import require_extra

require_extra("federated", "nvflare", "torch", "timm")
