"""A module that ``torch.compile`` has traced skips the hooks that are registered later.

Delete this when PyTorch guards on them.
"""

from collections.abc import Callable
from types import MethodType

import torch
from torch import Tensor, nn


def compile_unless(module: nn.Module, is_hooked: Callable[[], bool], **options: object) -> None:
    eager = type(module).forward
    compiled = torch.compile(eager, **options)  # type: ignore[call-overload]

    def forward(self: nn.Module, x: Tensor) -> object:
        return (eager if is_hooked() else compiled)(self, x)

    module.forward = MethodType(forward, module)
