"""Which code runs a norm, a ReLU or a shift: our kernels, or plain PyTorch."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module

import torch
from torch import Tensor, nn

from ...errors import InputError

VARIABLE = "ACSHIFT_MM_KERNELS"
_CHOICES = ("auto", "plain", "triton")
_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def chosen() -> str:
    choice = os.environ.get(VARIABLE, "").lower() or "auto"
    if choice not in _CHOICES:
        raise InputError(f"{VARIABLE} is {choice!r}. Choose from {', '.join(_CHOICES)}.")
    return choice


@contextmanager
def plain() -> Iterator[None]:
    before, os.environ[VARIABLE] = chosen(), "plain"
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


@cache
def _obstacle() -> str | None:
    try:
        import_module(".norm_relu", __name__)
    except OSError as error:
        return str(error)
    return None


@cache
def _has_product() -> bool:
    compiled = import_module(".library", __name__).COMPILED
    return hasattr(compiled, "shift_conv") and bool(import_module(".shift_conv", __name__))


def describe() -> str:
    """The path that runs on a CPU."""
    if chosen() == "plain":
        return f"plain PyTorch, as {VARIABLE} asks"
    if _obstacle():
        return f"plain PyTorch, without ours: {_obstacle()}"
    return "fused C++" if _has_product() else "fused C++ norms; fused shifts need AVX2"


def is_eager(x: Tensor) -> bool:
    """False where a compiler, tracer, FLOP counter or transform needs standard operators."""
    return (
        not _is_compiling()
        and type(x) is Tensor
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
    )


def cpu_takes(x: Tensor) -> bool:
    """Whether the C++ kernels serve this batch of maps, once it is channels-last."""
    return (
        is_eager(x)
        and x.is_cpu
        and x.dim() == 4
        and x.dtype in (torch.float32, torch.bfloat16)
        and chosen() != "plain"
        and not _obstacle()
    )


def cpu_serves(x: Tensor) -> bool:
    return cpu_takes(x) and x.is_contiguous(memory_format=torch.channels_last)


def cpu_multiplies(x: Tensor) -> bool:
    """Whether our matrix product serves it too."""
    serves = cpu_serves(x) and x.dtype == torch.float32
    return serves and not torch.is_autocast_enabled("cpu") and _has_product()


def is_hooked(module: nn.Module) -> bool:
    """A module with hooks or a patched ``forward`` has to be called: no kernel may stand in."""
    hooks = (module._forward_hooks, module._forward_pre_hooks)
    patched = "forward" in vars(module)
    return patched or any((*hooks, module._backward_hooks, module._backward_pre_hooks))
