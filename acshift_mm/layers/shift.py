"""The shift of 4-connected shift networks (Brown, Mettes, Worring, 2019, arXiv:1910.09931)."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import fx_leaf, is_eager, on_accelerator

Offsets = tuple[tuple[int, int], ...]

_FOUR = ((1, 0), (0, -1), (-1, 0), (0, 1))
_EIGHT = ((1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1))

# (rows, columns), in the authors' channel order, which their state dicts rely on.
NEIGHBORHOODS: dict[str, Offsets] = {
    "4c": (*_FOUR, (0, 0)),
    "8c": (*_EIGHT, (0, 0)),
    "4c-no-origin": _FOUR,
    "8c-no-origin": _EIGHT,
    "none": ((0, 0),),
}


def _spans(offset: int, size: int) -> tuple[range, range, range]:
    """Return where content lands, where it comes from and what it leaves empty, along one axis."""
    step = min(abs(offset), size)
    head, tail = range(size - step), range(step, size)
    return (tail, head, range(step)) if offset > 0 else (head, tail, range(size - step, size))


def _part(x: Tensor, channels: range, rows: range, columns: range) -> Tensor:
    """Return the view ``x[:, channels, rows, columns]`` in one call, where indexing takes three."""
    strides, size = x.stride(), (x.shape[0], len(channels), len(rows), len(columns))
    start = channels.start * strides[1] + rows.start * strides[2] + columns.start * strides[3]
    return x.as_strided(size, strides, x.storage_offset() + start)


def _pairs(offsets: Sequence[int]) -> list[tuple[int, int]]:
    return [(offsets[index], offsets[index + 1]) for index in range(0, len(offsets), 2)]


def _copy(x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
    """Shift by one strided copy per group, so that every element is written once."""
    y, moving, (_, count, height, width) = torch.empty_like(x), _pairs(offsets), x.shape
    for index, (rows, columns) in enumerate(moving):
        channels = range(index * group, (index + 1) * group)
        to_rows, from_rows, empty_rows = _spans(rows, height)
        to_columns, from_columns, empty_columns = _spans(columns, width)
        _part(y, channels, to_rows, to_columns).copy_(_part(x, channels, from_rows, from_columns))
        if rows:
            _part(y, channels, empty_rows, range(width)).zero_()
        if columns:
            _part(y, channels, range(height), empty_columns).zero_()
    still = (range(len(moving) * group, count), range(height), range(width))
    _part(y, *still).copy_(_part(x, *still))
    return y


def one_hot_taps(offsets: Sequence[int], group: int, channels: int) -> tuple[list[int], int]:
    """Return the row-major index of the 1 in each channel's 3×3 kernel, and the dilation."""
    step, taps = max(map(abs, offsets)), []
    for rows, columns in _pairs(offsets):
        taps += [4 - (3 * rows + columns) // step] * group
    return taps + [4] * (channels - len(taps)), step


@cache
def _one_hot_kernel(
    offsets: tuple[int, ...], group: int, channels: int, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, int]:
    """Return the depthwise 3×3 kernel that performs the shift, and its dilation."""
    taps, step = one_hot_taps(offsets, group, channels)
    kernel = torch.eye(9, device="cpu")[taps].view(channels, 1, 3, 3)
    return kernel.to(device, dtype), step


def _convolve(x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
    """Shift by a depthwise convolution: one launch, where copies take 9 for 4C and 21 for 8C."""
    kernel, step = _one_hot_kernel(tuple(offsets), group, x.shape[1], x.device, x.dtype)
    with torch._C._DisableAutocast():
        return F.conv2d(x, kernel, None, 1, step, step, x.shape[1])


def _moved(x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
    return (_convolve if on_accelerator(x) else _copy)(x, offsets, group)


def _crop(offset: int) -> slice:
    return slice(None, -offset) if offset > 0 else slice(-offset, None)


def concatenate(x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
    """Shift by pad, crop and join: standard operators that name no size, for compilers and ONNX."""
    moving, parts = _pairs(offsets), []
    for index, (rows, columns) in enumerate(moving):
        margins = [max(side, 0) for side in (columns, -columns, rows, -rows)]
        padded = F.pad(x[:, index * group : (index + 1) * group], margins)
        parts.append(padded[:, :, _crop(rows), _crop(columns)])
    return torch.cat([*parts, x[:, len(moving) * group :]], dim=1)


class _Shift(torch.autograd.Function):
    """The shift as an autograd function. Its gradient is the opposite shift, so it saves no map."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
        ctx.opposite = ([-offset for offset in offsets], group)
        return _moved(x, offsets, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Shift.apply(grad, *ctx.opposite), None, None


class Shift(nn.Module):
    """Move each of K equal channel groups of ``(N, C, H, W)`` by its offset, filling with zeros.

    The last ``C mod K`` channels stay in place. ``dilation`` is the length of a step.
    """

    def __init__(self, neighborhood: str = "4c", dilation: int = 1) -> None:
        super().__init__()
        self.neighborhood, self.dilation = neighborhood, dilation
        self.groups = len(NEIGHBORHOODS[neighborhood])
        # Rows and columns in turn, of the groups that move.
        moving = filter(any, NEIGHBORHOODS[neighborhood])
        self.offsets = [dilation * step for pair in moving for step in pair]

    def channel_moves(self, x: Tensor) -> tuple[list[int], int]:
        """Return the offsets, and the number of channels in a group."""
        return self.offsets, x.shape[1] // self.groups

    def move(self, x: Tensor, offsets: Sequence[int], group: int) -> Tensor:
        """Shift ``x`` by the offsets from ``channel_moves``, or by their opposites."""
        if not is_eager(x):
            return concatenate(x, offsets, group)
        recorded = x.requires_grad and torch.is_grad_enabled()
        return (_Shift.apply if recorded else _moved)(x, offsets, group)

    @fx_leaf
    def forward(self, x: Tensor) -> Tensor:
        return self.move(x, *self.channel_moves(x)) if self.offsets else x

    def extra_repr(self) -> str:
        return f"{self.neighborhood!r}, dilation={self.dilation}"


class DepthwiseShift(Shift):
    """A shift as a depthwise convolution, for export. ONNX Runtime and OpenVINO keep channels in
    blocks, which a slice would break up and a convolution does not.
    """

    def forward(self, x: Tensor) -> Tensor:
        taps, step = one_hot_taps(*self.channel_moves(x), channels := x.shape[1])
        # From plain numbers, so that the file holds the kernel and not the steps that make it.
        rows = (range(0, 3), range(3, 6), range(6, 9))
        kernel = x.new_tensor([[[[float(at == t) for at in row] for row in rows]] for t in taps])
        return F.conv2d(x, kernel, None, 1, step, step, channels)
