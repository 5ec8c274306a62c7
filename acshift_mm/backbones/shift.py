"""Shift ResNets (Brown, Mettes, Worring, 2019): shifts and 1×1 convolutions in place of 3×3."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..errors import InputError
from ..layers.fused import conv_norm
from ..layers.pooling import average
from ..layers.shift import NEIGHBORHOODS, Shift
from .arguments import choice
from .block import BlockSpec, Bottleneck, conv
from .skeleton import BASIC_DEPTH, ResNetSkeleton

FLAT_DEPTH, FLAT_BLOCKS = 35, (1, 1, 8, 1)


class ShiftBottleneck(Bottleneck):
    """Three 1×1 convolutions: with a shift before each and an inner residual, or one shift."""

    def __init__(self, spec: BlockSpec, neighborhood: str, multi_shift: bool) -> None:
        super().__init__(spec)
        self.multi_shift = multi_shift
        self.shift = Shift(neighborhood, spec.dilation)
        # As ResNet's stride does, the pooling comes first in the Caffe style.
        self.pools = (1, spec.stride) if spec.style == "pytorch" else (spec.stride, 1)
        self.shortcut_pool = spec.stride if spec.avg_down else 1

    def _convs(self, spec: BlockSpec) -> tuple[nn.Module, nn.Module, nn.Module]:
        return (
            conv(spec.in_channels, spec.width),
            conv(spec.width, spec.width),
            conv(spec.width, spec.out_channels),
        )

    def _projection(self, spec: BlockSpec) -> list[nn.Module]:
        # Pooling outside `downsample` keeps the authors' keys, downsample.0 and downsample.1.
        stride = 1 if spec.avg_down else spec.stride
        return super()._projection(replace(spec, avg_down=False, stride=stride))

    def _shortcut(self, x: Tensor) -> Tensor:
        return super()._shortcut(average(x, self.shortcut_pool))

    def _forward(self, x: Tensor) -> Tensor:
        outer = self.shift if self.multi_shift else None
        a = conv_norm(average(x, self.pools[0]), self.conv1, self.norm(1), outer)
        a = average(a, self.pools[1])
        b = conv_norm(a, self.conv2, self.norm(2), self.shift, a if self.multi_shift else None)
        return self._join(b, x, outer)


class ShiftResNet(ResNetSkeleton):
    """A shift ResNet.

    Args:
        depth: 50, 101 (the default) or 152; flattened, 35.
        neighborhood: ``"4c"``, ``"8c"``, ``"4c-no-origin"``, ``"8c-no-origin"`` or ``"none"``.
        multi_shift: Shift before all three convolutions of a block, with an inner residual.
        flatten: Blocks as wide inside as outside, and fewer of them.
        avg_down: Shortcuts pool, as in the paper. ``False`` gives ResNet's strided 1×1.
        **resnet: The arguments of mmdet's and mmpretrain's ``ResNet``. A dilation is the length
            of a shift's step.
    """

    def __init__(
        self,
        depth: int | None = None,
        neighborhood: str = "4c",
        multi_shift: bool = True,
        flatten: bool = False,
        *,
        avg_down: bool = True,
        **resnet: Any,
    ) -> None:
        if depth is None:
            depth = FLAT_DEPTH if flatten else 101
        if flatten != (depth == FLAT_DEPTH):
            raise InputError(
                f"depth={depth} does not go with flatten={flatten}: the flattened network has "
                f"depth={FLAT_DEPTH} and flatten=True."
            )
        if depth == BASIC_DEPTH:
            raise InputError(
                f"depth={depth} has basic blocks, and a shift network needs bottlenecks."
            )
        self.neighborhood = choice("neighborhood", neighborhood, NEIGHBORHOODS)
        self.multi_shift, self.flatten = multi_shift, flatten
        super().__init__(depth, avg_down=avg_down, **resnet)

    def _stage_blocks(self) -> tuple[int, ...]:
        return FLAT_BLOCKS if self.flatten else super()._stage_blocks()

    def _block(self, spec: BlockSpec) -> Bottleneck:
        if self.flatten:
            spec = replace(spec, width=spec.out_channels)
        return ShiftBottleneck(spec, self.neighborhood, self.multi_shift)
