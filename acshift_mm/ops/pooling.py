"""Pooling that does not hold its input for the backward pass."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ..eager import on_accelerator

POOLS = (nn.AvgPool2d, nn.MaxPool2d)


def _stand_in(saved: Tensor) -> Callable[[], Tensor]:
    if not saved.is_floating_point():  # The places of the maxima, which half the bits can hold.
        return saved.int().long
    return partial(torch.empty_strided, saved.shape, saved.stride(), dtype=saved.dtype)


def pool_without_saving_input(pool: nn.Module, x: Tensor) -> Tensor:
    """PyTorch saves the input, and on a CPU reads only its shape and memory format."""
    if on_accelerator(x) or not x.requires_grad:
        return pool(x)
    with torch.autograd.graph.saved_tensors_hooks(_stand_in, lambda make: make()):
        return pool(x)
