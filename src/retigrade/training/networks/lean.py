"""A backbone that is shaped for large photos on one core of a CPU. Importing this tells timm of it."""

from typing import Any

from timm.models import EfficientNet, build_model_with_cfg, generate_default_cfgs, register_model
from timm.models._efficientnet_builder import decode_arch_def
from torch import nn

# In timm's notation. Where the planes are large, plain convolutions cost less than an expansion that no cache holds.
# ONNX Runtime fuses ReLU into a convolution, and pads channels to a multiple of 16.
_STAGES = [
    ["cn_r1_k3_s2_c32", "ds_r1_k3_s1_c32"],
    ["cn_r1_k3_s2_c48", "ir_r2_k3_s1_e2_c48"],
    ["ir_r1_k3_s2_e2_c64", "ir_r3_k5_s1_e2_c64"],
    ["ir_r1_k5_s2_e3_c96", "ir_r3_k5_s1_e3_c96_se0.25"],
]

default_cfgs = generate_default_cfgs({"retigrade_lean": {}})  # timm looks for this name


@register_model
def retigrade_lean(pretrained: bool = False, **options: Any) -> nn.Module:
    """It has no ImageNet weights: it imitates a teacher."""
    shape = {"block_args": decode_arch_def(_STAGES), "stem_size": 16, "num_features": 256, "act_layer": nn.ReLU}
    return build_model_with_cfg(EfficientNet, "retigrade_lean", pretrained, **shape, **options)
