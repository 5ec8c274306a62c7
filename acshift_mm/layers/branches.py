"""What all forms of ACNet's layer share (Wang, Wang, Lin, CVPR 2019, arXiv:1904.03579)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import fx_leaf

BRANCHES = ("self", "local", "global")


class AdaptiveLayer(nn.Module):
    """``y = α·self(x) + β·local(x) + γ·global(x)``, over the branches that are switched on."""

    def __init__(self, branches: Sequence[str]) -> None:
        super().__init__()
        self.branches = tuple(branch for branch in BRANCHES if branch in branches)

    def outputs(self, x: Tensor, *more: Any) -> dict[str, Tensor]:
        """Return each branch's output, in a shape that broadcasts to the layer's."""
        raise NotImplementedError

    def degrees(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return each branch's importance degree, in a shape that broadcasts to the output's."""
        raise NotImplementedError

    @fx_leaf
    def forward(self, x: Tensor, *more: Any) -> Tensor:
        outputs = self.outputs(x, *more)
        degrees, (first, *rest) = self.degrees(outputs), self.branches
        dtype = outputs[first].dtype
        y = outputs[first] * degrees[first].to(dtype)  # In this order, y keeps the layout of x.
        for branch in rest:
            y = y.addcmul_(degrees[branch].to(dtype), outputs[branch].to(dtype))
        return y

    @torch.no_grad()
    def measure(self, x: Tensor, *more: Any) -> tuple[Tensor, Tensor]:
        """Return the three branches' shares of the output on ``x``, and their mean degrees.

        A share is the weighted branch's root mean square, as a fraction of the three's sum.
        """
        # Under autocast, some releases would cache casts of the weights that have no gradient, and
        # the training step would use those (github.com/pytorch/pytorch/issues/112583).
        caches = torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)
        try:
            outputs = self.outputs(x, *more)
            degrees = self.degrees(outputs)
        finally:
            torch.set_autocast_cache_enabled(caches)
        sizes, means = torch.zeros(2, len(BRANCHES), device=x.device)
        for branch in self.branches:
            index = BRANCHES.index(branch)
            sizes[index] = (degrees[branch].float() * outputs[branch]).square().mean().sqrt()
            means[index] = degrees[branch].float().mean()
        return F.normalize(sizes, p=1, dim=0), means
