"""How PyTorch is running operators: one by one or under a tracer, watched or not, and where."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar, cast

import torch
from torch import Tensor, fx, nn

Forward = TypeVar("Forward", bound=Callable[..., Tensor])

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
_HOST = "cpu"  # Tests name another, to take the path of a GPU with real values.


def is_eager(x: Tensor) -> bool:
    """Return False if a compiler, tracer, FLOP counter or forward-mode AD needs standard ops."""
    return (
        not _is_compiling()
        and type(x) is Tensor
        and not torch.jit.is_tracing()
        and not torch._C._are_functorch_transforms_active()
        and not torch._C._len_torch_dispatch_stack()
        and torch.autograd.forward_ad._current_level < 0
    )


def fx_leaf(forward: Forward) -> Forward:
    """Make ``torch.fx`` record the module as one call, as it does PyTorch's own layers."""

    @wraps(forward)
    def run(self: nn.Module, x: Tensor | fx.Proxy, *more: object) -> Tensor | fx.Proxy:
        if isinstance(x, fx.Proxy) and (name := cast(fx.Tracer, x.tracer).path_of_module(self)):
            return x.tracer.create_proxy("call_module", name, (x, *more), {})
        return forward(self, x, *more)

    return cast(Forward, run)


def on_accelerator(x: Tensor) -> bool:
    """Tell whether ``x`` is off the CPU, where operator count matters more than memory passes."""
    return x.device.type != _HOST


def is_hooked(module: nn.Module) -> bool:
    """Tell whether hooks or a patched ``forward`` forbid a fused step to bypass the module."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
    )


def has_global_hooks() -> bool:
    hooks = nn.modules.module
    return bool(
        hooks._global_forward_hooks
        or hooks._global_forward_pre_hooks
        or hooks._global_backward_hooks
        or hooks._global_backward_pre_hooks
    )
