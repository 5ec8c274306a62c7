"""A loss that is not finite: an overflow of float16 that a run can outlive, or divergence."""

import torch
from torch import Tensor, nn
from torch.cuda.amp import GradScaler
from torch.nn.modules.batchnorm import _NormBase

from ..checkpoint.write import all_finite

_MOST_IN_A_ROW = 20


class OverflowWatch:
    """A guard that restores BatchNorm's running statistics when the loss overflows. A gradient
    scaler only skips the optimiser's step, and the infinities would give NaN in every evaluation.
    """

    def __init__(self, model: nn.Module) -> None:
        norms = (module for module in model.modules() if isinstance(module, _NormBase))
        self.norms = [norm for norm in norms if norm.running_mean is not None]
        self.scaler: GradScaler | None = None
        self.in_a_row = 0

    def before_step(self, scaler: GradScaler | None) -> None:
        self.scaler = scaler if scaler and scaler.is_enabled() else None
        if self.scaler:
            pairs = ((norm.running_mean, norm.running_var) for norm in self.norms if norm.training)
            self._statistics = [tensor for pair in pairs for tensor in pair if tensor is not None]
            self._before = torch.cat(self._statistics or [torch.empty(0)])  # One launch.

    def can_go_on(self, loss: Tensor, step: int) -> bool:
        """Return whether to go on. Each overflow halves the scale; below 1, gradients vanish."""
        self.in_a_row = 0 if all_finite([loss]) else self.in_a_row + 1
        if not self.in_a_row:
            return True
        if not self.scaler or self.in_a_row > _MOST_IN_A_ROW or self.scaler.get_scale() < 1:
            return False
        sizes = [len(tensor) for tensor in self._statistics]
        for tensor, before in zip(self._statistics, self._before.split(sizes), strict=True):
            tensor.data.copy_(before)  # Through `data`: a backward pass may still be to come.
        print(f"Warning: the loss overflowed float16 at step {step}, which is skipped.", flush=True)
        return True
