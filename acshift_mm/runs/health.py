"""Watch a model while it trains: divergence, and how much ACNet's branches contribute."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..layers.adaptive import BRANCHES, AdaptiveConv2d


def all_finite(tensors: Iterable[Tensor]) -> bool:
    return all(bool(t.isfinite().all()) for t in tensors if t.is_floating_point())


def diverged(what: str, step: int, learning_rate: float, amp: bool, kept: Any) -> InputError:
    cause = (
        f"The likely cause is too high a learning rate ({learning_rate:.2g} now): lower it, or "
        "warm up for longer."
    )
    if amp:
        cause += " Mixed precision can overflow too: try without --amp."
    saved = f"The last good checkpoint is {kept}." if kept else "No checkpoint was saved yet."
    return InputError(f"{what} became NaN or infinite at step {step}. {cause} {saved}")


class BranchShares:
    """Measures each adaptive layer's branches during the next forward pass after ``arm``."""

    def __init__(self, model: nn.Module) -> None:
        self.layers = {n: m for n, m in model.named_modules() if isinstance(m, AdaptiveConv2d)}
        self.latest: dict[str, Tensor] = {}

    def arm(self) -> None:
        for name, layer in self.layers.items():
            self._measure_once(name, layer)

    def _measure_once(self, name: str, layer: AdaptiveConv2d) -> None:
        def measure(module: nn.Module, inputs: tuple[Tensor]) -> None:
            handle.remove()
            self.latest[name] = layer.shares(inputs[0].detach())

        handle = layer.register_forward_pre_hook(measure)

    def mean(self) -> dict[str, float]:
        """Over the layers that train: a frozen one stays a plain convolution."""
        shares = [s for name, s in self.latest.items() if self.layers[name].logits.requires_grad]
        if not shares:
            return {}
        return dict(zip(BRANCHES, torch.stack(shares).mean(0).tolist(), strict=True))
