"""RoIAlign on channels-last maps. On a CPU, its gradient is several times faster than mmcv's."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _taps(start: Tensor, end: Tensor, bins: int, samples: int, size: int) -> tuple[Tensor, Tensor]:
    """Return the cells that each bin reads along one axis, and their weights: N × bins × taps."""
    steps = (torch.arange(bins * samples).to(start) + 0.5) / (bins * samples)
    points = start[:, None] + steps * (end - start)[:, None]
    inside = (points >= -1) & (points <= size)
    points = points.clamp(0, size - 1)
    cells, past = points.long(), points.frac()
    cells = torch.stack([cells, (cells + 1).clamp(max=size - 1)], 2)
    weights = torch.stack([1 - past, past], 2) * (inside / samples)[:, :, None]
    return cells.view(-1, bins, 2 * samples), weights.view(-1, bins, 2 * samples)


def roi_align(
    maps: Tensor, rois: Tensor, size: tuple[int, int], scale: float, samples: int
) -> Tensor:
    """Compute aligned, average RoIAlign as weighted sums of the maps' feature vectors.

    Args:
        maps: N×C×H×W.
        rois: A row for each RoI: its image's index, then x1, y1, x2, y2 in pixels.
        size: The bins of an RoI, down and across.
        scale: Cells of the maps per pixel.
        samples: The points in a bin, along each axis.
    """
    channels, height, width = maps.shape[1:]
    x1, y1, x2, y2 = (rois[:, 1:].detach() * scale - 0.5).unbind(1)
    rows, row_weights = _taps(y1, y2, size[0], samples, height)
    columns, column_weights = _taps(x1, x2, size[1], samples, width)
    rows = (rows + rois[:, 0, None, None].long() * height) * width
    cells = rows[:, :, None, :, None] + columns[:, None, :, None, :]
    weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
    taps, vectors = (2 * samples) ** 2, maps.permute(0, 2, 3, 1).reshape(-1, channels)
    sums = F.embedding_bag(
        cells.reshape(-1, taps), vectors, mode="sum", per_sample_weights=weights.reshape(-1, taps)
    )
    return sums.view(-1, *size, channels).permute(0, 3, 1, 2)
