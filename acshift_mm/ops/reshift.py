"""A shift and a 1×1 convolution for a GPU, which hold no shifted copy for the backward pass.

The input is held anyway, by the ReLU that made it. Shifting it again costs one launch.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction

from ..eager import has_global_hooks, is_eager, is_hooked, on_accelerator
from ..layers.shift import Shift

# A differentiable shift, given its offsets and the channels in a group.
Move = Callable[[Tensor, Sequence[int], int], Tensor]
_POINTWISE = ((1, 1), (0, 0), (1, 1), False, (0, 0), 1)
VARIABLE = "ACSHIFT_MM_KERNELS"


@contextmanager
def plain() -> Iterator[None]:
    """Within the block, keep shifted maps for the backward pass, as PyTorch's own operators do."""
    before, os.environ[VARIABLE] = os.environ.get(VARIABLE, "auto"), "plain"
    try:
        yield
    finally:
        os.environ[VARIABLE] = before


class ReshiftedConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: BackwardCFunction, x: Tensor, weight: Tensor, move: Move, moves: tuple[list[int], int]
    ) -> Tensor:
        vars(ctx)["shift"] = (move, *moves)
        ctx.save_for_backward(x, weight)
        # Detached, or autocast would cache a cast of the weight that has no gradient.
        return F.conv2d(move(x, *moves), weight.detach())

    @staticmethod
    def backward(ctx: BackwardCFunction, grad: Tensor) -> tuple[Tensor | None, ...]:
        move, offsets, group = vars(ctx)["shift"]
        (of_x, of_weight, *_), (x, weight) = list(ctx.needs_input_grad), list(ctx.saved_tensors)
        x = (move(x, offsets, group) if of_weight else x).to(grad.dtype)
        grad_x, grad_weight, _ = torch.ops.aten.convolution_backward(
            grad, x, weight.to(grad.dtype), None, *_POINTWISE, (of_x, of_weight, False)
        )
        del x
        grad_x = move(grad_x, [-offset for offset in offsets], group) if of_x else None
        return grad_x, grad_weight, None, None


def shifted_conv(shift: Shift, conv: nn.Module, x: Tensor) -> Tensor:
    """Return ``conv(shift(x))`` for a 1×1 convolution. Modules that are watched get called."""
    if (
        is_eager(x)
        and on_accelerator(x)
        and torch.is_grad_enabled()
        and type(conv) is nn.Conv2d
        and conv.bias is None
        and not (has_global_hooks() or is_hooked(conv) or is_hooked(shift))
        and os.environ.get(VARIABLE, "").lower() != "plain"
        and (moves := shift.channel_moves(x))[0]
    ):
        return ReshiftedConv.apply(x, conv.weight, shift.move, moves)
    return conv(shift(x))
