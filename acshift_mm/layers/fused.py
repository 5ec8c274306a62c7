"""A block's steps, in as few passes over memory as our kernels allow, or else in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import kernels
from .shift import Shift

ops = torch.ops.acshift_mm


def _is_ordinary(norm: Any) -> bool:
    return (
        type(norm) is nn.BatchNorm2d
        and norm.bias is not None
        and norm.track_running_stats
        and norm.momentum is not None
        and norm.weight.dtype == torch.float32
        and not kernels.is_hooked(norm)
    )


def _is_product(x: Tensor, conv: Any, shift: Shift | None) -> bool:
    return (
        kernels.cpu_multiplies(x)
        and type(conv) is nn.Conv2d
        and (conv.kernel_size, conv.padding, conv.groups) == ((1, 1), (0, 0), 1)
        and (shift is None or conv.stride == (1, 1))
        and not kernels.is_hooked(conv)
        and (shift is None or not kernels.is_hooked(shift))
    )


def _factors(x: Tensor, conv: Any, shift: Shift | None) -> tuple[Any, ...]:
    if conv.stride != (1, 1):
        x = x[:, :, :: conv.stride[0], :: conv.stride[1]]
    return x, conv.weight, *(([], 0) if shift is None else shift.plan(x))


def _is_constant(conv: nn.Module, norm: nn.Module, *maps: Tensor | None) -> bool:
    """Whether the norm is a fixed scale and offset, and no gradient is wanted."""
    fixed = type(norm) is nn.Identity and not kernels.is_hooked(norm)
    if not (fixed or (_is_ordinary(norm) and not norm.training)):
        return False
    return not torch.is_grad_enabled() or not any(
        t is not None and t.requires_grad for t in (*maps, *conv.parameters(), *norm.parameters())
    )


def _scale_and_offset(conv: Any, norm: Any) -> tuple[Tensor | None, Tensor | None]:
    if type(norm) is nn.Identity:
        return None, conv.bias
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    centre = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
    return scale, norm.bias - centre * scale


def _norm_relu(x: Tensor, norm: Any, residual: Tensor | None) -> Tensor:
    if not (kernels.cpu_serves(x) and _is_ordinary(norm) and x.numel() > x.shape[1]):
        return F.relu_(norm(x) if residual is None else norm(x).add_(residual))
    running = (None, None) if norm.training else (norm.running_mean, norm.running_var)
    y, _, statistics = ops.norm_relu.default(
        x, residual, norm.weight, norm.bias, *running, norm.eps
    )
    if norm.training:
        count = x.numel() // x.shape[1]
        # Through `data`, as PyTorch's own norm leaves the buffers' versions alone.
        norm.running_mean.data.lerp_(statistics[0], norm.momentum)
        norm.running_var.data.lerp_(statistics[1] * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return y


def pointwise(x: Tensor, weight: Tensor) -> Tensor:
    """A 1×1 convolution."""
    return ops.shift_conv(x, weight, [], 0) if kernels.cpu_multiplies(x) else F.conv2d(x, weight)


def conv_norm(
    x: Tensor,
    conv: Any,
    norm: nn.Module,
    shift: Shift | None = None,
    residual: Tensor | None = None,
    relu: bool = True,
) -> Tensor:
    """``relu(norm(conv(shift(x))) + residual)``. Without ``relu`` there is no residual either."""
    product = _is_product(x, conv, shift)
    if product and _is_constant(conv, norm, x, residual):
        ending = (*_scale_and_offset(conv, norm), residual, relu)
        return ops.shift_conv_infer.default(*_factors(x, conv, shift), *ending)
    if product and conv.bias is None and conv.stride == (1, 1):
        x = ops.shift_conv.default(*_factors(x, conv, shift))
    else:
        x = conv(x if shift is None else shift(x))
    return _norm_relu(x, norm, residual) if relu else norm(x)
