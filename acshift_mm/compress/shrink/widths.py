"""How many channels each group keeps, for a budget of time."""

from collections import defaultdict
from collections.abc import Mapping

from torch import nn

from ...backbones.pruned import is_depthwise
from .groups import Group, Use, keeps_channels, size_of
from .ranking import Ranking

# Time in ONNX Runtime, in multiply-adds of an int8 convolution: to move and round one value, for
# one multiply-add of a depthwise convolution, and for one value of RoIAlign.
_PER_VALUE, _PER_DEPTHWISE, _PER_ROI_VALUE = 16, 12, 700
# The int8 kernels take channels in blocks.
_BLOCK, _HALF_BLOCK = 16, 8


def _work(layer: nn.Module, use: Use, kept: Mapping[Group, int]) -> float:
    """Return an estimate of the layer's time."""
    inputs, outputs = (sum(kept.get(g, g.size) for g in tag) for tag in (use.reads, use.writes))
    if keeps_channels(layer) and not is_depthwise(layer):
        return _PER_ROI_VALUE * use.pixels_out * outputs
    moved = _PER_VALUE * (use.pixels_in * inputs + use.pixels_out * outputs)
    all_inputs, all_outputs = size_of(use.reads), size_of(use.writes)
    weights = layer.get_parameter("weight").numel() * outputs / all_outputs
    weights *= _PER_DEPTHWISE if is_depthwise(layer) else inputs / all_inputs
    pixels = use.pixels_in if isinstance(layer, nn.ConvTranspose2d) else use.pixels_out
    return moved + pixels * weights


def _narrower(count: int) -> int:
    step = _BLOCK if count > 2 * _BLOCK else _HALF_BLOCK
    return (count - 1) // step * step


def choose_widths(
    uses: Mapping[nn.Module, Use], rankings: Mapping[Group, Ranking], budget: float
) -> tuple[dict[Group, int], float]:
    """Narrow the group that loses least for the time that it saves, until the budget is met.

    Returns:
        Each group's channels, and their share of the time. Where no group can be narrower, that
        is above ``budget``.
    """
    kept, users = {group: group.size for group in rankings}, defaultdict(list)
    for layer, use in uses.items():
        for group in dict.fromkeys(use.reads + use.writes):
            users[group].append((layer, use))

    def saving(group: Group) -> float:
        after = kept | {group: _narrower(kept[group])}
        return sum(_work(*user, kept) - _work(*user, after) for user in users[group])

    def price(group: Group) -> float:
        loss = rankings[group].losses[_narrower(kept[group]) : kept[group]].sum()
        return float(loss) / max(saving(group), 1)

    left = whole = sum(_work(*user, kept) for user in uses.items())
    prices = {group: price(group) for group in kept if _narrower(kept[group])}
    while left > budget * whole and prices:
        left -= saving(group := min(prices, key=prices.__getitem__))
        kept[group] = _narrower(kept[group])
        if not _narrower(kept[group]):
            del prices[group]
        beside = {other for _, use in users[group] for other in use.reads + use.writes}
        prices |= {other: price(other) for other in beside & prices.keys()}
    return kept, left / whole
