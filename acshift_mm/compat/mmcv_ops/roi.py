"""RoI features. As in the compiled module, results are written into the caller's tensors."""

import torch
import torchvision  # noqa: F401 (registers torch.ops.torchvision)
from torch import Tensor

from . import MissingOpError
from ._precision import wide

__all__ = ["roi_align_backward", "roi_align_forward"]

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
