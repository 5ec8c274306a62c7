"""``conv2d(shift(x), weight)`` for a 1×1 ``weight`` as an operator, in float32.

A shift is its ``offsets``, rows and columns in turn, and the channels in each ``group`` that moves.
"""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .library import LAST, LIBRARY, call, define, dense, ops

_MAX_OFFSETS = 16


def _shape(x: Tensor, weight: Any, offsets: list[int], group: int) -> tuple[int, ...]:
    """``weight`` is the weight's shape."""
    (n, _, h, w), (outputs, inputs, *kernel), moving = x.shape, weight, len(offsets) // 2
    if kernel != [1, 1] or len(offsets) > _MAX_OFFSETS or not 0 <= moving * group <= inputs > 0:
        raise ValueError(f"Groups of {group} cannot move by {offsets} under a weight of {weight}")
    padding = (0,) * (_MAX_OFFSETS + 2 - len(offsets))
    return n * h * w, h, w, inputs, outputs, group, moving, *offsets, *padding


def _map(x: Tensor, channels: int) -> Tensor:
    size = (x.shape[0], channels, *x.shape[2:])
    return torch.empty(size, dtype=torch.float32, device=x.device, memory_format=LAST)


def _with(x: Tensor, channels: int) -> Tensor:
    return dense(x, (x.shape[0], channels, *x.shape[2:]))


def _infer(x: Tensor, weight: Tensor, offsets: list[int], group: int, *ending: Any) -> Tensor:
    """Also ``* scale + offset + residual`` and a ReLU, in the same pass. It has no gradient."""
    (scale, offset, residual, relu), (outputs, inputs) = ending, weight.shape[:2]
    shape, y = _shape(x, weight.shape, offsets, group), _map(x, outputs)
    terms = (dense(scale, (outputs,)), dense(offset, (outputs,)), dense(residual, y.shape))
    factors = (_with(x, inputs), dense(weight, weight.shape))
    call("shift_conv", shape, *factors, *terms, ctypes.c_bool(relu), y)
    return y


def _grad_input(grad: Tensor, weight: Tensor, *shift: Any) -> Tensor:
    grad_x = _map(grad, weight.shape[1])
    factors = (_with(grad, len(weight)), dense(weight, weight.shape))
    call("shift_conv_grad_input", _shape(grad, weight.shape, *shift), *factors, grad_x)
    return grad_x


def _grad_weight(grad: Tensor, x: Tensor, *shift: Any) -> Tensor:
    size = (grad.shape[1], x.shape[1], 1, 1)
    shape = _shape(x, size, *shift)
    if not (pixels := shape[0]):
        return x.new_zeros(size)
    # Threads split the pixels where there are many, and the weights otherwise.
    threads = torch.get_num_threads()
    runs = max(
        n for n in range(1, threads + 1) if n == 1 or (threads % n == 0 and pixels >= n * 2048)
    )
    sums = x.new_empty(runs, *size, dtype=torch.float32)
    factors = (dense(grad, (x.shape[0], size[0], *x.shape[2:])), dense(x, x.shape))
    call("shift_conv_grad_weight", shape, *factors, runs, sums)
    return sums.sum(0) if runs > 1 else sums[0]


# Each of the three operators is linear in each of its two tensors, and its gradients are the other
# two operators. So gradients have gradients in turn.
_GRADIENTS: dict[str, tuple[Callable[..., Tensor], Callable[..., Tensor]]] = {
    "shift_conv": (
        lambda grad, weight, *shift: ops.shift_conv_grad_input(grad, weight, *shift),
        lambda grad, x, *shift: ops.shift_conv_grad_weight(grad, x, *shift),
    ),
    "shift_conv_grad_input": (
        lambda grad, weight, *shift: ops.shift_conv(grad, weight, *shift),
        lambda grad, grad_y, *shift: ops.shift_conv_grad_weight(grad_y, grad, *shift),
    ),
    "shift_conv_grad_weight": (
        lambda grad, x, *shift: ops.shift_conv(x, grad, *shift),
        lambda grad, grad_y, *shift: ops.shift_conv_grad_input(grad_y, grad, *shift),
    ),
}


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    first, second, *ctx.shift = inputs
    ctx.save_for_backward(
        second if first.requires_grad else None, first if second.requires_grad else None
    )


def _autograd(name: str, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    pairs = zip(_GRADIENTS[name], ctx.saved_tensors, ctx.needs_input_grad, strict=False)
    grads = (of(grad, other, *ctx.shift) if needed else None for of, other, needed in pairs)
    return *grads, None, None


_SHIFT = "int[] offsets, SymInt group"
define(
    f"shift_conv(Tensor x, Tensor weight, {_SHIFT}) -> Tensor",
    lambda *arguments: _infer(*arguments, None, None, None, False),  # type: ignore[call-arg]
    lambda x, weight, *_: _map(x, weight.shape[0]),
)
define(
    f"shift_conv_infer(Tensor x, Tensor weight, {_SHIFT}, Tensor? scale, Tensor? offset, "
    "Tensor? residual, bool relu) -> Tensor",
    _infer,
    lambda x, weight, *_: _map(x, weight.shape[0]),
)
define(
    f"shift_conv_grad_input(Tensor grad, Tensor weight, {_SHIFT}) -> Tensor",
    _grad_input,
    lambda grad, weight, *_: _map(grad, weight.shape[1]),
)
define(
    f"shift_conv_grad_weight(Tensor grad, Tensor x, {_SHIFT}) -> Tensor",
    _grad_weight,
    lambda grad, x, *_: x.new_empty(grad.shape[1], x.shape[1], 1, 1),
)
for _name in _GRADIENTS:
    torch.library.register_autograd(
        f"acshift_mm::{_name}", partial(_autograd, _name), setup_context=_save, lib=LIBRARY
    )
