"""ResNet's blocks, with mmdet's parameter names."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from mmcv.cnn.bricks import DropPath
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from ..layers import kernels
from ..layers.fused import conv_norm
from ..layers.shift import Shift
from ..layers.strided import SAFE_CHANNELS, NarrowConv2d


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
    norm_cfg: dict[str, Any]
    with_cp: bool
    drop_path_rate: float


def conv(
    in_channels: int, out_channels: int, size: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    padding = dilation * (size // 2)
    kind = NarrowConv2d if size == 1 and stride > 1 and in_channels < SAFE_CHANNELS else nn.Conv2d
    layer = kind(in_channels, out_channels, size, stride, padding, dilation, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class Bottleneck(nn.Module):
    """1×1, 3×3 and 1×1 convolutions around a shortcut."""

    def __init__(self, spec: BlockSpec) -> None:
        super().__init__()
        self.with_cp = spec.with_cp
        self.norm_names = []
        # Layers are added in the order they run, which mmcv's norm folding relies on.
        for index, layer in enumerate(self._convs(spec), 1):
            self.add_module(f"conv{index}", layer)
            name, norm = build_norm_layer(spec.norm_cfg, layer.out_channels, postfix=index)
            self.add_module(name, norm)
            self.norm_names.append(name)
        reshapes = spec.stride != 1 or spec.in_channels != spec.out_channels
        self.downsample = nn.Sequential(*self._projection(spec)) if reshapes else nn.Identity()
        self.drop_path = DropPath(spec.drop_path_rate) if spec.drop_path_rate else nn.Identity()

    conv1: nn.Module
    conv2: nn.Module
    conv3: nn.Module

    def norm(self, index: int) -> Any:
        return getattr(self, self.norm_names[index - 1])

    def _convs(self, spec: BlockSpec) -> tuple[nn.Module, ...]:
        first, second = (1, spec.stride) if spec.style == "pytorch" else (spec.stride, 1)
        return (
            conv(spec.in_channels, spec.width, stride=first),
            conv(spec.width, spec.width, 3, second, spec.dilation),
            conv(spec.width, spec.out_channels),
        )

    def _projection(self, spec: BlockSpec) -> list[nn.Module]:
        pool = nn.AvgPool2d(spec.stride, ceil_mode=True, count_include_pad=False)
        return [
            *([pool] if spec.avg_down else []),
            conv(spec.in_channels, spec.out_channels, stride=1 if spec.avg_down else spec.stride),
            build_norm_layer(spec.norm_cfg, spec.out_channels)[1],
        ]

    def _shortcut(self, x: Tensor) -> Tensor:
        if type(self.downsample) is not nn.Sequential or kernels.is_hooked(self.downsample):
            return self.downsample(x)
        *pool, projection, norm = self.downsample
        return conv_norm(pool[0](x) if pool else x, projection, norm, relu=False)

    def _join(self, branch: Tensor, x: Tensor, shift: Shift | None = None) -> Tensor:
        """The last convolution and norm of the ``branch``, and the shortcut from ``x``."""
        last = len(self.norm_names)
        layers = (getattr(self, f"conv{last}"), self.norm(last), shift)
        if isinstance(self.drop_path, nn.Identity):
            return conv_norm(branch, *layers, residual=self._shortcut(x))
        branch = self.drop_path(conv_norm(branch, *layers, relu=False))
        return branch.add_(self._shortcut(x)).relu_()

    def _forward(self, x: Tensor) -> Tensor:
        a = conv_norm(x, self.conv1, self.norm(1))
        return self._join(conv_norm(a, self.conv2, self.norm(2)), x)

    def forward(self, x: Tensor) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            # The re-entrant form clashes with DDP, and skips blocks whose input is frozen.
            # An early stop would come before the kernels' last norm has updated its statistics.
            with set_checkpoint_early_stop(False) if kernels.cpu_serves(x) else nullcontext():
                return checkpoint(self._forward, x, use_reentrant=False)
        return self._forward(x)


class BasicBlock(Bottleneck):
    """Two 3×3 convolutions around the same shortcut."""

    def _convs(self, spec: BlockSpec) -> tuple[nn.Module, ...]:
        return (
            conv(spec.in_channels, spec.width, 3, spec.stride, spec.dilation),
            conv(spec.width, spec.out_channels, 3),
        )

    def _forward(self, x: Tensor) -> Tensor:
        return self._join(conv_norm(x, self.conv1, self.norm(1)), x)
