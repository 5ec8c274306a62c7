"""A detector of plain layers: without norms, and with convolutions in place of ACNet's layers.

Pruning then has only weights and biases to cut, and no step of the int8 file goes through float32.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise

import torch
from mmcv.cnn.bricks import wrappers
from mmdet.models import BaseDetector
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...backbones.pruned import Dense, replace_layers, resized
from ...layers.adaptive import AdaptiveConv2d, Spatial
from ...layers.branches import BRANCHES
from ...layers.strided import NarrowConv2d
from ...tree import Settings

# Subclasses may do anything with their weights.
_DENSE = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear, NarrowConv2d)
_MMCV_DENSE = (wrappers.Conv2d, wrappers.ConvTranspose2d, wrappers.Linear)
_TINY = 1e-20


def is_dense(module: nn.Module) -> bool:
    return type(module) in _DENSE + _MMCV_DENSE


def pixels_of(x: Tensor) -> Tensor:
    """Return maps or vectors as one row of channels for each pixel."""
    return x.movedim(1, -1).flatten(0, -2)


class _Unit:
    """A layer with the norm after it, if any, and the convolution that is to stand for both.

    Each output channel is fitted as ``slope × convolution + offset``. That is exact for a batch
    norm. Of a group norm and of ACNet's global branch, it keeps what they do on average.
    """

    def __init__(self, layer: Spatial, norm: nn.Module | None) -> None:
        self.layer, self.norm, self.plain = layer, norm, resized(layer)
        self.calls, self.pixels, self.sums = Counter[str](), 0, torch.zeros(())
        self._output: Tensor | None = None

    def _copy_weights(self, x: Tensor) -> None:
        weight, bias = self.layer.weight, self.layer.bias
        if isinstance(self.layer, AdaptiveConv2d):
            degrees = dict(zip(BRANCHES, self.layer.measure(x)[1], strict=True))
            weight, bias = self.layer.folded(degrees)
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.plain.load_state_dict(dict(weight=weight, bias=bias))

    def after_layer(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if not self.calls["layer"]:
            self._copy_weights(inputs[0])
        self.calls["layer"] += 1
        self._output = output
        self._given = output if is_dense(self.layer) else self.plain(inputs[0])
        if not self.norm:
            self._add(output)

    def after_norm(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self.calls["norm" if inputs[0] is self._output else "other"] += 1
        if inputs[0] is self._output:
            self._add(output)

    def _add(self, output: Tensor) -> None:
        x, y = (pixels_of(each)[::7].cpu().double() for each in (self._given, output))
        self.sums = self.sums + torch.stack([each.sum(0) for each in (x, y, x * x, x * y)])
        self.pixels += len(x)
        self._output = self._given = None

    @property
    def folds(self) -> bool:
        """Return False for a layer that never ran, or that shares its norm or is shared itself."""
        paired = self.calls["norm"] == self.calls["layer"] and not self.calls["other"]
        return self.pixels > 0 and (paired or not self.norm)

    def fitted(self) -> Dense:
        x, y, xx, xy = self.sums / self.pixels
        # A channel that never varied is a constant.
        variance = xx - x * x
        slope = torch.where(variance > 1e-10 * xx + _TINY, (xy - x * y) / variance, 0)
        slope, offset = (each.to(self.plain.weight) for each in (slope, y - slope * x))
        self.plain.weight.mul_(slope[:, None, None, None])
        assert self.plain.bias is not None
        self.plain.bias.mul_(slope).add_(offset)
        return self.plain


def _units(detector: nn.Module, keep: Collection[nn.Module]) -> Iterator[_Unit]:
    """Yield each convolution that its parent lists before a norm, and each of ACNet's layers."""
    for parent in detector.modules():
        for layer, after in pairwise([*parent.children(), None]):
            norm = after if isinstance(after, _BatchNorm | nn.GroupNorm) else None
            if isinstance(layer, Spatial) and layer not in keep:
                adapts = isinstance(layer, AdaptiveConv2d) and layer.folds
                if adapts or (norm and is_dense(layer)):
                    yield _Unit(layer, norm)


@torch.no_grad()
def make_plain(
    detector: BaseDetector, batches: Iterable[Settings], keep: Collection[nn.Module]
) -> list[str]:
    """Fold the detector in place, except for ``keep``, by what its layers give on ``batches``.

    Returns:
        The names of the modules that were replaced.
    """
    units = list(_units(detector, keep))
    with ExitStack() as hooks:
        for unit in units:
            hooks.enter_context(unit.layer.register_forward_hook(unit.after_layer))
            if unit.norm:
                hooks.enter_context(unit.norm.register_forward_hook(unit.after_norm))
        for batch in batches:
            detector.test_step(batch)
    new: dict[nn.Module, nn.Module] = {}
    for unit in (unit for unit in units if unit.folds):
        new |= {unit.layer: unit.fitted()} | ({unit.norm: nn.Identity()} if unit.norm else {})
    names = [name for name, module in detector.named_modules() if module in new]
    replace_layers(detector, new)
    return names
