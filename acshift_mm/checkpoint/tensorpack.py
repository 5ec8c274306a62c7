"""Read the ImageNet classifiers of ACNet's authors, which Tensorpack saves as ``.npz`` files."""

import re
from collections.abc import Iterable
from pathlib import Path
from statistics import mode

import numpy as np
import torch
from torch import Tensor

from ..errors import InputError, format_list
from ..tree import Settings

# A path or a URL.
SOURCE = r".*\.(?i:npz)(\?.*)?$"
_BLOCKS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
# Arrays that only this form has.
_FORMS = {"position": r"conv2/(z[13]/W|PPP)$", "pixel": r"conv_c[12]/W$"}
_NORM = dict(weight="gamma", bias="beta", running_mean="mean/EMA", running_var="variance/EMA")
_EPSILON = 1e-5


class _Converter:
    """Builds an mmpretrain classifier's ``state`` from the arrays, and lists their ``problems``."""

    def __init__(self, arrays: dict[str, Tensor]) -> None:
        self.arrays = arrays
        self.state: dict[str, Tensor] = {}
        self.problems: list[str] = []

    def common_side(self, pattern: str, axis: int) -> int:
        """Return the size that most of these arrays have, so that a misshapen one stands out."""
        shapes = (a.shape for name, a in self.arrays.items() if re.fullmatch(pattern, name))
        return mode([shape[axis] for shape in shapes if len(shape) >= -axis] or [1])

    def take(self, name: str, *shape: int) -> Tensor:
        if name not in self.arrays:
            self.problems.append(f"{name} is missing")
        elif (found := tuple(self.arrays[name].shape)) != shape:
            self.problems.append(f"{name} is {found}, not {shape}")
        else:
            return self.arrays[name]
        return torch.zeros(()).expand(shape)

    def kernel(self, name: str, size: int, inputs: int, outputs: int) -> Tensor:
        return self.take(f"{name}/W", size, size, inputs, outputs).permute(3, 2, 0, 1)

    def linear(self, ours: str, theirs: str, inputs: int, outputs: int) -> None:
        self.state[f"{ours}.weight"] = self.take(f"{theirs}/W", inputs, outputs).T
        self.state[f"{ours}.bias"] = self.take(f"{theirs}/b", outputs)

    def norm(self, ours: str, theirs: str, width: int) -> None:
        for key, name in _NORM.items():
            self.state[f"{ours}.{key}"] = self.take(f"{theirs}/bn/{name}", width)

    def conv(self, ours: str, norm: str, theirs: str, size: int, inputs: int, outputs: int) -> None:
        self.state[f"{ours}.weight"] = self.kernel(theirs, size, inputs, outputs)
        self.norm(norm, theirs, outputs)

    def position(self, ours: str, theirs: str, width: int, size: Iterable[int]) -> None:
        state, layer, scope = self.state, f"{ours}.conv2", f"{theirs}/conv2"
        state[f"{layer}.weight"] = self.kernel(f"{scope}/z3", 3, width, width)
        state[f"{layer}.self_weight"] = self.kernel(f"{scope}/z1", 1, width, width).flatten(1)
        self.linear(f"{layer}.global_in", f"{scope}/fc1", width, width)
        self.linear(f"{layer}.global_out", f"{scope}/fc3", width, width)
        # Their order is local, self, global.
        state[f"{layer}.logits"] = self.take(f"{scope}/PPP", 3, 1, *size)[[1, 0, 2], 0]
        # Our degrees add up to 3 and theirs to 1. The norm's statistics make up the difference.
        self.norm(f"{ours}.bn2", f"{scope}/sum", width)
        mean, variance = f"{ours}.bn2.running_mean", f"{ours}.bn2.running_var"
        state[mean], state[variance] = 3 * state[mean], 9 * (state[variance] + _EPSILON) - _EPSILON

    def pixel(self, ours: str, theirs: str, width: int) -> None:
        layer = f"{ours}.conv2"
        self.conv(layer, f"{ours}.bn2", f"{theirs}/conv2", 3, width, width)
        self.linear(f"{layer}.global_in", f"{theirs}/fc1", width, width)
        self.linear(f"{layer}.global_out", f"{theirs}/fc2", width, width)
        for key, name, inputs in ("gate_in", "conv_c1", 2 * width), ("gate_out", "conv_c2", width):
            gate = self.kernel(f"{theirs}/{name}", 1, inputs, width)
            self.state[f"{layer}.{key}"] = gate.flatten(1)

    def classifier(self, depth: int, connection: str) -> Settings:
        """Convert all arrays, and return the backbone's arguments."""
        channels = base = self.common_side("conv0/.+", -1)
        sides = [self.common_side("group0/.+/PPP", axis) for axis in (-2, -1)]
        self.conv("backbone.conv1", "backbone.bn1", "conv0", 7, 3, base)
        for stage, count in enumerate(_BLOCKS[depth]):
            width = base * 2**stage
            for block in range(count):
                ours, theirs = f"backbone.layer{stage + 1}.{block}", f"group{stage}/block{block}"
                self.conv(f"{ours}.conv1", f"{ours}.bn1", f"{theirs}/conv1", 1, channels, width)
                if connection == "position":
                    self.position(ours, theirs, width, (-(-side // 2**stage) for side in sides))
                else:
                    self.pixel(ours, theirs, width)
                self.state[f"{ours}.conv2.gain"] = torch.ones(width)
                self.state[f"{ours}.conv2.input_scale"] = torch.ones(())
                self.conv(f"{ours}.conv3", f"{ours}.bn3", f"{theirs}/conv3", 1, width, 4 * width)
                if block == 0:
                    shortcut = (f"{ours}.downsample.0", f"{ours}.downsample.1")
                    self.conv(*shortcut, f"{theirs}/convshortcut", 1, channels, 4 * width)
                channels = 4 * width
        self.linear("head.fc", "linear", channels, self.common_side("linear/.+", -1))
        arguments: Settings = dict(depth=depth, connection=connection, same_padding=True)
        if connection == "position" and sides != [56, 56]:
            arguments["image_size"] = tuple(4 * side for side in sides)
        return arguments


def _arrays_in(path: Path) -> dict[str, Tensor]:
    """Return the network's arrays, without the optimiser's and the trainer's."""
    arrays = {}
    with np.load(path, allow_pickle=False) as file:
        for name in file:
            if re.match(r"conv0/|group\d/|linear/", name) and "/Momentum" not in name:
                try:
                    values = file[name].astype(np.float32)
                except ValueError:
                    raise InputError(f"In {path}, {name} is not an array of numbers.") from None
                arrays[name.removesuffix(":0")] = torch.from_numpy(values)
    return arrays


def _depth_of(names: Iterable[str]) -> int:
    """Return the least depth that has all of the named blocks."""
    blocks = [match for name in names if (match := re.match(r"group([0-3])/block(\d+)/", name))]
    fits = (
        n for n, counts in _BLOCKS.items() if all(int(m[2]) < counts[int(m[1])] for m in blocks)
    )
    return next(fits, max(_BLOCKS))


def is_tensorpack(source: str | Path) -> bool:
    return bool(re.match(SOURCE, str(source)))


def read_tensorpack(path: Path) -> tuple[dict[str, Tensor], Settings]:
    """Return the state dict of an mmpretrain classifier, and the settings of its backbone."""
    arrays = _arrays_in(path)
    forms = [form for name in arrays for form, mark in _FORMS.items() if re.search(mark, name)]
    if not forms:
        raise InputError(
            f"{path} is not one of the ACNet authors' Tensorpack files: it has neither "
            "group0/block0/conv2/PPP nor group0/block0/conv_c1/W. No other .npz weights are read."
        )
    converter = _Converter(arrays)
    arguments = converter.classifier(_depth_of(arrays), mode(forms))
    if converter.problems:
        raise InputError(
            f"{path} is not a whole {mode(forms)} ACNet-{arguments['depth']}: "
            f"{format_list(converter.problems)}. Download or convert it again."
        )
    state = {key: value.contiguous() for key, value in converter.state.items()}
    return state, dict(type="ACNetResNet", **arguments)
