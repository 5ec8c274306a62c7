"""A neck that gives a new backbone's feature maps the widths of the old one's."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


class ChannelAdapter(nn.Module):
    """A 1×1 convolution per feature map. mmdet's ``ChannelMapper`` gives all maps one width.

    For each further entry of ``out_channels``, a 3×3 convolution adds a map at twice the stride.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: Sequence[int]) -> None:
        super().__init__()
        widths = zip(in_channels, out_channels[: len(in_channels)], strict=True)
        self.convs = nn.ModuleList(nn.Conv2d(before, after, 1) for before, after in widths)
        further = pairwise(out_channels[len(in_channels) - 1 :])
        self.extra_convs = nn.ModuleList(nn.Conv2d(*widths, 3, 2, 1) for widths in further)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        adapted = [conv(x) for conv, x in zip(self.convs, maps, strict=True)]
        for conv in self.extra_convs:
            adapted.append(conv(adapted[-1]))
        return tuple(adapted)
