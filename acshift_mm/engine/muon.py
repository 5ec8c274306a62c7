"""Muon (Jordan et al. 2024) for convolutions. PyTorch's takes matrices only, and always works in
bfloat16, which is slow on a CPU without instructions for it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor, nn

from ..compat.cpu_training import cpu_has_bfloat16
from ..tree import Settings

# Of an odd polynomial of degree 5 that raises small singular values quickly, to about 1.
_COEFFICIENTS = (3.4445, -4.775, 2.0315)
# Five are usual. Three cost a CPU less.
_ROUNDS = 3
# Up to this many weights, calling the operators costs more than their arithmetic. Such layers of
# one shape take their step together.
_MOST_TO_STACK = 2**16

State = Mapping[Tensor, dict[str, Tensor]]


def orthogonalize(matrices: Tensor) -> Tensor:
    """Return matrices with the same singular vectors, and singular values near 1 unless tiny.

    It takes one or a stack. A tall one is scaled so that its rows have a length of about 1, as a
    wide one's do.
    """
    rows, columns = matrices.shape[-2:]
    if rows > columns:
        return orthogonalize(matrices.mT).mT * (rows / columns) ** 0.5
    linear, cubic, quintic = _COEFFICIENTS
    add_product = torch.addmm if matrices.ndim == 2 else torch.baddbmm
    matrices = matrices / (matrices.norm(dim=(-2, -1), keepdim=True) + 1e-12)
    for _ in range(_ROUNDS):
        gram = matrices @ matrices.mT
        factor = add_product(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = add_product(matrices, factor, matrices, beta=linear)
    return matrices


def _directions(
    weights: Sequence[Tensor], state: State, momentum: float, dtype: torch.dtype
) -> Sequence[Tensor]:
    """Update the momenta in ``state``, and return the next steps of weights of one shape."""
    grads = [weight.grad for weight in weights if weight.grad is not None]
    for weight in weights:
        if "momentum" not in state[weight]:
            state[weight]["momentum"] = torch.zeros_like(weight)
    momenta = [state[weight]["momentum"] for weight in weights]
    torch._foreach_lerp_(momenta, grads, 1 - momentum)
    # With channels last, as the weights are stored, this needs no copy.
    ahead = [each.movedim(1, -1) for each in torch._foreach_lerp(grads, momenta, momentum)]
    matrices = ahead[0].flatten(1) if len(ahead) == 1 else torch.stack(ahead).flatten(2)
    return orthogonalize(matrices.to(dtype)).reshape(-1, *ahead[0].shape).movedim(-1, 2).unbind()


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
                (update,) = _directions([weight], self.state, group["momentum"], weight.dtype)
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

    def _hidden_layers(self) -> Iterable[dict[Tensor, Settings]]:
        """Return Muon's weights with their groups, in sets that take their step together."""
        alike: dict[Hashable, dict[Tensor, Settings]] = defaultdict(dict)
        for group in (group for group in self.param_groups if group.get("muon", True)):
            for weight in group["params"]:
                is_hidden = weight.ndim > 1 and min(weight.shape[:2]) >= self.narrowest
                if is_hidden and weight.grad is not None:
                    kind = (weight.shape, weight.dtype, weight.device)
                    alike[kind if weight.numel() <= _MOST_TO_STACK else id(weight)][weight] = group
        return alike.values()

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        narrow_on_cpu = cpu_has_bfloat16()
        for groups in self._hidden_layers():
            first, *_ = weights = list(groups)
            dtype = torch.bfloat16 if first.is_cpu and narrow_on_cpu else first.dtype
            updates = _directions(weights, self.state, self.momentum, dtype)
            for (weight, group), update in zip(groups.items(), updates, strict=True):
                _descend(weight, update, group["lr"] * self.muon_factor, group["weight_decay"])
                # AdamW loads no state without a step, and skips a weight without a gradient.
                self.state[weight].setdefault("step", torch.zeros(()))
                weight.grad = None
        super().step()
