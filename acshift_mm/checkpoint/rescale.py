"""Bring a network's convolutions to one scale, without changing what it computes."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..layers.adaptive import AdaptiveConv2d


def _scalable(model: nn.Module) -> list[tuple[Any, Any]]:
    """Convolutions and their batch norms, which must be listed right after them."""
    return [
        (conv, norm)
        for parent in model.modules()
        for conv, norm in pairwise(parent.children())
        if isinstance(conv, nn.Conv2d | AdaptiveConv2d) and isinstance(norm, _BatchNorm)
        if hasattr(conv, "weight") and conv.bias is None
    ]


def _squared_length(conv: Any) -> Tensor:
    return conv.weight.detach().flatten(1).square().sum(1).mean()


def typical_length(model: nn.Module) -> float:
    """Of the filters before batch norms: the median layer's."""
    return (
        float(torch.stack([_squared_length(conv) for conv, _ in _scalable(model)]).median()) ** 0.5
    )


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
    """A length of 1, about that of torchvision's, so one learning rate fits all checkpoints."""
    to_scale(model, 1)
