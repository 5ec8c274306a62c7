"""Multi-scale deformable attention. mmcv has it in plain PyTorch, but uses that on a CPU only."""

import torch
from torch import Tensor

__all__ = ["ms_deform_attn_backward", "ms_deform_attn_forward"]


def ms_deform_attn_forward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    im2col_step: int = 0,
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    *targets: Tensor,
    im2col_step: int,
) -> None:
    with torch.enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in (value, locations, weights)]
        output = ms_deform_attn_forward(leaves[0], shapes, starts, leaves[1], leaves[2])
    for target, gradient in zip(targets, torch.autograd.grad(output, leaves, grad), strict=True):
        target.copy_(gradient)
