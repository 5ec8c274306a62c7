"""Muon (Jordan et al. 2024) for convolutions. PyTorch's takes matrices only, and works in bfloat16,
which is slow on most CPUs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

# Of an odd polynomial of degree 5 that raises small singular values quickly, to about 1.
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# Five are usual. Three cost a CPU less.
_ROUNDS = 3


def orthogonalize(matrix: Tensor) -> Tensor:
    """Return a matrix with the same singular vectors, and singular values near 1 unless tiny.

    A tall matrix is scaled so that its rows have a length of about 1, as a wide one's do.
    """
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalize(matrix.T).T * (rows / columns) ** 0.5
    linear, cubic, quintic = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, factor, matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalized over each layer's filters, with decoupled weight decay."""

    def __init__(self, filters: Iterable[nn.Parameter], momentum: float = 0.9) -> None:
        super().__init__(filters, dict(lr=0.0, momentum=momentum, weight_decay=0.0))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                # With channels last, as the weights are stored, this needs no copy.
                ahead = weight.grad.lerp(state["momentum"], group["momentum"]).movedim(1, -1)
                update = orthogonalize(ahead.flatten(1)).reshape(ahead.shape).movedim(-1, 1)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"])
