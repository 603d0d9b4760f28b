"""Narrow the inverted residual blocks of a MobileNet or an EfficientNet, and keep what they have learned."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from timm.models._efficientnet_blocks import InvertedResidual
from torch import Tensor, nn
from torch.nn import functional

from retigrade.errors import RetigradeError

_RIDGE = 1e-5  # of the mean variance


def narrow_blocks(backbone: nn.Module, expansions: Sequence[int]) -> None:
    """Keep so many of each block's first inner channels. Raises RetigradeError if the backbone has too few."""
    for block, count in _paired(backbone, expansions):
        _keep(block, torch.arange(count))


@torch.no_grad()
def prune_blocks(backbone: Any, expansions: Sequence[int], photos: Tensor) -> None:
    """Keep the inner channels that best rebuild each block's output on these normalised photos (He et al. 2017).

    Each block aims at the unpruned network's output, so it also makes up for the errors before it.
    """
    counts = dict(_paired(backbone.eval(), expansions))
    given = wanted = _each(nn.Sequential(backbone.conv_stem, backbone.bn1), photos)
    for block in (block for stage in backbone.blocks for block in stage):
        wanted = _each(block, wanted)
        if block in counts and counts[block] < block.conv_dw.groups:
            _prune(block, counts[block], given, wanted - given if block.has_skip else wanted)
        given = _each(block, given)


def _paired(backbone: nn.Module, expansions: Sequence[int]) -> list[tuple[Any, int]]:
    blocks: list[Any] = [layer for layer in backbone.modules() if type(layer) is InvertedResidual]
    widths = [block.conv_dw.out_channels for block in blocks]
    if len(widths) != len(expansions) or any(count > width for count, width in zip(expansions, widths, strict=True)):
        raise RetigradeError(f"expansions: expected a number for each inverted residual block, at most {widths}")
    return list(zip(blocks, expansions, strict=True))


def _prune(block: Any, count: int, given: Tensor, wanted: Tensor) -> None:
    whole = deepcopy(block)
    _keep(block, _most_useful(*_moments(partial(_gated, whole), given, wanted), count))
    if hasattr(block.se, "conv_reduce"):  # its gates must still heed the channels that go
        squeezed = _each(lambda planes: whole.se.conv_reduce(_filtered(whole, planes)), given)
        fitted = torch.linalg.solve(*_moments(partial(_filtered, block), given, squeezed)).float()
        block.se.conv_reduce.weight.copy_(fitted[1:].T[..., None, None])
        block.se.conv_reduce.bias.copy_(fitted[0])
    fitted, norm = torch.linalg.solve(*_moments(partial(_gated, block), given, wanted)).float(), block.bn3
    gain = norm.weight / (norm.running_var + norm.eps).sqrt()
    block.conv_pwl.weight.copy_((fitted[1:] / gain).T[..., None, None])
    norm.running_mean.copy_((norm.bias - fitted[0]) / gain)


def _moments(inner_of: Callable[[Tensor], Tensor], given: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The normal equations from a constant and the inner channels to `wanted`."""
    grams, crosses = [], []
    for planes, target in zip(given.split(1), wanted, strict=True):
        inner = functional.pad(inner_of(planes)[0].flatten(1), (0, 0, 1, 0), value=1)
        grams.append(inner @ inner.T)
        crosses.append(inner @ target.flatten(1).T)
    gram, cross = (torch.stack(parts).sum(0, dtype=torch.float64) for parts in (grams, crosses))
    return gram + _RIDGE * gram.diagonal().mean() * torch.eye(len(gram)), cross


def _most_useful(gram: Tensor, cross: Tensor, count: int) -> Tensor:
    """Forward selection, which begins with the constant."""
    chosen = [0]
    for _ in range(count):
        last = gram[:, chosen[-1]] / gram[chosen[-1], chosen[-1]]
        gram, cross = gram - last.outer(gram[chosen[-1]]), cross - last.outer(cross[chosen[-1]])
        explained = cross.square().sum(1) / gram.diagonal()
        explained[chosen] = -1
        chosen.append(int(explained.argmax()))
    return torch.tensor(sorted(chosen[1:])) - 1


def _keep(block: Any, kept: Tensor) -> None:
    making = [block.conv_pw, block.bn1, block.conv_dw, block.bn2]
    reading = [block.conv_pwl]
    if hasattr(block.se, "conv_reduce"):
        making, reading = [*making, block.se.conv_expand], [*reading, block.se.conv_reduce]
    for layer in making:
        for tensor in (*layer.parameters(), *layer.buffers()):
            tensor.data = tensor.data[kept] if tensor.ndim else tensor.data
        setattr(layer, "out_channels" if isinstance(layer, nn.Conv2d) else "num_features", len(kept))
    for layer in reading:
        layer.weight.data, layer.in_channels = layer.weight.data[:, kept], len(kept)
    block.conv_dw.in_channels = block.conv_dw.groups = len(kept)


def _filtered(block: Any, planes: Tensor) -> Tensor:
    filtered: Tensor = block.bn2(block.conv_dw(block.bn1(block.conv_pw(planes))))
    return filtered


def _gated(block: Any, planes: Tensor) -> Tensor:
    gated: Tensor = block.se(_filtered(block, planes))
    return gated


def _each(layer: Callable[[Tensor], Tensor], photos: Tensor) -> Tensor:
    """One at a time, since inside a block they are several times as large."""
    return torch.cat([layer(photo) for photo in photos.split(1)])
