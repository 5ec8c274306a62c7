"""Bring a network's convolutions to one scale, without changing what it computes."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..layers.adaptive import AdaptiveConv2d


@torch.no_grad()
def to_unit_scale(model: nn.Module) -> None:
    """Give filters before a batch norm a typical length of 1, about that of torchvision's.

    The norm hides the scale and an optimiser does not, so this makes one learning rate fit all
    checkpoints. A norm must be listed right after its convolution, as in our backbones.
    """
    pairs: Any = (pair for parent in model.modules() for pair in pairwise(parent.children()))
    for conv, norm in pairs:
        scalable = isinstance(conv, nn.Conv2d | AdaptiveConv2d) and hasattr(conv, "weight")
        if not (scalable and isinstance(norm, _BatchNorm)) or conv.bias is not None:
            continue
        factor = conv.weight.flatten(1).square().sum(1).mean().rsqrt()
        conv.weight *= factor
        if isinstance(conv, AdaptiveConv2d):
            conv.gain *= factor
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        # The norm's epsilon does not scale, so its weight makes up the difference.
        norm.weight.mul_(((variance + norm.eps / factor**2) / (variance + norm.eps)).sqrt())
        mean *= factor
        variance *= factor**2
