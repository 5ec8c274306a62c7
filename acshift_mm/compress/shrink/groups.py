"""Which channels must be pruned together, found by following them through a run of the detector."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from mmdet.models import SingleRoIExtractor
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten
from torch.utils.weak import WeakIdKeyDictionary

from ...backbones.pruned import is_depthwise
from ...tree import Settings
from .plain import is_dense

# By name, the functions that treat each channel by itself. These also commute with a scale:
_LINEAR = {
    *("relu", "relu_", "leaky_relu", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"),
    *("interpolate", "dropout", "contiguous", "clone", "detach", "float", "add", "add_"),
}
_PER_CHANNEL = {*_LINEAR, "silu", "gelu", "hardtanh", "hardswish", "hardsigmoid", "sigmoid", "mul"}


@dataclass(eq=False)
class Group:
    """Channels that layers write and read. Those that are added to each other are one group."""

    size: int
    # Whether something reads them that needs them all, such as a softmax or an unknown layer.
    fixed: bool = False
    # Whether they can be scaled up where they are written and down where they are read.
    scalable: bool = True
    _joined: "Group | None" = None

    def root(self) -> "Group":
        return self._joined.root() if self._joined else self

    def join(self, other: "Group") -> None:
        if (own := self.root()) is not (other := other.root()):
            own.fixed, own.scalable = own.fixed or other.fixed, own.scalable and other.scalable
            other._joined = own


# A tensor's channels: several groups after a concatenation.
Channels = tuple[Group, ...]


@dataclass
class Use:
    """The channels that a layer reads and writes, and its pixels over all calls."""

    reads: Channels
    writes: Channels
    pixels_in: int = 0
    pixels_out: int = 0


def size_of(channels: Channels) -> int:
    return sum(group.size for group in channels)


def places(channels: Channels) -> list[tuple[Group, int]]:
    """Return each group with the index of its first channel."""
    return list(zip(channels, accumulate((g.size for g in channels), initial=0), strict=False))


def tensors_in(nested: object) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, Tensor)]


def keeps_channels(layer: nn.Module) -> bool:
    return is_depthwise(layer) or type(layer) is SingleRoIExtractor


def _is_followed(layer: nn.Module) -> bool:
    if is_dense(layer):
        return getattr(layer, "groups", 1) == 1 or is_depthwise(layer)
    return type(layer) is SingleRoIExtractor


def _fix(*tags: Channels | None) -> None:
    for group in (group for tag in tags for group in tag or ()):
        group.root().fixed = True


def _joined(*tags: Channels | None) -> Channels | None:
    """Join channels that meet one by one. If they do not all match, they are fixed."""
    if len({tuple(group.size for group in tag or ()) for tag in tags}) > 1:
        _fix(*tags)
        return None
    for tag in tags[1:]:
        for first, other in zip(tags[0] or (), tag or (), strict=True):
            first.join(other)
    return tags[0]


@dataclass(eq=False)
class Tracer(TorchFunctionMode):
    """A mode that labels each tensor with its groups. What it does not know, it fixes."""

    model: nn.Module
    _uses: dict[nn.Module, Use] = field(default_factory=dict)
    _tags: WeakIdKeyDictionary = field(default_factory=WeakIdKeyDictionary)
    _within_layer: bool = False

    def run(self, step: Callable[[], object]) -> None:
        with ExitStack() as hooks:
            for layer in filter(_is_followed, self.model.modules()):
                hooks.enter_context(layer.register_forward_pre_hook(self._before))
                hooks.enter_context(layer.register_forward_hook(self._after))
            with self, torch.no_grad():
                _fix(*map(self._tags.get, tensors_in(step())))

    def uses(self) -> dict[nn.Module, Use]:
        """Return the layers that ran, in that order. Channels that none of them reads are fixed."""
        for use in self._uses.values():
            use.reads, use.writes = (tuple(map(Group.root, tag)) for tag in (use.reads, use.writes))
        readers = (use for layer, use in self._uses.items() if not keeps_channels(layer))
        read = {group for use in readers for group in use.reads}
        _fix(tuple(g for use in self._uses.values() for g in use.writes if g not in read))
        return self._uses

    def _before(self, layer: nn.Module, inputs: tuple) -> None:
        self._within_layer = True

    def _after(self, layer: nn.Module, inputs: tuple, output: Tensor) -> None:
        maps = tensors_in(inputs[0])
        tags = [self._tags.get(x) or (Group(x.shape[1], fixed=True),) for x in maps]
        known = self._uses.get(layer)
        reads = _joined(*tags, *([known.reads] if known else [])) or tags[0]
        writes = reads if keeps_channels(layer) else (Group(output.shape[1]),)
        use = self._uses.setdefault(layer, Use(reads, writes))
        if output.ndim != (2 if isinstance(layer, nn.Linear) else 4):  # The channels are elsewhere.
            _fix(reads, use.writes)
            del self._uses[layer]
        else:
            use.pixels_in += maps[0].numel() // maps[0].shape[1]
            use.pixels_out += output.numel() // output.shape[1]
            self._tags[output] = use.writes
        self._within_layer = False

    def _channels_of(self, name: str, tags: list, args: tuple, kwargs: Settings) -> Channels | None:
        if name in _PER_CHANNEL:
            for group in (group for tag in tags for group in tag or ()):
                has_constant = name.startswith("add") and len(tags) == 1
                group.root().scalable &= name in _LINEAR and not has_constant
            return _joined(*tags)
        # R-CNN hands its samplers each image's maps as `maps[i][None]`.
        if name == "__getitem__" and (args[0].ndim, type(args[1])) in ((4, int), (3, type(None))):
            return tags[0]
        if name == "flatten" and args[1:] in ((1,), (1, -1)) and not kwargs:
            return tags[0]
        if name == "cat" and (*args[1:], *kwargs.values()) == (1,) and all(tags):
            return sum(tags, ())
        _fix(*tags)
        return None

    def __torch_function__(
        self, func: Callable, types: object, args: tuple = (), kwargs: Settings | None = None
    ) -> object:
        result, name = func(*args, **(kwargs or {})), func.__name__
        if self._within_layer or not (tensors_in(result) or name == "__setitem__"):
            return result
        tags = [self._tags.get(x) for x in tensors_in((args, kwargs))]
        if any(tags) and (channels := self._channels_of(name, tags, args, kwargs or {})):
            self._tags[result] = channels
        return result
