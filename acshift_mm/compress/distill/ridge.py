"""Solve 1×1 convolutions and their norms by least squares."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_PENALTY, _PASSES, _MOMENTUM = 0.02, 6, 0.7
_OUTPUTS_AT_ONCE = 256  # Each is solved by itself, and a pass holds five copies of them.


def penalized(gram: Tensor) -> Tensor:
    """Add the ridge penalty to the diagonal of ``gram`` in place, and return it."""
    spread = gram.diagonal()
    spread += _PENALTY * (spread + 0.1 * spread.mean()) + 1e-8
    return gram


def _passes(
    centred: Tensor, inverse: Tensor, target: Tensor, added: Tensor | None
) -> tuple[Tensor, Tensor]:
    wanted, active, last = target.relu(), target > 0, None
    for _ in range(_PASSES):
        if added is not None:
            wanted -= added
        weights, level = inverse @ (centred.T @ wanted), wanted.mean(0)
        output = torch.addmm(level, centred, weights)
        if added is not None:
            output += added
        ahead = output if last is None else last.lerp_(output, 1 + _MOMENTUM)
        wanted, last = torch.where(active, target, ahead.clamp(max=0)), output
    return weights, level


def ridge_before_relu(
    inputs: Tensor, target: Tensor, added: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return weights and a bias with ``relu(inputs @ weights + bias + added) ≈ relu(target)``.

    Rows are pixels. Where the target is negative any negative output is right, so each pass moves
    those targets to the last output and solves again (Zhang et al., 2015, arXiv:1505.06798).
    """
    mean = inputs.mean(0)
    centred = inputs - mean
    gram = penalized((centred.T @ centred).cpu().double())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).to(inputs)

    parts = []
    for start in range(0, target.shape[1], _OUTPUTS_AT_ONCE):
        columns = slice(start, start + _OUTPUTS_AT_ONCE)
        extra = None if added is None else added[:, columns]
        parts.append(_passes(centred, inverse, target[:, columns], extra))
    weights, level = (torch.cat(each, -1) for each in zip(*parts, strict=True))
    return weights, level - mean @ weights


def pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(0, 2)


def solve(
    layers: Sequence[tuple[Any, Any, Tensor]], target: Tensor, added: Tensor | None = None
) -> None:
    """Set each (convolution, norm, input), so that their sum and ``added`` give ``target``."""
    inputs = [pixels(x) for _, _, x in layers]
    joined = torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]
    weights, bias = ridge_before_relu(
        joined, pixels(target), None if added is None else pixels(added)
    )
    parts = weights.split([x.shape[1] for x in inputs])
    for (conv, norm, _), x, part in zip(layers, inputs, parts, strict=True):
        # Filters of length 1 and true statistics: the same function whether the norm trains or not.
        length = part.norm(dim=0).clamp(min=1e-12)
        conv.weight.copy_((part / length).T[:, :, None, None])
        variance, mean = torch.var_mean(x @ (part / length), 0)
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
        norm.weight.copy_(length * (variance + norm.eps).sqrt())
        norm.bias.copy_(length * mean + bias / len(layers))
