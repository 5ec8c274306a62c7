"""The ``ShiftConv2d`` that comes closest to a 3×3 layer, by least squares.

An inner channel is a direction in the input's channels, read at one of the nine taps. Given the
others, a tap's best directions are a reduced-rank regression on what those leave unexplained.
"""

import torch
from torch import Tensor

from ...backbones.shrunk import shift_form
from ...layers.shift import one_hot_taps
from ...layers.shift_conv import ShiftConv2d
from .moments import Moments

# Taps are numbered row by row. The centre chooses first, and the corners last.
_TAPS = (4, 1, 3, 5, 7, 0, 2, 6, 8)
_SWEEPS, _JITTER = 2, 1e-4


def _best_directions(xx: Tensor, xy: Tensor, count: int, jitter: float) -> Tensor:
    """Return columns that best explain the outputs and give uncorrelated values of variance 1."""
    spread, axes = torch.linalg.eigh(xx.double())
    whiten = axes * (spread.clamp(min=0) + jitter).rsqrt()
    explained = whiten.T @ xy.double()
    return (whiten @ torch.linalg.eigh(explained @ explained.T)[1][:, -count:]).float()


class Factorization:
    """A low-rank fit of one 3×3 layer. Each round widens it by a few directions per tap."""

    def __init__(self, moments: Moments) -> None:
        self.moments, channels = moments, moments.layer.in_channels
        # Runtimes keep channels in blocks of a multiple of four.
        self.rank_step = min(max(channels // 128, 1) * 4, channels)
        self.taps = [slice(tap * channels, (tap + 1) * channels) for tap in range(9)]
        self.xx, self.xy, variances = moments.covariances()
        self.jitter = _JITTER * float(self.xx.diagonal().mean())
        # Each output channel counts alike, and together they have the variance 1.
        self.scale = (len(variances) * (variances + 1e-3 * variances.mean() + 1e-20)).rsqrt()
        self.directions = [self.xx.new_empty(channels, 0)] * 9
        self._left = self.xx.clone(), self.xy * self.scale
        self._next = self._round()
        self.widen()

    @property
    def width(self) -> int:
        return 9 * self.directions[0].shape[1]

    @property
    def gain(self) -> float:
        """Return the further share of the outputs' variance that ``widen`` would explain."""
        return self._next[1]

    def _round(self) -> tuple[dict[int, Tensor], float]:
        (xx, xy), found, gain = self._left, {}, 0.0
        for tap in _TAPS:
            rows = self.taps[tap]
            found[tap] = _best_directions(xx[rows, rows], xy[rows], self.rank_step, self.jitter)
            with_inputs, with_outputs = xx[:, rows] @ found[tap], found[tap].T @ xy[rows]
            xx.addmm_(with_inputs, with_inputs.T, alpha=-1)
            xy.addmm_(with_inputs, with_outputs, alpha=-1)
            gain += float(with_outputs.square().sum())
        return found, gain

    def widen(self) -> None:
        found = self._next[0]
        self.directions = [torch.cat([v, found[tap]], 1) for tap, v in enumerate(self.directions)]
        self._next = self._round()

    def _inner(self, matrix: Tensor, taps: list[int]) -> Tensor:
        """Project rows for a patch's values onto rows for the inner channels of ``taps``."""
        return torch.cat([self.directions[tap].T @ matrix[self.taps[tap]] for tap in taps])

    def _regress(self, taps: list[int], targets: Tensor) -> Tensor:
        gram = self._inner(self._inner(self.xx, taps).T, taps)
        return torch.linalg.solve(gram.double(), self._inner(targets, taps).double()).float()

    def _choose_again(self, tap: int) -> None:
        rows, others = self.taps[tap], [other for other in _TAPS if other != tap]
        known, xy = self._regress(others, self.xx[:, rows]).T, self.xy * self.scale
        xx_left = self.xx[rows, rows] - known @ self._inner(self.xx[:, rows], others)
        xy_left = xy[rows] - known @ self._inner(xy, others)
        found = _best_directions(xx_left, xy_left, self.width // 9, self.jitter)
        self.directions[tap] = torch.linalg.qr(found)[0]

    def layer(self) -> ShiftConv2d:
        self.directions = [torch.linalg.qr(each)[0] for each in self.directions]
        for tap in _TAPS * _SWEEPS:
            self._choose_again(tap)
        layer = shift_form(self.moments.layer, self.width)
        taps = one_hot_taps(layer.shift.offsets, 1, 9)[0]
        inner = torch.cat([self.directions[tap].T for tap in taps])
        outer, (x, y) = self._regress(taps, self.xy), self.moments.means()
        # Factors of one length, so that one learning rate fits both.
        length = outer.norm(dim=1).mean().clamp(min=1e-12).sqrt()
        state = dict(
            inner_weight=(inner * length)[:, :, None, None],
            weight=(outer.T / length)[:, :, None, None],
            bias=y - self._inner(x, taps) @ outer,
        )
        layer.load_state_dict(state)
        return layer
