"""The ResNet that all families stand on. It takes mmdet's and mmpretrain's arguments."""

import warnings
from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from mmengine.model import BaseModule, initialize
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..checkpoint.read import META_KEY, State, read_checkpoint
from ..errors import InputError
from ..urls import without_secrets
from .arguments import choice, pretrained_entry, refuse_frozen_random, refuse_others
from .block import BasicBlock, BlockSpec, Bottleneck, ResidualBlock, conv, named_norm
from .deploy import fold
from .family import family_of_module
from .weights import load_backbone

BASIC_DEPTHS = (18, 32, 34, 44)
# Blocks per stage. 32 and 44 are CIFAR's ResNets. 60 has the parameters of the ACNet paper's.
DEPTHS = {
    18: (2, 2, 2, 2),
    32: (5, 5, 5),
    34: (3, 4, 6, 3),
    44: (7, 7, 7),
    50: (3, 4, 6, 3),
    60: (3, 4, 10, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}


def expansion(depth: int) -> int:
    """Return the ratio of a block's output width to its inner width."""
    return 1 if depth in BASIC_DEPTHS else 4


def _block_dilations(
    count: int, dilation: int, contract: bool, grid: Sequence[int] | None
) -> Sequence[int]:
    if grid is None:
        return [max(dilation // 2, 1) if contract else dilation, *[dilation] * (count - 1)]
    if len(grid) < count or min(grid) < 1:
        raise InputError(f"multi_grid={grid} must hold a dilation for each of {count} blocks.")
    return grid[:count]


class ResNetSkeleton(BaseModule):
    """A stem and up to four stages of blocks. Returns the maps at ``out_indices``.

    The arguments are those of ``mmdet.models.ResNet``, plus mmpretrain's ``drop_path_rate``, and
    mmsegmentation's ``contract_dilation`` and ``multi_grid``.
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
        contract_dilation: bool = False,
        multi_grid: Sequence[int] | None = None,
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
        self.avg_down = avg_down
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
        self._random_start, self._awaits_weights = False, True

        channels = stem_channels or base_channels
        self.stem_layers = self._add_stem(in_channels, channels)
        counts = self._stage_blocks()[:num_stages]
        drop_rates = iter(torch.linspace(0, drop_path_rate, sum(counts), device="cpu").tolist())
        self.res_layers = [f"layer{stage + 1}" for stage in range(num_stages)]
        for stage, name in enumerate(self.res_layers):
            width, blocks = base_channels * 2**stage, []
            grid = multi_grid if stage == num_stages - 1 else None
            steps = _block_dilations(counts[stage], dilations[stage], contract_dilation, grid)
            for index, dilation in enumerate(steps):
                spec = BlockSpec(
                    in_channels=channels,
                    width=width,
                    out_channels=expansion(depth) * width,
                    stride=strides[stage] if index == 0 else 1,
                    dilation=dilation,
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

    def _block(self, spec: BlockSpec) -> ResidualBlock:
        return BasicBlock(spec) if self.depth in BASIC_DEPTHS else Bottleneck(spec)

    def _add_stem(self, in_channels: int, channels: int) -> list[str]:
        """Add the stem, and return its modules' names, which are mmdet's and torchvision's."""
        stem: dict[str, nn.Module] = {}
        if self.deep_stem:
            widths, layers = (in_channels, channels // 2, channels // 2, channels), []
            for before, after, stride in zip(widths, widths[1:], (2, 1, 1), strict=False):
                norm = named_norm(self.norm_cfg, after)[1]
                layers += [conv(before, after, 3, stride), norm, nn.ReLU(inplace=True)]
            stem["stem"] = nn.Sequential(*layers)
        else:
            stem["conv1"] = conv(in_channels, channels, *((3, 1) if self.cifar_stem else (7, 2)))
            stem.update([named_norm(self.norm_cfg, channels, 1)], relu=nn.ReLU(inplace=True))
        if not self.cifar_stem:
            stem["maxpool"] = nn.MaxPool2d(3, stride=2, padding=1)
        for name, module in stem.items():
            self.add_module(name, module)
        return list(stem)

    def _freeze(self) -> None:
        if self.frozen_stages >= 0:
            for name in self.stem_layers + self.res_layers[: self.frozen_stages]:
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
            load_backbone(self, read_checkpoint(weights["checkpoint"]), weights.get("prefix"))
            return
        self._random_start = True
        if self.init_cfg:
            initialize(self, self.init_cfg)
        for block in self.modules():
            if isinstance(block, ResidualBlock) and self.zero_init_residual:
                # A pruned detector's norms are folded, and have none.
                for weight in islice(block.get_submodule(block.norm_names[-1]).parameters(), 1):
                    nn.init.zeros_(weight)

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        """Add the arguments that shapes cannot tell to the metadata, whichever program saves."""
        super()._save_to_state_dict(destination, prefix, keep_vars)
        family, metadata = family_of_module(self), getattr(destination, "_metadata", {})
        if family and family.weight_args and prefix[:-1] in metadata:
            values = {name: getattr(self, name) for name in family.weight_args}
            metadata[prefix[:-1]][META_KEY] = dict(values, type=family.name)

    def _load_from_state_dict(self, state: State, prefix: str, *rest: Any) -> None:
        if any(key.startswith(f"{prefix}layer1.0.conv1.") for key in state):
            self._random_start = self._awaits_weights = False
        super()._load_from_state_dict(state, prefix, *rest)

    def _warn_of_unloaded_weights(self) -> None:
        """Warn once. Loading the weights here would overwrite any that were copied in by hand."""
        if weights := pretrained_entry(self.init_cfg):
            self._awaits_weights = False
            source = without_secrets(str(weights["checkpoint"]))
            message = f"{type(self).__name__} is running on random weights: {source} has not been"
            warnings.warn(f"{message} loaded. Call init_weights() first.", RuntimeWarning, 2)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if self._awaits_weights:
            self._warn_of_unloaded_weights()
        # A Runner loads `load_from` after init_weights, so only now is a random start certain.
        if self._random_start and self.training:
            refuse_frozen_random(self.frozen_stages, self.norm_eval, self.norm_cfg)
        x, maps = self.run_stem(x), []
        for stage, name in enumerate(self.res_layers):
            x = getattr(self, name)(x)
            if stage in self.out_indices:
                maps.append(x)
        return tuple(maps)

    def run_stem(self, x: Tensor) -> Tensor:
        for name in self.stem_layers:
            x = getattr(self, name)(x)
        return x

    def switch_to_deploy(self) -> None:
        """Fold batch norms and ACNet's degrees into the convolutions, for inference only."""
        fold(self.eval())
