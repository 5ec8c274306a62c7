"""ResNet's blocks, with mmdet's parameter names.

mmcv is imported on first use: this file loads with mmengine, which mmcv itself imports.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TypeVar

import torch
from torch import Tensor, fx, nn
from torch.utils.checkpoint import checkpoint

from ..layers.strided import SAFE_CHANNELS, NarrowConv2d
from ..tree import Settings

Block = TypeVar("Block", bound="ResidualBlock")


@dataclass(frozen=True)
class BlockSpec:
    """What the skeleton decides about one block."""

    in_channels: int
    width: int
    out_channels: int
    stride: int
    dilation: int
    style: str
    avg_down: bool
    norm_cfg: Settings
    with_cp: bool
    drop_path_rate: float

    @property
    def strides(self) -> tuple[int, int]:
        """Return the strides of a bottleneck's first two convolutions."""
        return (1, self.stride) if self.style == "pytorch" else (self.stride, 1)


def conv(
    in_channels: int, out_channels: int, size: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    padding = dilation * (size // 2)
    kind = NarrowConv2d if size == 1 and stride > 1 and in_channels < SAFE_CHANNELS else nn.Conv2d
    layer = kind(in_channels, out_channels, size, stride, padding, dilation, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def named_norm(norm_cfg: Settings, channels: int, number: int | str = "") -> tuple[str, nn.Module]:
    """Return mmdet's name for a norm, such as ``bn1`` or ``gn1``, and the new norm."""
    from mmcv.cnn import build_norm_layer

    return build_norm_layer(norm_cfg, channels, postfix=number)


def average_pool(stride: int) -> nn.AvgPool2d:
    """Build a pool with a strided convolution's output size: odd sizes round up."""
    return nn.AvgPool2d(stride, ceil_mode=True, count_include_pad=False)


def checkpointed(forward: Callable[[Block, Tensor], Tensor]) -> Callable[[Block, Tensor], Tensor]:
    """Under ``with_cp``, compute ``forward`` again in the backward pass in place of saving it."""

    @wraps(forward)
    def run(self: Block, x: Tensor) -> Tensor:
        if not (self.with_cp and torch.is_grad_enabled()) or isinstance(x, fx.Proxy):
            return forward(self, x)
        # The re-entrant form clashes with DDP, and skips blocks whose input is frozen.
        return checkpoint(forward, self, x, use_reentrant=False)

    return run


class ResidualBlock(nn.Module):
    """The modules of a block: ``convs``, a norm after each, a ReLU and the shortcut."""

    conv1: nn.Module
    conv2: nn.Module
    conv3: nn.Module

    def __init__(self, spec: BlockSpec, *convs: nn.Conv2d) -> None:
        from mmcv.cnn.bricks import DropPath

        super().__init__()
        self.with_cp = spec.with_cp
        self.norm_names = []
        # Each norm is listed after its convolution, which norm folding relies on.
        for number, layer in enumerate(convs, 1):
            name, norm = named_norm(spec.norm_cfg, layer.out_channels, number)
            self.add_module(f"conv{number}", layer)
            self.add_module(name, norm)
            self.norm_names.append(name)
        self.relu = nn.ReLU(inplace=True)
        reshapes = spec.stride != 1 or spec.in_channels != spec.out_channels
        self.downsample = nn.Sequential(*self._projection(spec)) if reshapes else nn.Identity()
        self.drop_path = DropPath(spec.drop_path_rate) if spec.drop_path_rate else nn.Identity()

    def _projection(self, spec: BlockSpec) -> list[nn.Module]:
        return [
            *([average_pool(spec.stride)] if spec.avg_down else []),
            conv(spec.in_channels, spec.out_channels, stride=1 if spec.avg_down else spec.stride),
            named_norm(spec.norm_cfg, spec.out_channels)[1],
        ]

    @property
    def norm1(self) -> nn.Module:
        return getattr(self, self.norm_names[0])

    @property
    def norm2(self) -> nn.Module:
        return getattr(self, self.norm_names[1])

    @property
    def norm3(self) -> nn.Module:
        return getattr(self, self.norm_names[2])


class Bottleneck(ResidualBlock):
    """1×1, 3×3 and 1×1 convolutions around a shortcut."""

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(
            spec,
            conv(spec.in_channels, spec.width, stride=spec.strides[0]),
            conv(spec.width, spec.width, 3, spec.strides[1], spec.dilation),
            conv(spec.width, spec.out_channels),
        )

    @checkpointed
    def forward(self, x: Tensor) -> Tensor:
        a = self.relu(self.norm1(self.conv1(x)))
        b = self.relu(self.norm2(self.conv2(a)))
        y = self.drop_path(self.norm3(self.conv3(b)))
        y += self.downsample(x)
        return self.relu(y)


class BasicBlock(ResidualBlock):
    """Two 3×3 convolutions around a shortcut."""

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__(
            spec,
            conv(spec.in_channels, spec.width, 3, spec.stride, spec.dilation),
            conv(spec.width, spec.out_channels, 3),
        )

    @checkpointed
    def forward(self, x: Tensor) -> Tensor:
        a = self.relu(self.norm1(self.conv1(x)))
        y = self.drop_path(self.norm2(self.conv2(a)))
        y += self.downsample(x)
        return self.relu(y)
