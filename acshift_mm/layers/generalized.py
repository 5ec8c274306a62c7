"""ACNet's generalized layer (Equations 5 and 6), which learns 1×1 weights only.

y_i = α_i·x_i·u + β_i·Σ_{j∈N(i)} ζ_ij·x_j·v + γ_i·Σ_j ξ_ij·x_j·w
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..eager import is_eager
from .branches import BRANCHES, AdaptiveLayer

GRID = 4


class GeneralizedLayer(AdaptiveLayer):
    """The part that images and graphs share: u, v, w and the gate. Channels lie on axis 1.

    The gate maps the joined outputs to half their width, then, after a ReLU, to a logit per
    ``learned`` branch. A degree is twice its logit's sigmoid and starts at 1. The others stay 1.
    """

    def __init__(
        self, in_channels: int, out_channels: int, branches: Sequence[str], learned: Sequence[str]
    ) -> None:
        super().__init__(branches)
        self.learned = [branch for branch in self.branches if branch in learned]
        count, hidden = len(self.branches), max(out_channels // 2, 1)
        self.maps = nn.Parameter(torch.empty(count, in_channels, out_channels))
        nn.init.normal_(self.maps, std=(2 / (in_channels + out_channels) / count) ** 0.5)
        if self.learned:
            spread = (count * out_channels) ** -0.5
            self.gate_in = nn.Parameter(torch.randn(count, out_channels, hidden) * spread)
            self.gate_out = nn.Parameter(torch.zeros(hidden, len(self.learned)))

    def map(self, branch: str) -> Tensor:
        """Return the branch's weight matrix: u, v or w."""
        return self.maps[self.branches.index(branch)]

    def degrees(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        degrees = dict.fromkeys(self.branches, self.maps.new_ones(()))
        if self.learned:
            first, *rest = (
                outputs[branch].movedim(1, -1) @ weight
                for branch, weight in zip(self.branches, self.gate_in, strict=True)
            )
            gates = 2 * (sum(rest, first).relu() @ self.gate_out).sigmoid().movedim(-1, 1)
            degrees.update(zip(self.learned, gates.split(1, dim=1), strict=True))
        return degrees


def _encoding(channels: int, side: int, random: bool) -> Tensor:
    """Draw n = side² weights from N(1/n, 1/n): an average, plus noise that keeps the variance."""
    return 1 / side**2 + random * torch.randn(channels, 1, side, side) / side


def _cells(size: int, like: Tensor) -> Tensor:
    """Return the GRID × size matrix of adaptive average pooling along one axis."""
    cell = torch.arange(GRID, device=like.device)[:, None]
    at = torch.arange(size, device=like.device)
    inside = ((at + 1) * GRID > cell * size) & (at * GRID < (cell + 1) * size)
    return (inside / inside.sum(1, keepdim=True)).to(like.dtype)


def _pool_to_grid(x: Tensor) -> Tensor:
    if is_eager(x) and not x.is_mps:  # MPS needs sides that the grid divides.
        return F.adaptive_avg_pool2d(x, GRID)
    return _cells(x.shape[2], x) @ x @ _cells(x.shape[3], x).T  # ONNX has no adaptive pooling.


class GeneralizedConv2d(GeneralizedLayer):
    """ACNet's generalized layer for images. ζ is drawn per channel and kernel offset, and ξ per
    channel and cell of a 4×4 pooled grid. Both are buffers, so a checkpoint reproduces them.
    Without encodings, the sums are averages.
    """

    zeta: Tensor
    xi: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        dilation: int = 1,
        branches: Sequence[str] = BRANCHES,
        fixed_degrees: bool = False,
        position_encoding: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, branches, () if fixed_degrees else BRANCHES)
        self.stride, self.dilation = stride, dilation
        self.register_buffer("zeta", _encoding(in_channels, 3, position_encoding))
        self.register_buffer("xi", _encoding(in_channels, GRID, position_encoding))

    def _gather(self, branch: str, x: Tensor) -> Tensor:
        if branch == "self":
            return x if self.stride == 1 else F.avg_pool2d(x, 1, self.stride)  # Keeps the layout.
        if branch == "local":
            step = self.dilation
            return F.conv2d(x, self.zeta, None, self.stride, step, step, groups=x.shape[1])
        return (_pool_to_grid(x) * self.xi[:, 0]).sum((2, 3), keepdim=True)

    def outputs(self, x: Tensor, *more: Any) -> dict[str, Tensor]:
        return {
            branch: F.conv2d(self._gather(branch, x), self.map(branch).T[:, :, None, None])
            for branch in self.branches
        }
