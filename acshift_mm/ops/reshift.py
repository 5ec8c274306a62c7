"""A shift and a 1×1 convolution for a GPU, which hold no shifted copy for the backward pass.

The input is held anyway, by the ReLU that made it. Shifting it again costs one launch.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import BackwardCFunction

# A differentiable shift, given its offsets and the channels in a group.
Move = Callable[[Tensor, Sequence[int], int], Tensor]
_POINTWISE = ((1, 1), (0, 0), (1, 1), False, (0, 0), 1)


class ReshiftedConv(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: BackwardCFunction,
        x: Tensor,
        weight: Tensor,
        move: Move,
        offsets: list[int],
        group: int,
    ) -> Tensor:
        vars(ctx)["shift"] = (move, offsets, group)
        ctx.save_for_backward(x, weight)
        # Detached, or autocast would cache a cast of the weight that has no gradient.
        return F.conv2d(move(x, offsets, group), weight.detach())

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
        return grad_x, grad_weight, None, None, None
