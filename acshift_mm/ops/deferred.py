"""Run ordinary modules on the fused kernels, without writing the network a second time.

A shift, a convolution, a norm and a residual sum are noted in a ``_Pending`` in place of being
computed. The ReLU that follows, or any other module, computes them together.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar, cast

import torch
from torch import Tensor, nn

from ..eager import is_hooked, on_accelerator
from .fused import NORMS, ShiftLayer, call_unfused, conv_norm
from .pooling import POOLS, pool_without_saving_input

Forward = TypeVar("Forward", bound=Callable[..., Tensor])
_ABSENT = nn.Identity()


def fusable(forward: Forward) -> Forward:
    """Marks a ``forward(self, x)`` that only calls its submodules and adds their results.

    Each result of a shift, a convolution or a norm must be used once.
    """
    vars(forward)["fusable"] = True
    return forward


class _Pending(NamedTuple):
    """The arguments of ``conv_norm``, as far as they are known."""

    x: Tensor
    conv: nn.Module = _ABSENT
    norm: nn.Module = _ABSENT
    shift: ShiftLayer | None = None
    residual: Tensor | None = None

    def __add__(self, other: "Tensor | _Pending") -> "_Pending":  # type: ignore[override]
        pending = self if self.residual is None else _Pending(_compute(self))
        return pending._replace(residual=_compute(other))


def _compute(x: Tensor | _Pending) -> Tensor:
    return conv_norm(*x, relu=False) if isinstance(x, _Pending) else x


class _DeferringBlock:
    """Stands in for ``self`` in a fusable ``forward``, so that its submodules defer their work."""

    def __init__(self, block: nn.Module) -> None:
        self._block = block

    def __getattr__(self, name: str) -> object:
        value = getattr(self._block, name)
        return partial(_call, value) if isinstance(value, nn.Module) else value


def _is_shift(module: nn.Module) -> bool:
    return hasattr(type(module), "channel_moves")


def _has_shift(block: nn.Module) -> bool:
    return any(map(_is_shift, block.children()))


def _call(module: nn.Module, x: Tensor | _Pending) -> Tensor | _Pending:
    kind = type(module)
    if is_hooked(module):
        return call_unfused(module, _compute(x))
    if kind is nn.Identity:
        return x
    if isinstance(x, _Pending):
        if kind is nn.ReLU:
            return conv_norm(*x, relu=True)
        if x.norm is _ABSENT and x.residual is None:
            if isinstance(module, NORMS):
                return x._replace(norm=module)
            if kind is nn.Conv2d and x.conv is _ABSENT:
                return x._replace(conv=module)
        x = _compute(x)
    if kind is nn.Conv2d:
        return _Pending(x, conv=module)
    if isinstance(module, NORMS):
        return _Pending(x, norm=module)
    if _is_shift(module):
        return _Pending(x, shift=cast(ShiftLayer, module))
    if kind in POOLS:
        return pool_without_saving_input(module, x)
    if kind is nn.Sequential:
        return run_fused(cast(nn.Sequential, module), x)
    # On a GPU only a shift has anything to gain, and deferring costs the host time.
    if hasattr(kind.forward, "fusable") and (not on_accelerator(x) or _has_shift(module)):
        return _compute(kind.forward(cast(nn.Module, _DeferringBlock(module)), x))
    return call_unfused(module, x)


def run_fused(modules: Iterable[nn.Module], x: Tensor) -> Tensor:
    """What calling ``modules`` in turn gives. On a CPU, the result is channels-last."""
    y: Tensor | _Pending = x if on_accelerator(x) else x.to(memory_format=torch.channels_last)
    for module in modules:
        y = _call(module, y)
    return _compute(y)
