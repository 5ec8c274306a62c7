"""Bring a network's convolutions to one scale, without changing what it computes."""

from itertools import pairwise
from statistics import median_low
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..layers.adaptive import AdaptiveConv2d


def _scalable(model: nn.Module) -> list[tuple[Any, Any]]:
    """Return the bias-free convolutions paired with the batch norms listed right after them."""
    return [
        (conv, norm)
        for parent in model.modules()
        for conv, norm in pairwise(parent.children())
        if isinstance(conv, nn.Conv2d | AdaptiveConv2d) and isinstance(norm, _BatchNorm)
        if hasattr(conv, "weight")
        and conv.bias is None
        and norm.affine
        and norm.track_running_stats
    ]


def _squared_length(conv: Any) -> Tensor:
    return conv.weight.detach().flatten(1).square().sum(1).mean()


def typical_length(model: nn.Module) -> float:
    """Return the filters' length in the median layer before a batch norm, or 0 without any."""
    return median_low([float(_squared_length(conv)) for conv, _ in _scalable(model)] or [0]) ** 0.5


@torch.no_grad()
def to_scale(model: nn.Module, length: float) -> None:
    """Give each layer's filters before a batch norm this typical length.

    The norm hides the scale and an optimiser does not, so it decides which learning rate fits.
    """
    for conv, norm in _scalable(model):
        if not (squared := _squared_length(conv)):
            continue
        factor = length * squared.rsqrt()
        conv.weight *= factor
        if isinstance(conv, AdaptiveConv2d):
            conv.gain *= factor
        mean, variance = norm.get_buffer("running_mean"), norm.get_buffer("running_var")
        # The norm's epsilon does not scale, so its weight makes up the difference.
        norm.weight.mul_(((variance + norm.eps / factor**2) / (variance + norm.eps)).sqrt())
        mean *= factor
        variance *= factor**2


def to_unit_scale(model: nn.Module) -> None:
    """Scale filters to length 1, near torchvision's, so one learning rate fits all checkpoints."""
    to_scale(model, 1)
