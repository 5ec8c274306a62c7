"""Watch a model while it trains: divergence, and how much ACNet's branches contribute."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import DivergedError
from ..layers.branches import BRANCHES, AdaptiveLayer


def diverged(step: int, learning_rate: float, amp: bool) -> DivergedError:
    cause = (
        f"The likely cause is too high a learning rate ({learning_rate:.2g} now): lower it, or "
        "warm up for longer."
    )
    if amp:
        cause += " Mixed precision can overflow too: try without --amp."
    return DivergedError(f"The loss became NaN or infinite at step {step}. {cause}")


class BranchShares:
    """Measures each adaptive layer's branches during the next forward pass after ``arm``."""

    def __init__(self, model: nn.Module) -> None:
        self.layers = {n: m for n, m in model.named_modules() if isinstance(m, AdaptiveLayer)}
        self.latest: dict[str, Tensor] = {}

    def arm(self) -> None:
        for name, layer in self.layers.items():
            # A frozen layer stays a plain convolution.
            if any(parameter.requires_grad for parameter in layer.parameters()):
                self._measure_once(name, layer)

    def _measure_once(self, name: str, layer: AdaptiveLayer) -> None:
        def measure(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            handle.remove()
            self.latest[name] = torch.stack(layer.measure(*inputs))

        handle = layer.register_forward_pre_hook(measure)

    def _mean(self, row: int) -> dict[str, float]:
        if not self.latest:
            return {}
        means = torch.stack(list(self.latest.values())).mean(0)[row].tolist()
        measured = all(map(math.isfinite, means))  # Not in a step that overflowed.
        return dict(zip(BRANCHES, means, strict=True)) if measured else {}

    def mean(self) -> dict[str, float]:
        """Return each branch's share of the output, averaged over the layers that train."""
        return self._mean(0)

    def degrees(self) -> dict[str, float]:
        return self._mean(1)
