"""``relu(norm(conv(shift(x))) + residual)``, in as few passes over memory as the kernels allow."""

from collections.abc import Sequence
from typing import Protocol, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from ..eager import on_accelerator
from .reshift import Move, ReshiftedConv
from .support import can_fuse_conv, can_fuse_norm, chosen, is_pointwise, is_standard_batch_norm

ops = torch.ops.acshift_mm
NORMS = (_NormBase, nn.GroupNorm)


class ShiftLayer(Protocol):
    """What the kernels need of ``layers.shift.Shift``."""

    def channel_moves(self, x: Tensor) -> tuple[list[int], int]: ...

    def move(self, x: Tensor, offsets: Sequence[int], group: int) -> Tensor: ...

    def __call__(self, x: Tensor) -> Tensor: ...


def call_unfused(module: nn.Module, x: Tensor) -> Tensor:
    """Norms get NCHW input: on a CPU, PyTorch's channels-last ones lose up to three digits."""
    if not on_accelerator(x) and any(isinstance(part, NORMS) for part in module.modules()):
        return module(x.contiguous()).contiguous(memory_format=torch.channels_last)
    return module(x)


def _shift_then(conv: nn.Module, x: Tensor, shift: ShiftLayer) -> Tensor:
    offsets, group = shift.channel_moves(x)
    if not (offsets and on_accelerator(x)):
        return conv(shift(x))
    move: Move = shift.move
    if chosen() == "triton":
        from .triton_shift import TritonShift

        move = TritonShift.apply
    if is_pointwise(conv, shifted=True) and conv.bias is None:
        return ReshiftedConv.apply(x, conv.weight, move, offsets, group)
    return conv(move(x, offsets, group))


def _needs_no_gradient(conv: nn.Module, norm: nn.Module, *maps: Tensor | None) -> bool:
    return not torch.is_grad_enabled() or not any(
        t is not None and t.requires_grad for t in (*maps, *conv.parameters(), *norm.parameters())
    )


def _is_fixed(norm: nn.Module) -> bool:
    """Whether the norm is a constant scale and offset."""
    return type(norm) is nn.Identity or (is_standard_batch_norm(norm) and not norm.training)


def _scale_and_offset(conv: nn.Conv2d, norm: nn.Module) -> tuple[Tensor | None, Tensor | None]:
    if not isinstance(norm, nn.BatchNorm2d):
        return None, conv.bias
    mean, variance = cast(Tensor, norm.running_mean), cast(Tensor, norm.running_var)
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return scale, norm.bias - (mean if conv.bias is None else mean - conv.bias) * scale


def _norm_relu(x: Tensor, norm: nn.BatchNorm2d, residual: Tensor | None, relu: bool) -> Tensor:
    mean, variance = cast(Tensor, norm.running_mean), cast(Tensor, norm.running_var)
    running = (None, None) if norm.training else (mean, variance)
    y, _, statistics = ops.norm_relu.default(
        x, residual, norm.weight, norm.bias, *running, norm.eps, relu
    )
    if norm.training:
        count, momentum = x.numel() // x.shape[1], cast(float, norm.momentum)
        # Through `data`, as PyTorch's own norm leaves the buffers' versions alone.
        mean.data.lerp_(statistics[0], momentum)
        variance.data.lerp_(statistics[1] * (count / (count - 1)), momentum)
        cast(Tensor, norm.num_batches_tracked).add_(1)
    return y


def conv_norm(
    x: Tensor,
    conv: nn.Module,
    norm: nn.Module,
    shift: ShiftLayer | None = None,
    residual: Tensor | None = None,
    relu: bool = True,
) -> Tensor:
    """``conv`` and ``norm`` may be ``nn.Identity``. What no kernel serves is called as it is."""
    if isinstance(conv, nn.Conv2d) and can_fuse_conv(x, conv, shifted=shift is not None):
        moves = ([], 0) if shift is None else shift.channel_moves(x)
        if _is_fixed(norm) and _needs_no_gradient(conv, norm, x, residual):
            if conv.stride != (1, 1):
                x = x[:, :, :: conv.stride[0], :: conv.stride[1]]
            ending = (*_scale_and_offset(conv, norm), residual, relu)
            return ops.shift_conv_infer.default(x, conv.weight, *moves, *ending)
        if conv.bias is None and conv.stride == (1, 1):
            return _finish(ops.shift_conv.default(x, conv.weight, *moves), norm, residual, relu)
    return _finish(conv(x) if shift is None else _shift_then(conv, x, shift), norm, residual, relu)


def _finish(x: Tensor, norm: nn.Module, residual: Tensor | None, relu: bool) -> Tensor:
    if isinstance(norm, nn.BatchNorm2d) and can_fuse_norm(x, norm):
        return _norm_relu(x, norm, residual, relu)
    x = call_unfused(norm, x)
    x = x if residual is None else x.add_(residual)
    return F.relu_(x) if relu else x
