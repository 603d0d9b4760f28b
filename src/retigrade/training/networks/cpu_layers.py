"""Layers of networks such as EfficientNet, in forms that train quickly on a CPU.

oneDNN, which PyTorch uses there, is slow at two gradients of a depthwise convolution: the weights' for
kernels wider than three, and the input's for strided bfloat16.
"""

from typing import Any

import torch
from timm.models._efficientnet_blocks import SqueezeExcite
from torch import Tensor, nn
from torch.nn import functional


def speed_up_layers(network: nn.Module) -> None:
    """The weights, their names and the results stay the same."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and 1 < layer.groups == layer.in_channels == layer.out_channels
            and (layer.bias, layer.dilation, layer.padding_mode) == (None, (1, 1), "zeros")
        ):
            layer.__class__ = _Depthwise
        elif type(layer) is SqueezeExcite:
            layer.__class__ = _SqueezeExcite


class _SqueezeExcite(SqueezeExcite):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)  # type: ignore[no-any-return, no-untyped-call]
        # A mean's gradient is written out whole, channels first, and then is slow to add; a sum's is only a view.
        pooled = x.sum((2, 3), keepdim=True) / (x.shape[2] * x.shape[3])
        gate: Tensor = self.gate(self.conv_expand(self.act1(self.conv_reduce(pooled))))
        return x * gate


class _Depthwise(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        precision = input.dtype if self.stride == (1, 1) else torch.float32
        planes, weight = input.to(precision), self.weight.to(precision)
        with torch.autocast("cpu", enabled=False):
            if self.kernel_size == (5, 5) and self.padding == (2, 2):
                output: Tensor = _FiveByFive.apply(planes, weight, self.stride)
            else:
                output = self._conv_forward(planes, weight, None)
        return output.to(input.dtype)


class _FiveByFive(torch.autograd.Function):
    """Takes the weights' gradient as two halves, each three wide."""

    @staticmethod
    def forward(context: Any, planes: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        context.save_for_backward(planes, weight)
        context.stride = stride
        return functional.conv2d(planes, weight, None, stride, 2, groups=len(weight))

    @staticmethod
    def backward(context: Any, *outputs: Tensor) -> tuple[Tensor, Tensor, None]:
        planes, weight = context.saved_tensors

        def gradient(planes: Tensor, weight: Tensor, padding: int, wanted: int) -> Tensor:
            shape = (context.stride, (padding, padding), (1, 1), False, (0, 0), len(weight))
            mask = [position == wanted for position in range(3)]
            found: Tensor = torch.ops.aten.convolution_backward(outputs[0], planes, weight, None, *shape, mask)[wanted]
            return found

        half = weight[..., :3].contiguous(memory_format=torch.channels_last)
        left, right = (gradient(functional.pad(planes, (*side, 2, 2)), half, 0, wanted=1) for side in ((2, 0), (0, 2)))
        return gradient(planes, weight, 2, wanted=0), torch.cat([left, right[..., 1:]], dim=-1), None
