"""How far the heads' outputs move when a group loses channels.

A ranking takes each pixel's error by itself. In smooth maps, such as a neck's, errors add up over
many pixels, so rankings do not compare between groups until they are scaled by this measurement.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from mmdet.models import BaseDetector
from torch import Tensor, nn

from ...tree import Settings
from .groups import Group, tensors_in
from .moments import Moments, losses_of
from .parts import parts_of
from .ranking import prediction_from


class Removal(NamedTuple):
    """A group's channels that stay and that go, as indices into what ``layer`` reads."""

    layer: nn.Module
    moments: Moments
    kept: Tensor
    gone: Tensor


def _disturber(removal: Removal, gate: Tensor) -> Callable[[nn.Module, tuple], Tensor]:
    """Return a hook that adds ``gate`` times the error of predicting the channels that go."""
    _, moments, kept, gone = removal
    weights = prediction_from(moments.covariance(), kept)[:, gone]
    mean, weights, kept, gone = (x.to(gate.device) for x in (moments.mean(), weights, kept, gone))

    def disturb(layer: nn.Module, inputs: tuple) -> Tensor:
        x = inputs[0]
        maps = x.detach() if x.ndim > 2 else x.detach().unflatten(1, (len(mean), -1))
        pixels = maps.movedim(1, -1) - mean
        errors = pixels[..., kept] @ weights - pixels[..., gone]
        error = torch.zeros_like(pixels).index_copy_(-1, gone, errors).movedim(-1, 1)
        return x + gate * error.reshape(x.shape)

    return disturb


def _project(found: list[Tensor], head: nn.Module, inputs: object, outputs: object) -> None:
    """Keep a random projection of each kind of output, over all levels, in units of its spread."""
    for kind in outputs if isinstance(outputs, tuple) else [outputs]:
        parts = [x.flatten() for x in tensors_in(kind) if x.requires_grad and x.numel() > 1]
        if parts and (spread := (values := torch.cat(parts)).detach().std()) > 0:
            found.append(values @ torch.randn_like(values) / (spread * len(values) ** 0.5))


def output_errors(
    detector: BaseDetector, removals: Mapping[Group, list[Removal]], batches: Iterable[Settings]
) -> dict[Group, float]:
    """Return the heads' squared errors under each group's removal, to first order.

    One backward pass serves all groups: the squared gradient of a random projection of the outputs
    is an estimate of their squared change.
    """
    device, found = next(detector.parameters()).device, list[Tensor]()
    gates = {group: torch.zeros((), device=device, requires_grad=True) for group in removals}
    errors: dict[Group, float] = defaultdict(float)
    heads = [part for name, part in parts_of(detector) if "_head" in name.removeprefix("roi_head")]
    with ExitStack() as hooks:
        for group, gate in gates.items():
            for removal in removals[group]:
                hook = _disturber(removal, gate)
                hooks.enter_context(removal.layer.register_forward_pre_hook(hook))
        for head in heads:
            hooks.enter_context(head.register_forward_hook(partial(_project, found)))
        for batch in batches:
            losses_of(detector, batch)
            if found:
                torch.stack(found).sum().backward()
            found.clear()
            for group, gate in gates.items():
                errors[group] += 0 if gate.grad is None else float(gate.grad) ** 2
                gate.grad = None
    return errors
