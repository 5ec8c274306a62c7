"""``relu(batch_norm(x) + residual)`` as an operator in float32 or bfloat16, ReLU optional."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from .library import LAST, LIBRARY, call, define, dense, ops

_TILE = 32


def _shape(x: Tensor) -> tuple[int, ...]:
    return x.numel() // x.shape[1], x.shape[1], (torch.float32, torch.bfloat16).index(x.dtype)


def _outputs(x: Tensor, *_: Any) -> tuple[Tensor, Tensor, Tensor]:
    n, c, h, w = x.shape
    marks = x.new_empty((n * h * w + _TILE - 1) // _TILE, c, dtype=torch.int32)
    return torch.empty_like(x, memory_format=LAST), marks, x.new_empty(2, c, dtype=torch.float32)


def _forward(x: Tensor, residual: Tensor | None, *norm: Any) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the ReLU's bits, and the mean and variance: the batch's, where none is given."""
    (weight, bias, mean, variance, eps, relu), channels = norm, x.shape[1:2]
    y, marks, statistics = _outputs(x)
    if mean is not None:
        statistics[0], statistics[1] = mean, variance
    maps = (dense(x, x.shape, x.dtype), dense(residual, x.shape, x.dtype))
    affine = (dense(weight, channels), dense(bias, channels))
    settings = (*_c_types(mean is None, eps), ctypes.c_bool(relu))
    call("norm_relu", _shape(x), *maps, *affine, statistics, *settings, y, marks)
    return y, marks, statistics


def _c_types(of_batch: bool, eps: float) -> tuple[Any, ...]:
    return ctypes.c_bool(of_batch), ctypes.c_float(eps)


def _gradients(grad: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    grad_x, adds = torch.empty_like(grad, memory_format=LAST), arguments[-1]
    grad_residual = torch.empty_like(grad_x) if adds else grad.new_empty(0)
    return grad_x, grad_residual, grad.new_empty(2, grad.shape[1], dtype=torch.float32)


def _backward(grad: Tensor, marks: Tensor, *arguments: Any) -> tuple[Tensor, Tensor, Tensor]:
    x, weight, statistics, of_batch, eps, _ = arguments
    outputs, like, channels = _gradients(grad, *arguments), (grad.shape, grad.dtype), grad.shape[1]
    marks = dense(marks, (-(-_shape(grad)[0] // _TILE), channels), torch.int32)
    norm = (dense(weight, (channels,)), dense(statistics, (2, channels)), *_c_types(of_batch, eps))
    maps = (dense(grad, *like), marks, dense(x, *like))
    call("norm_relu_backward", _shape(grad), *maps, *norm, *outputs)
    return outputs


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, _, weight, _, mean, _, ctx.eps, _ = inputs
    ctx.of_batch = mean is None
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])
    reads_x = ctx.of_batch or weight.requires_grad
    ctx.save_for_backward(output[1], x if reads_x else None, weight, output[2])


def _differentiably(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    """The same gradients from standard operators, so that they have gradients in turn."""
    marks, x, weight, (mean, variance) = ctx.saved_tensors
    n, c, h, w = grad.shape
    bits = (marks[:, None] >> marks.new_tensor(range(_TILE))[:, None]) & 1
    grad = grad * bits.flatten(0, 1)[: n * h * w].view(n, h, w, c).permute(0, 3, 1, 2)
    norm = (mean, variance, mean, (variance + ctx.eps).rsqrt(), ctx.of_batch, ctx.eps)
    x = torch.zeros_like(grad) if x is None else x
    grad_x, *grad_norm = torch.ops.aten.native_batch_norm_backward(
        grad.contiguous(), x.contiguous(), weight, *norm, [True] * 3
    )
    return grad_x, grad, grad_norm


def _autograd(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Any, ...]:
    if grad is None:
        return (None,) * 8
    if torch.is_grad_enabled():
        grad_x, grad_residual, grad_norm = _differentiably(ctx, grad)
    else:
        settings = (ctx.of_batch, ctx.eps, ctx.needs_input_grad[1])
        grad_x, grad_residual, grad_norm = ops.norm_relu_backward(
            grad, *ctx.saved_tensors, *settings
        )
    found = zip((grad_x, grad_residual, *grad_norm), ctx.needs_input_grad, strict=False)
    return *(grad if needed else None for grad, needed in found), None, None, None, None


define(
    "norm_relu(Tensor x, Tensor? residual, Tensor weight, Tensor bias, Tensor? mean, "
    "Tensor? variance, float eps, bool relu) -> (Tensor, Tensor, Tensor)",
    _forward,
    _outputs,
)
define(
    "norm_relu_backward(Tensor grad, Tensor marks, Tensor? x, Tensor weight, Tensor statistics, "
    "bool of_batch, float eps, bool adds) -> (Tensor, Tensor, Tensor)",
    _backward,
    _gradients,
)
torch.library.register_autograd(
    "acshift_mm::norm_relu", _autograd, setup_context=_save, lib=LIBRARY
)
