"""The shift as one Triton launch, which reads each value once where a convolution reads nine."""

from collections.abc import Sequence
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import FunctionCtx

_BLOCK = 1024


@triton.jit
def _fetch(  # type: ignore[no-untyped-def]
    x, y, steps, count, channels, height, width, channel_stride, row_stride, column_stride,
    BLOCK: tl.constexpr,
):  # fmt: skip
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    channel = at // channel_stride % channels
    down, right = tl.load(steps + 2 * channel), tl.load(steps + 2 * channel + 1)
    row, column = at // row_stride % height - down, at // column_stride % width - right
    inside = (at < count) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
    value = tl.load(x + at - down * row_stride - right * column_stride, mask=inside, other=0.0)
    tl.store(y + at, value, mask=at < count)


@cache
def _steps(offsets: tuple[int, ...], group: int, channels: int, device: torch.device) -> Tensor:
    """Rows and columns for each channel."""
    moving = torch.tensor(offsets, dtype=torch.int64).view(-1, 2).repeat_interleave(group, 0)
    return torch.cat([moving, moving.new_zeros(channels - len(moving), 2)]).to(device)


def _shift(x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
    """Takes a ``Shift``'s ``channel_moves``, and keeps the memory format of ``x``."""
    _, c, h, w = x.shape
    last = x.is_contiguous(memory_format=torch.channels_last)
    x, strides = (x, (1, w * c, c)) if last else (x.contiguous(), (h * w, w, 1))
    y = torch.empty_like(x)
    if count := x.numel():
        steps, grid = _steps(tuple(offsets), group, c, x.device), (triton.cdiv(count, _BLOCK),)
        with torch.cuda.device_of(x):
            _fetch[grid](x, y, steps, count, c, h, w, *strides, BLOCK=_BLOCK)
    return y


class TritonShift(torch.autograd.Function):
    """The gradient of a shift is the opposite shift, so nothing is saved for it."""

    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
        vars(ctx)["opposite"] = ([-offset for offset in offsets], group)
        return _shift(x, offsets, group)

    @staticmethod
    def backward(ctx: FunctionCtx, grad: Tensor) -> tuple[Tensor, None, None]:
        return TritonShift.apply(grad, *vars(ctx)["opposite"]), None, None
