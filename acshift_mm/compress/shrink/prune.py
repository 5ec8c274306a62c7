"""Rank a detector's channels, and prune it to a budget."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from mmdet.models import BaseDetector
from torch import Tensor, nn

from ...backbones.pruned import Dense, Sizes, replace_layers
from ...checkpoint.read import State
from ...errors import InputError
from ...messages import progress
from ...tree import Settings
from .cut import cut_layer, indices_of, kernel_of
from .groups import Group, Tracer, Use, keeps_channels, places, size_of
from .moments import losses_of, observe
from .plain import make_plain
from .probe import Removal, output_errors
from .ranking import Ranking, Reader, rank
from .widths import choose_widths

# A group is probed without the channels that have this share of its ranking's losses.
_PROBED = 0.15


class Pruned(NamedTuple):
    """A pruned detector's weights, its config's ``layers``, and its estimated share of the time."""

    weights: State
    layers: Sizes
    share: float


class Pruner:
    """A detector's channels, ranked once and then cut to any budget.

    Args:
        detector: It is not changed.
        training: Batches with labels, for the layers' moments.
        testing: Batches as the detector gets them in use, for the layers' costs.
        keep: The names of modules that stay as they are.
    """

    def __init__(
        self,
        detector: BaseDetector,
        training: Sequence[Settings],
        testing: Sequence[Settings],
        keep: Sequence[str] = (),
    ) -> None:
        self.detector = deepcopy(detector)
        self.detector.data_preprocessor.batch_augments = None  # They need a training loop.
        untouched = set(map(self.detector.get_submodule, keep))
        self._folded = make_plain(self.detector, deepcopy(testing), untouched)
        self._uses = self._trace(training[0], testing)
        self._names = {layer: name for name, layer in self.detector.named_modules()}
        for use in (use for layer, use in self._uses.items() if layer in untouched):
            for group in use.reads + use.writes:
                group.fixed = True
        channels = {
            layer: size_of(use.reads)
            for layer, use in self._uses.items()
            if isinstance(layer, Dense)
            and not (keeps_channels(layer) or all(group.fixed for group in use.reads))
        }
        batches = progress(deepcopy(training), "Weighing the channels", len(training))
        self._moments = observe(self.detector, channels, batches)
        self._rankings = {group: rank(readers) for group, readers in self._readers().items()}
        if not self._rankings:
            advice = "Name fewer parts in --keep." if keep else "It has no plain convolutions."
            raise InputError(f"No channel of this detector can be pruned. {advice}")
        self._calibrate(progress(deepcopy(training[::2]), "Probing", len(training[::2])))

    def _trace(self, batch: Settings, testing: Sequence[Settings]) -> dict[nn.Module, Use]:
        tracer = Tracer(self.detector)
        tracer.run(partial(losses_of, self.detector, deepcopy(batch)))
        for use in tracer.uses().values():
            use.pixels_in = use.pixels_out = 0
        for each in deepcopy(testing):
            tracer.run(partial(self.detector.test_step, each))
        return tracer.uses()

    def _readers(self) -> dict[Group, list[Reader]]:
        readers = defaultdict(list)
        for layer, moments in self._moments.items():
            kernel, covariance = kernel_of(layer, moments.channels), moments.covariance()
            weighted = (kernel.permute(1, 2, 0) * moments.fisher.sqrt()).flatten(1)
            for group, start in places(self._uses[layer].reads):
                if not group.fixed:
                    own = slice(start, start + group.size)
                    stakes = weighted[own] @ weighted[own].T
                    readers[group].append(Reader(covariance[own, own], stakes))
        return readers

    def _calibrate(self, batches: Iterable[Settings]) -> None:
        """Scale each ranking's losses to the error that is measured at one of its widths."""
        removals, widths = defaultdict(list), {}
        for group, (_, losses) in self._rankings.items():
            widths[group] = max(int((losses.cumsum(0) < (1 - _PROBED) * losses.sum()).sum()), 1)
        for layer, moments in self._moments.items():
            for group, start in places(self._uses[layer].reads):
                if group in widths:
                    sides = (self._rankings[group].order + start).tensor_split([widths[group]])
                    removals[group].append(Removal(layer, moments, *sides))
        errors = output_errors(self.detector, removals, batches)
        for group, (order, losses) in self._rankings.items():
            expected = max(float(losses[widths[group] :].sum()), 1e-30)
            self._rankings[group] = Ranking(order, losses.double() * (errors[group] / expected))

    def _scales(self, kept: Mapping[Group, Tensor]) -> dict[Group, float]:
        """Return each group's root mean square. In those units, one learning rate fits all."""
        squares = defaultdict(list)
        for layer, moments in self._moments.items():
            for group, start in places(self._uses[layer].reads):
                if group.scalable and group in kept and moments.xx.any():
                    own = moments.xx.diagonal()[kept[group] + start]
                    squares[group].append(own.mean() / moments.weight)
        sizes = {group: float(torch.stack(each).mean().sqrt()) for group, each in squares.items()}
        return {group: size for group, size in sizes.items() if size > 1e-6}

    def prune(self, budget: float) -> Pruned:
        widths, share = choose_widths(self._uses, self._rankings, budget)
        kept = {g: self._rankings[g].order[:count].sort()[0] for g, count in widths.items()}
        scales, modules = self._scales(kept), dict(self.detector.named_modules())
        layers: dict[str, tuple[int, int] | None] = {
            name: (0, 0) if isinstance(modules[name], Dense) else None for name in self._folded
        }
        cut = {}
        for layer, use in self._uses.items():
            if not kept.keys().isdisjoint(use.reads + use.writes):
                inputs, outputs = (len(indices_of(tag, kept)) for tag in (use.reads, use.writes))
                if isinstance(layer, Dense):
                    moments = self._moments.get(layer)
                    cut[self._names[layer]] = new = cut_layer(layer, use, moments, kept, scales)
                    inputs = new.in_features if isinstance(new, nn.Linear) else inputs
                is_output = all(group.fixed for group in use.writes)
                layers[self._names[layer]] = (inputs, 0 if is_output else outputs)
        detector = deepcopy(self.detector)
        replace_layers(detector, {detector.get_submodule(name): new for name, new in cut.items()})
        return Pruned(detector.cpu().state_dict(), layers, share)
