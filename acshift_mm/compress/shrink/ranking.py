"""The order in which a group's channels go, after Optimal Brain Surgeon (Hassibi and Stork 1993).

Each reader predicts a removed channel from those that stay. A channel then costs the part of it
that cannot be predicted, times the reader's squared weights and its outputs' Fisher information.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# Of a channel's variance, and for a dead one of their mean. It keeps regressions from noise.
_RIDGE, _LEAST_RIDGE = 1e-2, 1e-5
# Each round removes one in so many of the channels that are left.
_ROUND = 32


class Reader(NamedTuple):
    """Two C×C matrices: the channels' covariance, and the loss per error in each pair of them."""

    covariance: Tensor
    stakes: Tensor


class Ranking(NamedTuple):
    """Channels, the last to go first, and for each the loss that its removal adds."""

    order: Tensor
    losses: Tensor


def with_ridge(covariance: Tensor) -> Tensor:
    variances = covariance.diagonal().clamp(min=1e-12)
    return covariance + (_RIDGE * variances + _LEAST_RIDGE * variances.mean()).diag()


def prediction_from(covariance: Tensor, kept: Tensor) -> Tensor:
    """Return the weights that predict all channels from the ``kept``, as kept × all."""
    rows = with_ridge(covariance)[kept]
    return torch.linalg.solve(rows[:, kept], rows)


def _without(
    precision: Tensor, stakes: Tensor, gone: Tensor, kept: Tensor
) -> tuple[Tensor, Tensor]:
    """Return both matrices for the ``kept`` channels, once these also predict the ``gone``."""
    between = precision[gone][:, kept]
    prediction = -torch.linalg.solve(precision[gone][:, gone], between)
    half = stakes[gone][:, kept] + stakes[gone][:, gone] @ prediction / 2
    stakes = stakes[kept][:, kept].addmm_(half.T, prediction).addmm_(prediction.T, half)
    return precision[kept][:, kept].addmm_(between.T, prediction), stakes


def rank(readers: Sequence[Reader]) -> Ranking:
    state = [(with_ridge(each.covariance).inverse(), each.stakes) for each in readers]
    left, order, losses = torch.arange(len(state[0][0])), [], []
    while len(left):
        costs = torch.stack([s.diagonal() / p.diagonal() for p, s in state]).sum(0)
        ranked, count = costs.argsort(stable=True), max(len(left) // _ROUND, 1)
        gone, kept = ranked[:count], ranked[count:].sort()[0]
        order.append(left[gone])
        losses.append(costs[gone])
        left, state = left[kept], [_without(*pair, gone, kept) for pair in state]
    return Ranking(torch.cat(order).flip(0), torch.cat(losses).flip(0))
