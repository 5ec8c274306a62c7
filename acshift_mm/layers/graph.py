"""ACNet's generalized layer for PyTorch Geometric, in time and memory linear in the graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import scatter

from .branches import BRANCHES
from .generalized import GeneralizedLayer

_MASK = 2**31 - 1


def hashed_normal(*keys: Tensor) -> Tensor:
    """Return standard normal numbers that depend on the integers in ``keys`` alone."""
    state = torch.zeros_like(keys[0])
    for key in keys:
        state = (state + key + 1) & _MASK
        for factor in (0x2C1B3C6D, 0x297A2D39):
            state = (state * factor) & _MASK
            state = state ^ (state >> 15)
    return torch.special.ndtri((state.double() + 0.5) / 2**31)


class ACNetConv(GeneralizedLayer):
    """ACNet's graph layer: ``forward(x, edge_index, batch=None)``, with ``x`` dense or sparse.

    ζ is GCN's normalised adjacency, self-loops included, times a constant per edge. ξ is one over
    the graph's size, times a constant for each of its two nodes. The constants are N(1, spread²),
    hashed from ``seed`` and the nodes' numbers within their own graph, so a graph gives the same
    output alone and in a batch.

    Args:
        in_channels: Features per node of ``x``.
        out_channels: Features per node of the result.
        branches: Of ``"self"``, ``"local"`` and ``"global"``, those that exist.
        learned: Those whose degree depends on the input. The others' is 1.
        spread: 0 switches the position encodings off.

    Example:
        >>> layer = ACNetConv(16, 8, branches=("local", "global"), learned=("global",))
        >>> layer(torch.randn(3, 16), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 8])
    """

    seed: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        branches: Sequence[str] = BRANCHES,
        learned: Sequence[str] = BRANCHES,
        spread: float = 0.1,
    ) -> None:
        if not branches or not {*branches, *learned} <= set(BRANCHES):
            raise ValueError(f"branches={branches} and learned={learned} must be of {BRANCHES}.")
        super().__init__(in_channels, out_channels, branches, learned)
        self.spread = spread
        self.register_buffer("seed", torch.randint(_MASK, ()))

    def encoding(self, kind: int, *nodes: Tensor) -> Tensor:
        constants = 1 + self.spread * hashed_normal(self.seed + kind, *nodes)
        return constants.to(self.maps.dtype)[:, None]

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor | None = None) -> Tensor:  # type: ignore[override]
        return super().forward(x, edge_index, batch)

    def outputs(self, x: Tensor, *more: Any) -> dict[str, Tensor]:
        (edges, batch), count = more, x.shape[0]
        numbers = torch.arange(count, device=x.device)
        batch = torch.zeros_like(numbers) if batch is None else batch
        numbers = numbers - scatter(numbers, batch, reduce="min")[batch]
        mapped = (x @ self.maps.transpose(0, 1).flatten(1)).chunk(len(self.branches), dim=1)
        outputs = dict(zip(self.branches, mapped, strict=True))
        if "local" in outputs:
            (sources, targets), weights = gcn_norm(edges, None, count, dtype=self.maps.dtype)
            zeta = weights[:, None] * self.encoding(0, numbers[targets], numbers[sources])
            messages = zeta * outputs["local"].index_select(0, sources)
            outputs["local"] = scatter(messages, targets, dim_size=count)
        if "global" in outputs:
            means = scatter(self.encoding(1, numbers) * outputs["global"], batch, reduce="mean")
            outputs["global"] = self.encoding(2, numbers) * means.index_select(0, batch)
        return outputs
