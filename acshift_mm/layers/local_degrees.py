"""ACNet's layer with importance degrees that vary over the image."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import fx_leaf
from .adaptive import AdaptiveConv2d
from .branches import AdaptiveLayer


def resized(logits: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(logits[None], size, mode="bilinear", align_corners=False)[0]


class PositionConv2d(AdaptiveConv2d):
    """ACNet's layer with a logit per branch and output position, resized for other map sizes."""

    logits: nn.Parameter

    def __init__(
        self, conv: Any, input_norm: nn.Module | None, branches: Sequence[str], size: Sequence[int]
    ) -> None:
        super().__init__(conv, input_norm, branches)
        self.logits = nn.Parameter(torch.zeros(len(self.branches), *size))

    def degrees(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        logits = resized(self.logits, outputs[self.branches[0]].shape[2:])
        return dict(zip(self.branches, len(self.branches) * logits.softmax(0), strict=True))

    forward = AdaptiveLayer.forward


class PixelConv2d(AdaptiveConv2d):
    """ACNet's Equation 3: no self branch, β = 1, and γ per pixel and channel from both outputs.

    The gate reads both in the units of the 3×3, so it too learns at one pace at any scale.
    """

    def __init__(self, conv: Any, input_norm: nn.Module | None = None) -> None:
        super().__init__(conv, input_norm, ("local", "global"), fixed_degrees=True)
        width = self.out_channels
        self.gate_in = nn.Parameter(torch.randn(width, 2 * width) * (2 * width) ** -0.5)
        self.gate_out = nn.Parameter(torch.randn(width, width) * width**-0.5)

    def degrees(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        unit = (self.gain * self.input_scale).square().mean().sqrt()
        # The first 1×1 in two halves, so that the global one runs once per image.
        near, far = (self.gate_in / unit)[:, :, None, None].chunk(2, dim=1)
        hidden = F.conv2d(outputs["local"], near).add_(F.conv2d(outputs["global"], far)).relu_()
        gamma = F.conv2d(hidden, self.gate_out[:, :, None, None]).sigmoid_()
        return {"local": unit.new_ones(()), "global": gamma}

    @fx_leaf
    def forward(self, x: Tensor, *more: Any) -> Tensor:
        outputs = self.outputs(x)
        local, gamma = outputs["local"], self.degrees(outputs)["global"]
        # The gate saves `local` for its gradient.
        add = local.addcmul if torch.is_grad_enabled() else local.addcmul_
        return add(gamma, outputs["global"].to(local.dtype))
