"""Muon (Jordan et al. 2024) for convolutions. PyTorch's takes matrices only, and always works in
bfloat16, which is slow on a CPU without instructions for it.
"""

from collections.abc import Iterable

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor, nn

from ..compat.cpu_training import cpu_has_bfloat16
from ..tree import Settings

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


def _direction(
    weight: Tensor, grad: Tensor, state: dict[str, Tensor], momentum: float, dtype: torch.dtype
) -> Tensor:
    """Update the momentum in ``state``, and return the direction of the weight's next step."""
    if "momentum" not in state:
        state["momentum"] = torch.zeros_like(weight)
    state["momentum"].lerp_(grad, 1 - momentum)
    # With channels last, as the weights are stored, this needs no copy.
    ahead = grad.lerp(state["momentum"], momentum).movedim(1, -1)
    return orthogonalize(ahead.flatten(1).to(dtype)).reshape(ahead.shape).movedim(-1, 1)


def _descend(weight: Tensor, direction: Tensor, rate: float, decay: float) -> None:
    weight.mul_(1 - rate * decay).sub_(direction, alpha=rate)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalized over each layer's filters, with decoupled weight decay."""

    def __init__(self, filters: Iterable[nn.Parameter], momentum: float = 0.9) -> None:
        super().__init__(filters, dict(lr=0.0, momentum=momentum, weight_decay=0.0))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                state, momentum = self.state[weight], group["momentum"]
                update = _direction(weight, weight.grad, state, momentum, weight.dtype)
                _descend(weight, update, group["lr"], group["weight_decay"])


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for hidden layers' filters and matrices, and AdamW for all other parameters.

    A group with ``muon=False``, as ``paramwise_cfg.custom_keys`` can give, is left to AdamW.

    Args:
        params: Parameters, or groups of them.
        lr: AdamW's rate.
        weight_decay: Decoupled, for both.
        muon_factor: Muon's rate is this many times its group's ``lr``.
        momentum: Muon's.
        narrowest: Layers with fewer filters or inputs give outputs or read pixels, and are left to
            AdamW.
    """

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Settings],
        lr: float = 5e-4,
        weight_decay: float = 0.05,
        muon_factor: float = 10.0,
        momentum: float = 0.9,
        narrowest: int = 32,
    ) -> None:
        super().__init__(params, lr, weight_decay=weight_decay)
        self.muon_factor, self.momentum, self.narrowest = muon_factor, momentum, narrowest

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        narrow_on_cpu = cpu_has_bfloat16()
        for group in (group for group in self.param_groups if group.get("muon", True)):
            rate = group["lr"] * self.muon_factor
            for weight in group["params"]:
                is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= self.narrowest
                if weight.grad is None or not is_hidden:
                    continue
                state = self.state[weight]
                state.setdefault("step", torch.zeros(()))  # AdamW loads no state without it.
                dtype = torch.bfloat16 if weight.is_cpu and narrow_on_cpu else weight.dtype
                update = _direction(weight, weight.grad, state, self.momentum, dtype)
                _descend(weight, update, rate, group["weight_decay"])
                weight.grad = None  # So that AdamW skips it.
        super().step()
