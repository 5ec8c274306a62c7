"""Strided 1×1 convolutions that are safe on few channels.

On channels-last input with fewer channels than a vector register holds, oneDNN gives such a
convolution wrong weight gradients, or hangs (github.com/uxlfoundation/oneDNN/issues/6035).
Picking the pixels first leaves it no stride.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import fx_leaf

SAFE_CHANNELS = 16


def strided_pointwise(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: tuple[int, ...], groups: int
) -> Tensor:
    if weight.shape[1] < SAFE_CHANNELS and max(stride) > 1:
        x, stride = F.avg_pool2d(x, 1, stride), (1, 1)  # Unlike a slice, this keeps the layout.
    return F.conv2d(x, weight, bias, stride, groups=groups)


class NarrowConv2d(nn.Conv2d):
    """A strided 1×1 convolution without padding that is safe on few input channels."""

    @fx_leaf
    def forward(self, input: Tensor) -> Tensor:
        return strided_pointwise(input, self.weight, self.bias, self.stride, self.groups)
