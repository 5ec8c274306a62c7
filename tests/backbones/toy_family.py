"""A whole family in one file: bottlenecks with a depthwise convolution in place of the 3×3."""

from torch import nn

from acshift_mm.backbones.block import Bottleneck
from acshift_mm.backbones.family import Family, register_family
from acshift_mm.backbones.skeleton import ResNetSkeleton


class ToyNet(ResNetSkeleton):
    def __init__(self, depth=50, kernel=3, **resnet):
        self.kernel = kernel
        super().__init__(depth, **resnet)

    def _block(self, spec):
        block, width = Bottleneck(spec), spec.width
        stride, padding = spec.strides[1], self.kernel // 2
        block.conv2 = nn.Conv2d(width, width, self.kernel, stride, padding, groups=width)
        return block


register_family(
    Family(
        ToyNet,
        presets={"toy5_r50": dict(depth=50, kernel=5)},
        arch_args=("kernel",),
        block_kind=lambda settings: settings["kernel"],
    )
)
