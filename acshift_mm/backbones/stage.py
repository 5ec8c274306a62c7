"""Modules that run in turn, on the fused kernels where those serve the input."""

from collections.abc import Iterable

from torch import Tensor, nn

from ..ops import run_fused, supports_input


def run_in_turn(modules: Iterable[nn.Module], x: Tensor) -> Tensor:
    """The one way into the kernels. On a CPU, they give channels-last feature maps."""
    if supports_input(x):
        return run_fused(modules, x)
    for module in modules:
        x = module(x)
    return x


class Stage(nn.Sequential):
    """A row of blocks. NCHW input gives NCHW output, with or without the kernels."""

    def forward(self, input: Tensor) -> Tensor:
        y = run_in_turn(self, input)
        return y.contiguous() if supports_input(input) and input.is_contiguous() else y
