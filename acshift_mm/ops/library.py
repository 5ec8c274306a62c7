"""What the CPU operators share: the compiled code, and their place in ``torch.ops.acshift_mm``."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .build import load_library

COMPILED = load_library()
LAST = torch.channels_last
LIBRARY = torch.library.Library("acshift_mm", "DEF")
ops = torch.ops.acshift_mm


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any]) -> None:
    """``torch.library.custom_op`` does the same, with more work in every call."""
    name = LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    LIBRARY.impl(name, run, "CPU")
    torch.library.register_fake(f"acshift_mm::{name}", fake, lib=LIBRARY)


def call(name: str, shape: Sequence[int], *arguments: Any) -> None:
    """Passes the thread count and ``shape`` as one array, and an empty tensor as null."""
    numbers = (ctypes.c_int64 * (1 + len(shape)))(torch.get_num_threads(), *shape)
    pointers = [
        ctypes.c_void_p(a.data_ptr() if a.numel() else None) if isinstance(a, Tensor) else a
        for a in arguments
    ]
    getattr(COMPILED, name)(numbers, *pointers)


def dense(x: Tensor | None, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Any:
    """``x`` as the C++ code reads it, maps being channels-last. A wrong shape is an error."""
    if x is None:
        return None
    if x.shape != shape or x.dtype != dtype:
        x = x.expand(shape).to(dtype)
    return x.contiguous(memory_format=LAST) if len(shape) == 4 else x.contiguous()
