"""What each layer reads while a detector trains, and how much its loss minds the outputs."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import torch
import torch.nn.functional as F
from mmdet.models import BaseDetector
from mmengine.logging import MessageHub
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...backbones.pruned import Dense
from ...tree import Settings
from .plain import pixels_of

_PIXELS_PER_CALL = 256
# Pixels are drawn by their squared gradient, plus this share of its mean.
_EVEN_SHARE = 0.25
_TINY = 1e-30


class Moments:
    """Sums of a layer's input channels and of its outputs' squared gradients.

    The inputs are taken where the gradient is large, so that small objects count for more than the
    background around them.
    """

    def __init__(self, channels: int) -> None:
        self.channels, self.weight = channels, _TINY
        self.x, self.xx = torch.zeros(channels), torch.zeros(channels, channels)
        # The diagonal of the Fisher information.
        self.fisher = torch.zeros(())

    def watch(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.requires_grad and output.numel():
            output.register_hook(partial(self._add, inputs[0].detach()))

    def _add(self, x: Tensor, gradient: Tensor) -> None:
        squares = gradient.square()
        self.fisher = self.fisher + pixels_of(squares).sum(0).cpu()
        minded = squares.sum(1, keepdim=True)
        if x.ndim == 2:  # A linear layer may read flattened maps.
            x = x.reshape(len(x), self.channels, -1)
            minded = minded.expand(-1, x.shape[2])
        else:
            minded = F.adaptive_avg_pool2d(minded, (x.shape[2], x.shape[3]))
        if (total := float(squares.sum())) > _TINY:
            odds = minded.flatten() / minded.mean() + _EVEN_SHARE
            rows = pixels_of(x)[odds.multinomial(_PIXELS_PER_CALL, replacement=True)]
            self.weight += total
            self.x += rows.mean(0).cpu() * total
            self.xx.add_((rows.T @ rows).cpu(), alpha=total / len(rows))

    def mean(self) -> Tensor:
        return self.x / self.weight

    def covariance(self) -> Tensor:
        squares = self.xx / self.weight
        squares.diagonal().mul_(1 + 1e-4)  # Rounding must not make a variance negative.
        return squares.addr_(self.mean(), self.mean(), alpha=-1)


def observe(
    detector: BaseDetector, channels: dict[Dense, int], batches: Iterable[Settings]
) -> dict[Dense, Moments]:
    """Return the moments of the layers that read so many ``channels``. No weight changes."""
    moments = {layer: Moments(count) for layer, count in channels.items()}
    with ExitStack() as hooks:
        for layer, each in moments.items():
            hooks.enter_context(layer.register_forward_hook(each.watch))
        for batch in batches:
            detector.parse_losses(losses_of(detector, batch))[0].backward()
    return moments


def losses_of(detector: BaseDetector, batch: Settings) -> Settings:
    """Return a training step's losses, with the norms' statistics left as they are."""
    for module in detector.train().requires_grad_(False).modules():
        if isinstance(module, _BatchNorm):
            module.eval()
    next(detector.parameters()).requires_grad_()  # Gradients then pass through all other layers.
    MessageHub.get_current_instance().update_info("epoch", 0)  # TOOD's loss asks for it.
    losses = detector(**detector.data_preprocessor(batch, training=True), mode="loss")
    detector.eval()
    return losses
