"""TensorFlow's ``SAME`` padding, with which ACNet's authors trained.

It gives PyTorch's output sizes. But where a stride leaves a padded pixel unread, TensorFlow drops
that one at the top and left, and PyTorch at the bottom and right.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import fx_leaf


def _padded(x: Tensor, reach: int, stride: int) -> Tensor:
    """Pad for a window of ``2 * reach + 1`` pixels.

    The two sides add up to the same at every size, so an exporter can follow the output's size.
    """
    top, left = ((2 * reach - (side - 1) % stride) // 2 for side in x.shape[2:])
    return F.pad(x, (left, 2 * reach - left, top, 2 * reach - top))


class SameConv2d(nn.Conv2d):
    """A square, strided convolution. Its ``padding`` is that of odd sizes, where both agree."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        x = _padded(input, int(self.padding[0]), self.stride[0])
        return F.conv2d(x, weight, bias, self.stride, 0, self.dilation, self.groups)

    @fx_leaf
    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class SameMaxPool2d(nn.Module):
    """ResNet's 3×3 max pooling. It follows a ReLU, so zeros serve as padding."""

    @fx_leaf
    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(_padded(x, 1, 2), 3, 2)
