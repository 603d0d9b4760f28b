"""EiT's four transformers, in any shape, and their first weights."""

from typing import Any

import timm
import torch
from timm.layers import resample_abs_pos_embed, resample_patch_embed
from timm.models.beit import Beit
from timm.models.cait import Cait, TalkingHeadAttn
from timm.models.deit import VisionTransformerDistilled
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from retigrade.errors import RetigradeError
from retigrade.grades import GRADE_COUNT
from retigrade.models.manifest import Architecture

_HEAD_UNITS = 128


class _TalkingHeads(TalkingHeadAttn):
    """timm's sums, without moving the heads to the last axis and back, which takes a CPU longer than all else."""

    def forward(self, x: Tensor) -> Tensor:
        def mixed(layer: nn.Linear, scores: Tensor) -> Tensor:
            return torch.bmm(layer.weight.expand(len(x), -1, -1), scores.flatten(2)).view_as(scores)

        queries, keys, values = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        # The first mixing's bias is the same for every key, so softmax cancels it.
        attention = mixed(self.proj_w, mixed(self.proj_l, queries * self.scale @ keys.mT).softmax(-1))
        attended = attention @ values + self.proj_w.bias[:, None, None] * values.sum(2, keepdim=True)
        projected: Tensor = self.proj(attended.transpose(1, 2).flatten(2))
        return projected


def create_transformer(architecture: Architecture, pretrained: bool, dropout: float = 0) -> Any:
    """Of the architecture's kind and shape; `pretrained` borrows the backbone's weights."""
    shape: dict[str, Any] = {
        "img_size": architecture.size,
        "patch_size": architecture.patch,
        "embed_dim": architecture.width,
        "depth": architecture.depth,
        "num_heads": architecture.heads,
        "num_classes": GRADE_COUNT,
        "drop_rate": dropout,
    }
    network: Any
    if architecture.transformer == "vit":
        network = VisionTransformer(**shape)
        network.head = nn.Sequential(
            nn.Linear(architecture.width, _HEAD_UNITS), nn.Mish(), nn.Linear(_HEAD_UNITS, GRADE_COUNT)
        )
    elif architecture.transformer == "deit":
        network = VisionTransformerDistilled(**shape)
    elif architecture.transformer == "cait":
        # LayerScale: CaiT's own start for this depth, or 1, which leaves borrowed blocks as they were.
        network = Cait(**shape, attn_block=_TalkingHeads, init_values=1.0 if pretrained else 0.1)
        for block in network.blocks:
            block.attn.proj_l.bias.requires_grad_(False)
    else:
        network = Beit(**shape, use_rel_pos_bias=True)
    if pretrained:
        fill_trunk(network, timm.create_model(architecture.backbone, pretrained=True))
    return network


@torch.no_grad()
def fill_trunk(network: Any, vit: Any) -> None:
    """Copy a plain ViT's weights, so that the parts which both have compute the same."""
    is_vit = type(vit) is VisionTransformer
    if not is_vit or vit.num_prefix_tokens != 1 or vit.no_embed_class or "blocks.0.ls1.gamma" in vit.state_dict():
        raise RetigradeError("only a plain ViT backbone can lend its weights to a transformer")
    wanted, found = ((model.embed_dim, model.blocks[0].attn.num_heads) for model in (network, vit))
    if wanted != found or len(network.blocks) > len(vit.blocks):
        raise RetigradeError(
            f"the backbone has depth {len(vit.blocks)}, width {found[0]} and {found[1]} heads; "
            "choose one that fits the recipe, or use --set pretrained=false"
        )
    weights = {name: value for name, value in vit.state_dict().items() if not name.startswith("head.")}
    weights["patch_embed.proj.weight"] = resample_patch_embed(
        vit.patch_embed.proj.weight, network.patch_embed.patch_size
    )
    places = resample_abs_pos_embed(vit.pos_embed, network.patch_embed.grid_size)
    prefixes = network.pos_embed.shape[1] - network.patch_embed.num_patches  # CaiT has none, DeiT two
    weights["pos_embed"] = torch.cat([places[:, :1].expand(-1, prefixes, -1), places[:, 1:]], dim=1)
    weights |= {"dist_token": vit.cls_token, "fc_norm.weight": vit.norm.weight, "fc_norm.bias": vit.norm.bias}
    for index, block in enumerate(vit.blocks):
        attention = f"blocks.{index}.attn"
        # BEiT has no bias for keys, which softmax cancels.
        weights[f"{attention}.q_bias"], _, weights[f"{attention}.v_bias"] = block.attn.qkv.bias.chunk(3)
        weights[f"{attention}.proj_l.weight"] = weights[f"{attention}.proj_w.weight"] = torch.eye(found[1])
    network.load_state_dict(weights, strict=False)
