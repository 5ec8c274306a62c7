"""A shrunk detector's start: which layers get shifts, how wide they are, and their weights."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import torch
from mmdet.models import BaseDetector

from ...backbones.shrunk import replaceable
from ...errors import InputError, format_list
from ...layers.adaptive import Spatial
from ...layers.shift_conv import ShiftConv2d
from ...messages import progress, say
from ...tree import Settings
from .factorize import Factorization
from .moments import Moments


def _is_in(name: str, part: str) -> bool:
    return f".{part.lower().replace('-', '_')}." in f".{name.lower()}."


def choose_layers(detector: BaseDetector, keep: Sequence[str]) -> dict[str, Spatial]:
    layers = replaceable(detector)
    parts = dict.fromkeys(name.removeprefix("roi_head.").partition(".")[0] for name in layers)
    for part in keep:
        if not any(_is_in(name, part) for name in layers):
            raise InputError(
                f"--keep {part}: the detector has no 3×3 convolution there. It has them in "
                f"{format_list(parts, 8)}."
            )
    chosen = {n: layer for n, layer in layers.items() if not any(_is_in(n, part) for part in keep)}
    if not chosen:
        raise InputError("No 3×3 convolution is left to replace. Name fewer parts in --keep.")
    return chosen


def _observe(
    detector: BaseDetector, layers: dict[str, Spatial], batches: Iterable[Settings]
) -> dict[str, Moments]:
    moments = {name: Moments(layer) for name, layer in layers.items()}
    with ExitStack() as hooks:
        for each in moments.values():
            hooks.enter_context(each.layer.register_forward_hook(each.add))
        for batch in batches:
            detector.test_step(batch)
    return moments


def _next_cost(fit: Factorization) -> int:
    return fit.moments.shift_cost(9 * fit.rank_step)


def _share_out(fits: list[Factorization], budget: float) -> None:
    """Widen the layer that gains most per multiply-add, until ``budget`` is spent."""
    dense = sum(fit.moments.dense_cost() for fit in fits)
    left = budget * dense - sum(map(_next_cost, fits))
    if left < 0:
        say(f"Note: the narrowest layers take {budget - left / dense:.2f}, more than --budget.")

    def can_widen(fit: Factorization) -> bool:
        saved = fit.moments.dense_cost() - fit.moments.shift_cost(fit.width)
        has_rank = fit.width // 9 + fit.rank_step <= fit.moments.layer.in_channels
        return has_rank and _next_cost(fit) <= min(left, saved - 1)

    while candidates := list(filter(can_widen, fits)):
        best = max(candidates, key=lambda fit: fit.gain / _next_cost(fit))
        left -= _next_cost(best)
        best.widen()


@torch.no_grad()
def fit(
    detector: BaseDetector, layers: dict[str, Spatial], batches: Iterable[Settings], budget: float
) -> dict[str, ShiftConv2d]:
    """Return fitted shift layers by name, except where a layer never ran or would cost more."""
    moments = _observe(detector, layers, batches)
    if idle := [name for name, each in moments.items() if not each.sampled]:
        say(f"Note: these did not run on the training images, and stay: {format_list(idle)}")
    fits = {name: Factorization(each) for name, each in moments.items() if each.sampled}
    fits = {name: fit for name, fit in fits.items() if _next_cost(fit) < fit.moments.dense_cost()}
    if not fits:
        raise InputError("No layer of this detector would be cheaper with shifts.")
    _share_out(list(fits.values()), budget)
    return {name: fit.layer() for name, fit in progress(fits.items(), "Fitting", len(fits))}
