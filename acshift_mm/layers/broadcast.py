"""The two passes of ACNet's global branch over a map: pooling it, and adding to every pixel.

In bfloat16, PyTorch's CPU kernels vectorise runs of 32 values. A channels-last pixel with fewer is
added one value at a time, 15 times slower. A whole row of pixels is one run.
"""

import torch
from torch import Tensor

from ..eager import is_eager, on_accelerator

_RUN = 32


def _is_cpu_bfloat16(maps: Tensor) -> bool:
    return maps.dtype == torch.bfloat16 and not on_accelerator(maps)


def _has_short_runs(maps: Tensor) -> bool:
    is_eager_bfloat16 = _is_cpu_bfloat16(maps) and is_eager(maps)
    return is_eager_bfloat16 and maps.stride(1) == 1 and maps.shape[1] % _RUN > 0


def at_every_pixel(values: Tensor, maps: Tensor) -> Tensor:
    """Return ``(N, C)`` values in the type of ``maps``, and in a shape that broadcasts to it."""
    values = values.to(maps.dtype)
    if _has_short_runs(maps):
        count, channels, _, width = maps.shape
        return torch.cat([values] * width, 1).view(count, 1, width, channels).permute(0, 3, 1, 2)
    return values.view(*values.shape, 1, 1)


def pixel_sum(maps: Tensor) -> Tensor:
    """Return the ``(N, C)`` sums over all pixels, in a type that they cannot overflow."""
    if not _is_cpu_bfloat16(maps):
        return maps.sum((2, 3), dtype=torch.float32 if maps.element_size() < 4 else None)
    if torch.is_grad_enabled() and _has_short_runs(maps):
        rows = maps.permute(0, 2, 3, 1).flatten(2).sum(1)  # The gradient is then added by rows too.
        return rows.unflatten(1, (maps.shape[3], -1)).sum(1)
    return maps.sum((2, 3))  # This accumulates in float32 too, without copying the map.
