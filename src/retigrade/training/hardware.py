"""Choose the device and the precision."""

import ctypes
import os
import platform
import re
from datetime import timedelta
from typing import Literal

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.utils import parse_flag_from_env
from torch import nn

from retigrade.parallel import usable_cores
from retigrade.progress import log
from retigrade.training.networks.cpu_layers import speed_up_layers

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device() -> Literal["cuda", "mps", "cpu"]:
    """The best that can train here. Accelerate's own variable, ACCELERATE_USE_CPU=1, forces the CPU."""
    if parse_flag_from_env("ACCELERATE_USE_CPU"):
        return "cpu"
    if torch.cuda.is_available():
        major, minor = torch.cuda.get_device_capability()
        built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
        if 10 * major + minor >= min(built_for, default=0):  # AMD's builds have no such names
            return "cuda"
        log.warning(
            "This PyTorch has no kernels for the GPU (sm_%d%d; it needs sm_%d), so training uses the CPU",
            *(major, minor, min(built_for)),
        )
        return "cpu"
    # Processes cannot share a run on Apple's GPU: each would take itself for the first.
    return "mps" if torch.backends.mps.is_available() and int(os.environ.get("WORLD_SIZE", "1")) == 1 else "cpu"


def start_accelerator() -> Accelerator:
    """One process on the best device, or the processes that `accelerate launch` or `torchrun` started."""
    if (device := choose_device()) == "cuda":
        precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    else:
        precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "no"
        _keep_freed_memory()
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))
    return Accelerator(
        mixed_precision=precision,
        cpu=device == "cpu",
        # The other processes wait while the first prepares the photos.
        kwargs_handlers=[InitProcessGroupKwargs(timeout=timedelta(hours=24))],
    )


def place(network: nn.Module, device: torch.device) -> nn.Module:
    """Move a network to the device, in the form that runs fastest there."""
    if device.type == "cpu":
        speed_up_layers(network)
        unfuse_attention(network)
    placed: nn.Module = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return placed


def unfuse_attention(network: nn.Module) -> None:
    """On a CPU, PyTorch's fused attention is slower than the matrix products that it stands for."""
    for layer in network.modules():
        if hasattr(layer, "fused_attn"):
            layer.fused_attn = False  # type: ignore[assignment]


def return_freed_memory() -> None:
    """For a process that now waits."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and faulting them in again takes half of every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
