"""A student's start, without gradients: the teacher's own layers, then a fit block by block."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ...backbones.shift import MultiShiftBlock, ShiftBlock
from ...data.crops import Crops
from ...layers.shift import Shift, concatenate
from .channels import choose_channels
from .ridge import solve
from .teacher import Teacher

# The middle layer's target is scaled up, so that the inner residual disturbs it little.
_GAIN = 8.0
_PIXELS_PER_CHANNEL, _FEWEST_CROPS, _BATCH = 16, 64, 16


@torch.no_grad()
def transplant(student: nn.Module, teacher: Teacher) -> None:
    """Copy each convolution that has the teacher's name and shape, and its norm."""
    theirs = dict(teacher.net.named_modules())
    for (name, conv), (norm_name, norm) in pairwise(student.named_modules()):
        source = theirs.get(name)
        if not (isinstance(conv, nn.Conv2d) and isinstance(source, nn.Conv2d)):
            continue
        if conv.weight.shape == source.weight.shape:
            conv.load_state_dict(source.state_dict())
            norm.load_state_dict(theirs[norm_name].state_dict())


def can_fit(student: nn.Module) -> bool:
    """Tell whether the student's blocks are shift bottlenecks, which have a closed-form fit."""
    block = student.get_submodule("layer1.0")
    return isinstance(block, ShiftBlock) and block.conv2.out_channels != block.conv3.out_channels


def _importance(source: Any, second: Tensor) -> Tensor:
    """Return how much an error in each channel of the teacher's 3×3 moves the block's output."""
    scale = source.norm3.weight.square() / (source.norm3.running_var + source.norm3.eps)
    passed = second.relu().var((0, 2, 3)) / (second.var((0, 2, 3)) + 1e-8)
    return (scale @ source.conv3.weight.flatten(1).square() * passed).sqrt()[:, None, None]


def _unshifted(shift: Shift, x: Tensor) -> Tensor:
    """Return the map that ``shift`` turns into ``x``, with channel means in the rim it drops."""
    offsets, group = shift.channel_moves(x)
    mean = x.mean((0, 2, 3), keepdim=True)
    return concatenate(x - mean, [-offset for offset in offsets], group) + mean


def fit_block(block: Any, x: Tensor, source: Any, their_x: Tensor) -> Tensor:
    """Make ``block(x)`` approach ``source(their_x)``, which is returned."""
    multi_shift = isinstance(block, MultiShiftBlock)
    outer = block.shift if multi_shift else nn.Identity()
    first = source.norm1(source.conv1(their_x))
    second = source.norm2(source.conv2(first.relu()))
    third = source.norm3(source.conv3(second.relu())).add_(source.downsample(their_x))

    shifted = outer(x)
    solve([(block.conv1, block.norm1, shifted)], first)
    a = block.pool2(block.norm1(block.conv1(shifted)).relu_())
    del first, shifted

    kept, order = choose_channels(block.shift, a, second * _importance(source, second), multi_shift)
    for tensor in (block.conv1.weight, *block.norm1.state_dict().values()):
        if tensor.ndim:
            tensor.copy_(tensor[kept])
    a = a[:, kept].contiguous(memory_format=torch.channels_last)
    shifted, inner = block.shift(a), a if multi_shift else None
    if multi_shift:
        second = _GAIN * _unshifted(block.shift, second[:, order])
    solve([(block.conv2, block.norm2, shifted)], second, inner)
    b = block.norm2(block.conv2(shifted))
    last = (block.conv3, block.norm3, outer((b if inner is None else b + inner).relu_()))

    if isinstance(block.downsample, nn.Identity):
        solve([last], third, x)
    else:
        projection, norm = block.downsample
        solve([last, (projection, norm, block.shortcut_pool(x))], third)
    return third.relu_()


def _stage_inputs(nets: Sequence[Any], stage: int, crops: Crops, count: int) -> list[Tensor]:
    """Return each network's input to ``stage`` on ``count`` crops, filled in batch by batch."""
    maps: list[Tensor] = []
    for number, images in enumerate(crops.batches(count, nets[0].conv1.weight.device, _BATCH)):
        for index, net in enumerate(nets):
            earlier = nn.Sequential(*(getattr(net, name) for name in net.res_layers[:stage]))
            x = earlier(net.run_stem(images))
            if not number:
                maps.append(x.new_empty(count, *x.shape[2:], x.shape[1]).permute(0, 3, 1, 2))
            maps[index][number * _BATCH :][: len(x)] = x
    return maps


@torch.no_grad()
def fit(student: Any, teacher: Teacher, crops: Crops, tell: Callable[[str], None]) -> None:
    """Solve each layer by least squares on the student's own inputs, correcting earlier errors."""
    student.eval()
    for stage, name in enumerate(student.res_layers):
        pixels = (crops.size // 2 ** (stage + 2)) ** 2
        count = max(math.ceil(_PIXELS_PER_CHANNEL * student.feat_dim / pixels), _FEWEST_CROPS)
        tell(f"Fitting stage {stage + 1} of {len(student.res_layers)} on {count} crops.")
        x, their_x = _stage_inputs((student, teacher.net), stage, crops, count)
        # Blocks beyond the teacher's keep their start, which passes the input on.
        for block, source in zip(getattr(student, name), getattr(teacher.net, name), strict=False):
            their_x = fit_block(block, x, source, their_x)
            x = block(x)
        del x, their_x
