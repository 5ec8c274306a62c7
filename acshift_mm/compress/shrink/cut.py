"""A layer with fewer channels, refitted to give what it gave."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ...backbones.pruned import Dense, resized
from .groups import Channels, Group, Use, keeps_channels, places, size_of
from .moments import Moments
from .ranking import prediction_from


def indices_of(channels: Channels, kept: Mapping[Group, Tensor]) -> Tensor:
    return torch.cat([kept.get(g, torch.arange(g.size)) + at for g, at in places(channels)])


def kernel_of(layer: Dense, inputs: int) -> Tensor:
    """Return the weights as outputs × input channels × taps."""
    weight = layer.weight.detach().cpu()
    weight = weight.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else weight
    return weight.reshape(len(weight), inputs, -1)


def _refitted(
    layer: Dense, moments: Moments | None, kept: Tensor, kernel: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a kernel and a bias that read the other channels as predicted from the ``kept``."""
    if moments is None or len(kept) == moments.channels:
        return kernel, bias
    mean, prediction = moments.mean(), prediction_from(moments.covariance(), kept)
    # An output pixel of a transposed convolution gets only some of the taps.
    spread = layer.stride[0] * layer.stride[1] if isinstance(layer, nn.ConvTranspose2d) else 1
    return prediction @ kernel, bias + kernel.sum(2) @ (mean - mean[kept] @ prediction) / spread


def cut_layer(
    layer: Dense,
    use: Use,
    moments: Moments | None,
    kept: Mapping[Group, Tensor],
    scales: Mapping[Group, float],
) -> Dense:
    """Return the layer with only the ``kept`` channels, each divided by its group's scale."""
    reads, writes = indices_of(use.reads, kept), indices_of(use.writes, kept)
    before, after = (
        torch.tensor([scales.get(g, 1.0) for g in tag for _ in kept.get(g, range(g.size))])
        for tag in (use.reads, use.writes)
    )
    bias = torch.zeros(size_of(use.writes)) if layer.bias is None else layer.bias.detach().cpu()
    if keeps_channels(layer):
        kernel = kernel_of(layer, 1)[writes]
    else:
        kernel, bias = _refitted(layer, moments, reads, kernel_of(layer, size_of(use.reads)), bias)
        kernel = kernel[writes] * before[:, None] / after[:, None, None]
    inputs = kernel[0].numel() if isinstance(layer, nn.Linear) else len(reads)
    new = resized(layer, inputs, len(writes))
    kernel = kernel.transpose(0, 1) if isinstance(layer, nn.ConvTranspose2d) else kernel
    weight = kernel.reshape(len(kernel), -1, *layer.weight.shape[2:])
    new.load_state_dict(dict(weight=weight, bias=bias[writes] / after))
    return new
