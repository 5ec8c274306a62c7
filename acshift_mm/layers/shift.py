"""The shift of 4-connected shift networks (Brown, Mettes, Worring, 2019, arXiv:1910.09931)."""

from typing import Any

import torch
from torch import Tensor, nn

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


def _spans(offset: int, size: int) -> tuple[slice, slice, slice]:
    """Along one axis: where content lands, where it comes from, and what it leaves empty."""
    step = min(abs(offset), size)
    head, tail = slice(0, size - step), slice(step, size)
    return (tail, head, slice(0, step)) if offset > 0 else (head, tail, slice(size - step, size))


def _move(x: Tensor, offsets: Offsets, distance: int) -> Tensor:
    """One strided copy per group, so that every element is written once."""
    y = torch.empty_like(x)
    group = x.shape[1] // len(offsets)
    moving = [offset for offset in offsets if offset != (0, 0)]
    for index, (rows, columns) in enumerate(moving):
        channels = slice(index * group, (index + 1) * group)
        to_rows, from_rows, empty_rows = _spans(rows * distance, x.shape[2])
        to_columns, from_columns, empty_columns = _spans(columns * distance, x.shape[3])
        y[:, channels, to_rows, to_columns] = x[:, channels, from_rows, from_columns]
        if rows:
            y[:, channels, empty_rows] = 0
        if columns:
            y[:, channels, :, empty_columns] = 0
    y[:, len(moving) * group :] = x[:, len(moving) * group :]
    return y


class _Shift(torch.autograd.Function):
    """The gradient of a shift is the opposite shift, so nothing is saved for it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, offsets: Offsets, distance: int) -> Tensor:
        ctx.offsets, ctx.distance = offsets, distance
        return _move(x, offsets, distance)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _Shift.apply(grad, ctx.offsets, -ctx.distance), None, None


class Shift(nn.Module):
    """Move each of K equal channel groups of ``(N, C, H, W)`` by its offset, filling with zeros.

    The last ``C mod K`` channels stay in place. ``dilation`` is the length of a step.
    """

    def __init__(self, neighborhood: str = "4c", dilation: int = 1) -> None:
        super().__init__()
        self.neighborhood, self.dilation = neighborhood, dilation
        self.offsets = NEIGHBORHOODS[neighborhood]

    def forward(self, x: Tensor) -> Tensor:
        return x if self.neighborhood == "none" else _Shift.apply(x, self.offsets, self.dilation)

    def extra_repr(self) -> str:
        return f"{self.neighborhood!r}, dilation={self.dilation}"
