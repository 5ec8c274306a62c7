"""A student's start, without gradients: the teacher's own layers, then a fit block by block."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from ...backbones.shift import MultiShiftBlock, ShiftBlock
from ...layers.shift import Shift, concatenate
from .crops import Crops
from .ridge import solve
from .teacher import Teacher

# The middle layer's target is scaled up, so that the inner residual disturbs it little.
_GAIN = 8.0
_PIXELS_PER_CHANNEL, _FEWEST_CROPS = 16, 64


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
    """Whether the student's blocks are bottlenecks of 1×1 convolutions and shifts."""
    block = student.get_submodule("layer1.0")
    return isinstance(block, ShiftBlock) and block.conv2.out_channels != block.conv3.out_channels


def _channel_order(shift: Shift, source: Any, activations: Tensor) -> Tensor:
    """Put each channel in the group whose offset is the tap of the 3×3 that uses it most."""
    offsets, group = shift.channel_moves(activations)
    scale = source.norm2.weight.square() / (source.norm2.running_var + source.norm2.eps)
    energy = torch.einsum("oiyx,o->yxi", source.conv2.weight.square(), scale)
    energy *= activations.var((0, 2, 3))
    taps = torch.ones(activations.shape[1], 2, dtype=torch.long)
    moving = torch.tensor(offsets, dtype=torch.long).view(-1, 2).repeat_interleave(group, 0)
    taps[: len(moving)] -= moving
    _, order = linear_sum_assignment(energy.cpu()[taps[:, 0], taps[:, 1]], maximize=True)
    return torch.as_tensor(order, device=activations.device)


def _unshifted(shift: Shift, x: Tensor) -> Tensor:
    """What ``shift`` turns into ``x``. The rim that it drops holds each channel's mean."""
    offsets, group = shift.channel_moves(x)
    mean = x.mean((0, 2, 3), keepdim=True)
    return concatenate(x - mean, [-offset for offset in offsets], group) + mean


def fit_block(block: Any, x: Tensor, source: Any, their_x: Tensor) -> Tensor:
    """Make ``block(x)`` approach ``source(their_x)``, which is returned."""
    multi_shift = isinstance(block, MultiShiftBlock)
    outer = block.shift if multi_shift else nn.Identity()
    first = source.norm1(source.conv1(their_x))
    second = source.norm2(source.conv2(first.relu()))
    third = source.norm3(source.conv3(second.relu())) + source.downsample(their_x)

    first = first[:, _channel_order(block.shift, source, first.relu())]
    shifted = outer(x)
    solve([(block.conv1, block.norm1, shifted)], first)
    a = block.pool2(block.norm1(block.conv1(shifted)).relu_())

    shifted, inner = block.shift(a), a if multi_shift else None
    if multi_shift:
        second = _GAIN * _unshifted(block.shift, second)
    solve([(block.conv2, block.norm2, shifted)], second, inner)
    b = block.norm2(block.conv2(shifted))
    last = (block.conv3, block.norm3, outer((b if inner is None else b + inner).relu_()))

    if isinstance(block.downsample, nn.Identity):
        solve([last], third, x)
    else:
        projection, norm = block.downsample
        solve([last, (projection, norm, block.shortcut_pool(x))], third)
    return third.relu_()


def _stage_input(net: Any, stage: int, images: Tensor) -> Tensor:
    earlier = (getattr(net, name) for name in net.res_layers[:stage])
    return nn.Sequential(*earlier)(net.run_stem(images))


@torch.no_grad()
def fit(student: Any, teacher: Teacher, crops: Crops, tell: Callable[[str], None]) -> None:
    """Each layer is solved from the student's own inputs, so it corrects the layers before it."""
    student.eval()
    for stage, name in enumerate(student.res_layers):
        pixels = (crops.size // 2 ** (stage + 2)) ** 2
        count = max(math.ceil(_PIXELS_PER_CHANNEL * student.feat_dim / pixels), _FEWEST_CROPS)
        tell(f"Fitting stage {stage + 1} of {len(student.res_layers)} on {count} crops.")
        batches = list(crops.batches(count, student.conv1.weight.device))
        x, their_x = (
            torch.cat([_stage_input(net, stage, images) for images in batches])
            for net in (student, teacher.net)
        )
        # Blocks beyond the teacher's keep their start, which passes the input on.
        for block, source in zip(getattr(student, name), getattr(teacher.net, name), strict=False):
            their_x = fit_block(block, x, source, their_x)
            x = block(x)
