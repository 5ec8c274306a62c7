"""Shift ResNets (Brown, Mettes, Worring, 2019): shifts and 1×1 convolutions in place of 3×3."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ..errors import InputError
from ..layers.shift import NEIGHBORHOODS, Shift
from ..ops.reshift import shifted_conv
from .arguments import choice
from .block import BlockSpec, ResidualBlock, average_pool, checkpointed, conv
from .family import Family, register_family
from .skeleton import BASIC_DEPTHS, ResNetSkeleton

FLAT_DEPTH, FLAT_BLOCKS = 35, (1, 1, 8, 1)


def _default_depth(flatten: bool) -> int:
    return FLAT_DEPTH if flatten else 101


def _pool(stride: int) -> nn.Module:
    return nn.Identity() if stride == 1 else average_pool(stride)


class ShiftBlock(ResidualBlock):
    """Three 1×1 convolutions and a shift. Average pooling stands where ResNet has a stride."""

    def __init__(self, spec: BlockSpec, neighborhood: str) -> None:
        super().__init__(
            spec,
            conv(spec.in_channels, spec.width),
            conv(spec.width, spec.width),
            conv(spec.width, spec.out_channels),
        )
        self.shift = Shift(neighborhood, spec.dilation)
        self.pool1, self.pool2 = map(_pool, spec.strides)
        self.shortcut_pool = _pool(spec.stride if spec.avg_down else 1)

    def _projection(self, spec: BlockSpec) -> list[nn.Module]:
        # Pooling outside `downsample` keeps the authors' keys, downsample.0 and downsample.1.
        stride = 1 if spec.avg_down else spec.stride
        return super()._projection(replace(spec, avg_down=False, stride=stride))


class MultiShiftBlock(ShiftBlock):
    """A shift before each convolution, and an inner residual around the second."""

    @checkpointed
    def forward(self, x: Tensor) -> Tensor:
        a = self.pool2(self.relu(self.norm1(shifted_conv(self.shift, self.conv1, self.pool1(x)))))
        b = self.norm2(shifted_conv(self.shift, self.conv2, a))
        b += a
        y = self.drop_path(self.norm3(shifted_conv(self.shift, self.conv3, self.relu(b))))
        y += self.downsample(self.shortcut_pool(x))
        return self.relu(y)


class SingleShiftBlock(ShiftBlock):
    """A shift and a 1×1 convolution in place of the bottleneck's 3×3."""

    @checkpointed
    def forward(self, x: Tensor) -> Tensor:
        a = self.pool2(self.relu(self.norm1(self.conv1(self.pool1(x)))))
        b = self.relu(self.norm2(shifted_conv(self.shift, self.conv2, a)))
        y = self.drop_path(self.norm3(self.conv3(b)))
        y += self.downsample(self.shortcut_pool(x))
        return self.relu(y)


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

    Example:
        >>> backbone = ShiftResNet(depth=50, neighborhood="8c", out_indices=(3,))
        >>> backbone(torch.randn(2, 3, 64, 64))[0].shape
        torch.Size([2, 2048, 2, 2])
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
            depth = _default_depth(flatten)
        if flatten != (depth == FLAT_DEPTH):
            raise InputError(
                f"depth={depth} does not go with flatten={flatten}: the flattened network has "
                f"depth={FLAT_DEPTH} and flatten=True."
            )
        if depth in BASIC_DEPTHS:
            raise InputError(
                f"depth={depth} has basic blocks, and a shift network needs bottlenecks."
            )
        self.neighborhood = choice("neighborhood", neighborhood, NEIGHBORHOODS)
        self.multi_shift, self.flatten = multi_shift, flatten
        super().__init__(depth, avg_down=avg_down, **resnet)

    def _stage_blocks(self) -> tuple[int, ...]:
        return FLAT_BLOCKS if self.flatten else super()._stage_blocks()

    def _block(self, spec: BlockSpec) -> ResidualBlock:
        if self.flatten:
            spec = replace(spec, width=spec.out_channels)
        return (MultiShiftBlock if self.multi_shift else SingleShiftBlock)(spec, self.neighborhood)


register_family(
    Family(
        ShiftResNet,
        presets={
            f"shift{kind}_{size}": dict(depth=depth, neighborhood=kind, flatten=depth == FLAT_DEPTH)
            for kind in ("4c", "8c")
            for size, depth in (("r50", 50), ("r101", 101), ("flat35", FLAT_DEPTH))
        },
        arch_args=("neighborhood", "multi_shift", "flatten"),
        weight_args=("neighborhood", "multi_shift", "avg_down"),
        block_kind=lambda settings: (settings["neighborhood"], settings["multi_shift"]),
        default_depth=lambda settings: _default_depth(settings["flatten"]),
    )
)
