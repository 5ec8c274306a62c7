"""Deformable convolutions, plain and modulated, on torchvision's kernel."""

from typing import Any

import torch
import torchvision  # noqa: F401 (registers torch.ops.torchvision)
from torch import Tensor

from ._precision import wide

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]

# mmcv's names for stride, padding, dilation and groups, in the order that torchvision takes them.
_GROUPS = ("group", "deformable_group")
_PLAIN = ("dH", "dW", "padH", "padW", "dilationH", "dilationW", *_GROUPS)
_MODULATED = ("stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w", *_GROUPS)


def _arguments(
    settings: dict[str, Any],
    x: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Any]:
    modulated = mask is not None
    mask = x.new_zeros(len(x), 1) if mask is None else mask
    bias = bias if bias is not None and settings["with_bias"] else x.new_zeros(len(weight))
    tensors = [wide(tensor).contiguous() for tensor in (x, weight, offset, mask, bias)]
    return [
        *tensors,
        *(settings[name] for name in (_MODULATED if modulated else _PLAIN)),
        modulated,
    ]


def _gradients(grad: Tensor, arguments: list[Any]) -> tuple[Tensor, ...]:
    """Return the gradients of the input, weight, offset, mask and bias."""
    return torch.ops.torchvision._deform_conv2d_backward(wide(grad), *arguments)


def deform_conv_forward(
    x: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *scratch: Tensor, **settings: Any
) -> None:
    output.copy_(torch.ops.torchvision.deform_conv2d(*_arguments(settings, x, weight, offset)))


def deform_conv_backward_input(
    x: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_x: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    scratch: Tensor,
    **settings: Any,
) -> None:
    gradients = _gradients(grad, _arguments(settings, x, weight, offset))
    grad_x.copy_(gradients[0])
    grad_offset.copy_(gradients[2])
    # torchvision has computed the weight's too. mmcv passes the same scratch to ask for it next.
    scratch.data = gradients[1]


def deform_conv_backward_parameters(
    x: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_weight: Tensor,
    scratch: Tensor,
    ones: Tensor,
    **settings: Any,
) -> None:
    if not scratch.numel():
        # The weight's gradient does not depend on the weight, so any of its shape will do.
        scratch = _gradients(grad, _arguments(settings, x, grad_weight, offset))[1]
    grad_weight.add_(scratch, alpha=settings["scale"])


def modulated_deform_conv_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    scratch: Tensor,
    **settings: Any,
) -> None:
    arguments = _arguments(settings, x, weight, offset, mask, bias)
    output.copy_(torch.ops.torchvision.deform_conv2d(*arguments))


def modulated_deform_conv_backward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    scratch: Tensor,
    grad_x: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad: Tensor,
    **settings: Any,
) -> None:
    gradients = _gradients(grad, _arguments(settings, x, weight, offset, mask, bias))
    targets = (grad_x, grad_weight, grad_offset, grad_mask, grad_bias)
    for target, gradient in zip(targets, gradients, strict=True):
        if target.numel():
            target.copy_(gradient)
