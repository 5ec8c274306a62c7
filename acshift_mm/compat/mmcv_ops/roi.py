"""RoI features. As in the compiled module, results are written into the caller's tensors."""

import torch
import torchvision  # noqa: F401 (registers torch.ops.torchvision)
from torch import Tensor

from . import MissingOpError
from ._precision import wide

__all__ = ["roi_align_backward", "roi_align_forward", "roi_pool_backward", "roi_pool_forward"]

_AVERAGE = 1


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode != _AVERAGE:
        raise MissingOpError("roi_align with pool_mode='max'")
    features = wide(features)
    settings = (spatial_scale, aligned_height, aligned_width, sampling_ratio, aligned)
    output.copy_(torch.ops.torchvision.roi_align(features, rois.to(features.dtype), *settings))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    grad = wide(grad_output)
    settings = (spatial_scale, aligned_height, aligned_width, *grad_input.shape, sampling_ratio)
    grad_input.copy_(
        torch.ops.torchvision._roi_align_backward(grad, rois.to(grad.dtype), *settings, aligned)
    )


def _bin_edges(start: Tensor, end: Tensor, bins: int, size: int) -> tuple[Tensor, Tensor]:
    steps = torch.arange(bins + 1, device=start.device)
    edges = start[:, None] + steps * ((end - start) / bins)[:, None]
    first, last = edges[:, :-1].floor().clamp(0, size), edges[:, 1:].ceil().clamp(0, size)
    return first, torch.where((end > start)[:, None], last, first)


def roi_pool_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    """Max-pool each bin as its own RoI: torchvision rounds RoIs to cells, and mmcv does not."""
    features = wide(features)
    batch, x1, y1, x2, y2 = rois.to(features.dtype).unbind(1)
    height, width = features.shape[2:]
    top, bottom = _bin_edges(y1 * spatial_scale, (y2 + 1) * spatial_scale, pooled_height, height)
    left, right = _bin_edges(x1 * spatial_scale, (x2 + 1) * spatial_scale, pooled_width, width)
    corners = (left[:, None], top[:, :, None], right[:, None] - 1, bottom[:, :, None] - 1)
    bins = torch.stack(torch.broadcast_tensors(batch[:, None, None], *corners), -1)
    empty = (bins[..., 3:] < bins[..., 1:3]).any(-1)[:, None]
    results = torch.ops.torchvision.roi_pool(features, bins.view(-1, 5), 1.0, 1, 1)
    for target, result, nothing in zip((output, argmax), results, (0, -1), strict=True):
        result = result.view(*bins.shape[:3], features.shape[1]).permute(0, 3, 1, 2)
        target.copy_(result.masked_fill(empty, nothing))


def roi_pool_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    grad = wide(grad_output)
    settings = (spatial_scale, pooled_height, pooled_width, *grad_input.shape)
    grad_input.copy_(
        torch.ops.torchvision._roi_pool_backward(grad, rois.to(grad.dtype), argmax, *settings)
    )
