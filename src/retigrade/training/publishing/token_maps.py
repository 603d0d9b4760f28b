"""Grad-CAM for transformers, traced with its gradients into a plain graph, so that grading needs no PyTorch."""

from typing import Any

import torch
from timm.layers import PatchEmbed
from timm.models.beit import Beit
from timm.models.cait import Cait
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn
from torch._decomp import get_decompositions
from torch.fx.experimental.proxy_tensor import make_fx

from retigrade.training.networks.network import Network

# ONNX has no operators for these.
_GRADIENTS = (
    "native_layer_norm_backward",
    "gelu_backward",
    "mish_backward",
    "_softmax_backward_data",
    "silu_backward",
    "select_backward",
    "slice_backward",
)


def last_block(network: Network) -> Any:
    """Where a transformer's patches last reach its answer; None for other networks."""
    backbone = network.backbone
    is_plain = isinstance(backbone, VisionTransformer | Cait | Beit) and type(backbone.patch_embed) is PatchEmbed
    return backbone.blocks[-1] if is_plain and hasattr(backbone.blocks[-1], "norm1") else None


def token_maps(network: Network, photos: Tensor, tokens: Tensor) -> nn.Module:
    """A module from the `tokens` that enter the last block to one map for each grade."""
    block, grid = last_block(network), network.backbone.patch_embed.grid_size
    patches = grid[0] * grid[1]  # class and distillation tokens, where there are any, come before them

    def maps(tokens: Tensor) -> Tensor:
        seen = []

        def watch(_: nn.Module, __: Any, activations: Tensor) -> Tensor:
            seen.append(activations.detach().requires_grad_())
            return seen[0]

        with (
            torch.enable_grad(),
            block.register_forward_pre_hook(lambda *_: tokens),
            block.norm1.register_forward_hook(watch),
        ):
            logits = network(photos)["grade"][0]
            slopes = [torch.autograd.grad(logit, seen, retain_graph=True)[0][0, -patches:].sum(0) for logit in logits]
        return (torch.stack(slopes) @ seen[0].detach()[0, -patches:].T).view(1, -1, *grid)

    spelled_out: Any = get_decompositions([getattr(torch.ops.aten, name) for name in _GRADIENTS])
    traced = make_fx(maps, spelled_out)(tokens)
    # The earlier blocks ran only to reach the last one.
    traced.graph.eliminate_dead_code()
    traced.recompile()
    return traced
