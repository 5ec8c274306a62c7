"""The ResNet that both families stand on. It takes mmdet's and mmpretrain's arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from mmengine.model import BaseModule, initialize
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..errors import InputError
from ..layers import kernels
from ..layers.fused import conv_norm
from ..layers.pooling import stem_pool
from ..weights.match import load_backbone
from .arguments import choice, pretrained_entry, refuse_frozen_random, refuse_others
from .block import BasicBlock, BlockSpec, Bottleneck, conv
from .deploy import fold

# 32 is CIFAR's ResNet, of basic blocks. 60 has the parameters of the ACNet paper's ResNet-60.
BASIC_DEPTH = 32
DEPTHS = {
    32: (5, 5, 5),
    50: (3, 4, 6, 3),
    60: (3, 4, 10, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


class ResNetSkeleton(BaseModule):
    """A stem and up to four stages of blocks. Returns the maps at ``out_indices``.

    The arguments are those of ``mmdet.models.ResNet``, plus mmpretrain's ``drop_path_rate``.
    ``cifar_stem`` is one 3×3 convolution with no stride and no pooling.
    ``strides``, ``dilations`` and ``out_indices`` default to ResNet's first ``num_stages``.
    """

    def __init__(
        self,
        depth: int = 50,
        *,
        in_channels: int = 3,
        stem_channels: int | None = None,
        base_channels: int = 64,
        num_stages: int | None = None,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        out_indices: Sequence[int] | None = None,
        style: str = "pytorch",
        deep_stem: bool = False,
        cifar_stem: bool = False,
        avg_down: bool = False,
        frozen_stages: int = -1,
        norm_cfg: dict[str, Any] | None = None,
        norm_eval: bool = False,
        with_cp: bool = False,
        zero_init_residual: bool = True,
        drop_path_rate: float = 0.0,
        pretrained: str | None = None,
        init_cfg: dict[str, Any] | list[dict[str, Any]] | None = None,
        **others: Any,
    ) -> None:
        if pretrained is not None:
            if init_cfg is not None:
                raise InputError("pretrained and init_cfg both name weights. Keep init_cfg.")
            init_cfg = dict(type="Pretrained", checkpoint=pretrained)
        super().__init__(init_cfg)
        refuse_others(type(self).__name__, others)
        choice("style", style, ("pytorch", "caffe"))
        if deep_stem and cifar_stem:
            raise InputError("deep_stem and cifar_stem are two stems. Keep one.")
        self.depth, self.deep_stem, self.cifar_stem = depth, deep_stem, cifar_stem
        stages = len(self._stage_blocks())
        num_stages = stages if num_stages is None else num_stages
        choice("num_stages", num_stages, range(1, stages + 1))
        choice("frozen_stages", frozen_stages, range(-1, num_stages + 1))
        strides = (1, 2, 2, 2)[:num_stages] if strides is None else strides
        dilations = (1,) * num_stages if dilations is None else dilations
        for name, values in (("strides", strides), ("dilations", dilations)):
            if len(values) != num_stages or min(values) < 1:
                raise InputError(f"{name}={values} must hold {num_stages} positive numbers.")
        out_indices = range(num_stages) if out_indices is None else out_indices
        for index in out_indices:
            choice("out_indices", index, range(-num_stages, num_stages))

        self.out_indices = tuple(index % num_stages for index in out_indices)
        self.frozen_stages, self.norm_eval = frozen_stages, norm_eval
        self.norm_cfg = dict(norm_cfg or dict(type="BN"))
        self._random_start = False

        channels = stem_channels or base_channels
        self._stem_names = self._add_stem(in_channels, channels)
        counts = self._stage_blocks()[:num_stages]
        drop_rates = iter(torch.linspace(0, drop_path_rate, sum(counts), device="cpu").tolist())
        self.res_layers = [f"layer{stage + 1}" for stage in range(num_stages)]
        for stage, name in enumerate(self.res_layers):
            width, blocks = base_channels * 2**stage, []
            for index in range(counts[stage]):
                spec = BlockSpec(
                    in_channels=channels,
                    width=width,
                    out_channels=width if depth == BASIC_DEPTH else 4 * width,
                    stride=strides[stage] if index == 0 else 1,
                    dilation=dilations[stage],
                    style=style,
                    avg_down=avg_down,
                    norm_cfg=self.norm_cfg,
                    with_cp=with_cp,
                    drop_path_rate=next(drop_rates),
                )
                blocks.append(self._block(spec))
                channels = spec.out_channels
            self.add_module(name, nn.Sequential(*blocks))
        self.feat_dim = channels
        self.zero_init_residual = zero_init_residual
        self._freeze()

    def _stage_blocks(self) -> tuple[int, ...]:
        return DEPTHS[choice("depth", self.depth, DEPTHS)]

    def _block(self, spec: BlockSpec) -> Bottleneck:
        return BasicBlock(spec) if self.depth == BASIC_DEPTH else Bottleneck(spec)

    def _add_stem(self, in_channels: int, channels: int) -> list[str]:
        if not self.deep_stem:
            self.conv1 = conv(in_channels, channels, *((3, 1) if self.cifar_stem else (7, 2)))
            name, norm = build_norm_layer(self.norm_cfg, channels, postfix=1)
            self.add_module(name, norm)
            return ["conv1", name]
        half, layers = channels // 2, []
        for before, after, stride in ((in_channels, half, 2), (half, half, 1), (half, channels, 1)):
            norm = build_norm_layer(self.norm_cfg, after)[1]
            layers += [conv(before, after, 3, stride), norm, nn.ReLU()]
        self.stem = nn.Sequential(*layers[:-1])
        return ["stem"]

    def _freeze(self) -> None:
        if self.frozen_stages >= 0:
            for name in self._stem_names + self.res_layers[: self.frozen_stages]:
                getattr(self, name).eval().requires_grad_(False)

    def train(self, mode: bool = True) -> "ResNetSkeleton":
        super().train(mode)
        self._freeze()
        if self.norm_eval:
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    def init_weights(self) -> None:
        if weights := pretrained_entry(self.init_cfg):
            load_backbone(self, weights["checkpoint"], weights.get("prefix"))
            return
        self._random_start = True
        if self.init_cfg:
            initialize(self, self.init_cfg)
        for block in self.modules():
            if isinstance(block, Bottleneck) and self.zero_init_residual:
                nn.init.zeros_(block.norm(len(block.norm_names)).weight)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        if any(key.startswith(f"{prefix}layer1.0.conv1.") for key in state):
            self._random_start = False
        super()._load_from_state_dict(state, prefix, *rest)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        # A Runner loads `load_from` after init_weights, so only now is a random start certain.
        if self._random_start and self.training:
            refuse_frozen_random(self.frozen_stages, self.norm_eval, self.norm_cfg)
        # The kernels want channels-last. Callers get the layout that they would get without them.
        converts = kernels.cpu_takes(x)
        restores = converts and x.is_contiguous() and next(self.parameters()).is_contiguous()
        x = self._run_stem(x.to(memory_format=torch.channels_last) if converts else x)
        maps = []
        for stage, name in enumerate(self.res_layers):
            x = getattr(self, name)(x)
            if stage in self.out_indices:
                maps.append(x.contiguous() if restores else x)
        return tuple(maps)

    def _run_stem(self, x: Tensor) -> Tensor:
        if self.deep_stem:
            return stem_pool(self.stem(x).relu_())
        x = conv_norm(x, self.conv1, getattr(self, self._stem_names[1]))
        return x if self.cifar_stem else stem_pool(x)

    def switch_to_deploy(self) -> None:
        """Fold batch norms and ACNet's degrees into the convolutions, for inference only."""
        fold(self.eval())


class PlainResNet(ResNetSkeleton):
    """The baselines that the libraries lack: ResNet-60, and CIFAR's ResNet-32."""
