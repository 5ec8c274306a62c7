"""A shift between two 1×1 convolutions, in the place of any 3×3 convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .shift import Shift
from .strided import strided_pointwise


class ShiftConv2d(nn.Module):
    """A 1×1 convolution to ``width`` channels, an 8-connected shift, and a 1×1 convolution.

    This is a 3×3 convolution, padded to keep its size, whose nine taps each have the rank
    ``width // 9``. It is no ``nn.Conv2d`` and holds none, so a config's ``init_cfg`` for those
    does not scale both of its factors down.

    Args:
        width: By default, the larger of the input's and the output's channels.

    Example:
        >>> ShiftConv2d(16, 32, stride=2, width=18)(torch.randn(1, 16, 9, 9)).shape
        torch.Size([1, 32, 5, 5])
    """

    # What mmcv's ConvModule reads of its convolution.
    kernel_size, groups, transposed, output_padding = (3, 3), 1, False, (0, 0)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        dilation: int = 1,
        bias: bool = True,
        width: int | None = None,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.stride, self.dilation, self.padding = (stride,) * 2, (dilation,) * 2, (dilation,) * 2
        self.shift = Shift("8c", dilation)
        self.width = max(in_channels, out_channels, self.shift.groups) if width is None else width
        if not isinstance(self.width, int) or self.width < self.shift.groups:
            raise ValueError(f"width={width!r} is not a whole number of at least 9.")
        self.inner_weight = nn.Parameter(torch.empty(self.width, in_channels, 1, 1))
        self.weight = nn.Parameter(torch.empty(out_channels, self.width, 1, 1))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None
        for weight in (self.inner_weight, self.weight):  # The output has the input's variance.
            nn.init.kaiming_normal_(weight, nonlinearity="linear")

    def forward(self, x: Tensor) -> Tensor:
        shifted = self.shift(F.conv2d(x, self.inner_weight))
        return strided_pointwise(shifted, self.weight, self.bias, self.stride, 1)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, stride={self.stride}, width={self.width}"
