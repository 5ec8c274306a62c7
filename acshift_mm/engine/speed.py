"""Settings that make a whole run faster, and change none of its results."""

import ctypes
import os
import platform
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ..backbones.family import family_of_module
from ..eager import is_hooked
from ..errors import InputError

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the system, and pays in page faults for the next."""
    if platform.libc_ver()[0] == "glibc" and not any(n.startswith("MALLOC_") for n in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def runs_channels_last(backbone: nn.Module) -> bool:
    """Ours do, and the libraries' ResNet without DCN or plugins, which may assume NCHW."""
    if type(backbone).__name__ == "ResNet":
        return not (getattr(backbone, "dcn", None) or getattr(backbone, "plugins", None))
    return family_of_module(backbone) is not None


def compile_backbone(backbone: nn.Module, **options: Any) -> None:
    """In place, so that its parameters keep their names in checkpoints."""
    if torch.__version__ < "2.4":
        raise InputError(f"--compile needs PyTorch 2.4 or later, and this is {torch.__version__}.")
    eager = type(backbone).forward
    compiled = torch.compile(eager, **options)

    def forward(self: nn.Module, x: Tensor) -> Any:
        # A compiled graph would skip hooks that come later, such as those for the branches' shares.
        hooked = any(is_hooked(part) for part in self.modules() if part is not self)
        return (eager if hooked else compiled)(self, x)

    backbone.forward = MethodType(forward, backbone)
