"""Pooling that does not hold its input for the backward pass."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import kernels


def _stand_in(saved: Tensor) -> Any:
    if not saved.is_floating_point():  # The places of the maxima, which half the bits can hold.
        return saved.int().long
    return partial(torch.empty_strided, saved.shape, saved.stride(), dtype=saved.dtype)


def _forgetting(x: Tensor) -> AbstractContextManager[Any]:
    """PyTorch saves the input, and on a CPU reads only its shape and layout."""
    if kernels.cpu_takes(x) and x.requires_grad:
        return torch.autograd.graph.saved_tensors_hooks(_stand_in, lambda make: make())
    return nullcontext()


def average(x: Tensor, stride: int) -> Tensor:
    """Pool to the size that a strided convolution gives: odd sizes round up."""
    if stride == 1:
        return x
    with _forgetting(x):
        return F.avg_pool2d(x, stride, ceil_mode=True, count_include_pad=False)


def stem_pool(x: Tensor) -> Tensor:
    with _forgetting(x):
        return F.max_pool2d(x, 3, stride=2, padding=1)
