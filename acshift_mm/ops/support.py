"""Whether the kernels are available, and which inputs and modules they can stand in for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import torch
from torch import Tensor, nn

from ..eager import has_global_hooks, is_eager, on_accelerator
from ..errors import InputError

VARIABLE = "ACSHIFT_MM_KERNELS"
_CHOICES = ("auto", "plain", "triton")


def chosen() -> str:
    choice = os.environ.get(VARIABLE, "").lower() or "auto"
    if choice not in _CHOICES:
        raise InputError(f"{VARIABLE} is {choice!r}. Choose from {', '.join(_CHOICES)}.")
    return choice


@contextmanager
def plain() -> Iterator[None]:
    """Switch the kernels off for a while."""
    before, os.environ[VARIABLE] = chosen(), "plain"
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


@cache
def _why_unavailable() -> str | None:
    try:
        import_module(".norm_relu", __package__)
    except OSError as error:
        return str(error)
    return None


@cache
def _has_shift_conv() -> bool:
    compiled = import_module(".library", __package__).COMPILED
    return hasattr(compiled, "shift_conv") and bool(import_module(".shift_conv", __package__))


def describe() -> str:
    """The path that runs on a CPU."""
    if chosen() == "plain":
        return f"plain PyTorch, as {VARIABLE} asks"
    if _why_unavailable():
        return f"plain PyTorch, without ours: {_why_unavailable()}"
    return "fused C++" if _has_shift_conv() else "fused C++ norms; fused shifts need AVX2"


def supports_input(x: Tensor) -> bool:
    """Whether any kernel serves this batch of feature maps, in whichever memory format."""
    if not is_eager(x) or x.dim() != 4 or chosen() == "plain" or has_global_hooks():
        return False
    if on_accelerator(x):
        return torch.is_grad_enabled() or chosen() == "triton"
    return x.dtype in (torch.float32, torch.bfloat16) and not _why_unavailable()


def _suits_cpu_kernels(x: Tensor) -> bool:
    if on_accelerator(x):
        return False
    return x.is_contiguous(memory_format=torch.channels_last) and supports_input(x)


def is_standard_batch_norm(norm: nn.Module) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and norm.bias is not None
        and norm.track_running_stats
        and norm.momentum is not None
        and norm.weight.dtype == torch.float32
    )


def can_fuse_norm(x: Tensor, norm: nn.Module) -> bool:
    return is_standard_batch_norm(norm) and x.numel() > x.shape[1] and _suits_cpu_kernels(x)


def is_pointwise(conv: nn.Module, shifted: bool) -> bool:
    return (
        type(conv) is nn.Conv2d
        and (conv.kernel_size, conv.padding, conv.groups) == ((1, 1), (0, 0), 1)
        and (not shifted or conv.stride == (1, 1))
    )


def can_fuse_conv(x: Tensor, conv: nn.Module, shifted: bool) -> bool:
    return (
        is_pointwise(conv, shifted)
        and x.dtype == torch.float32
        and _suits_cpu_kernels(x)
        and not torch.is_autocast_enabled("cpu")
        and _has_shift_conv()
    )
