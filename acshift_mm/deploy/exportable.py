"""What a task hands to ``export``: a network, what its user must know, and how to check it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ..backbones.deploy import fold_for_runtimes
from ..tree import Settings

# From a batch of images, and the values of a graph's constants, to its outputs.
Run = Callable[[Tensor, dict[str, Tensor]], tuple[Tensor, ...]]


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return torch.inf
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))


@dataclass
class Exportable:
    """A network to export, whose ``model`` turns normalised images into ``outputs``."""

    model: nn.Module
    outputs: list[str]
    # The file's metadata, for a user who has nothing of ours.
    notes: Settings = field(default_factory=dict)
    # The least that a config must hold to run the file. Empty for a backbone.
    config: Settings = field(default_factory=dict)
    # int8 takes the layers within modules of these names, and with None all.
    quantized: tuple[str, ...] | None = ("backbone",)
    batched: bool = True
    # Further arguments of ``traced()``. They are inputs for the check, and constants in the file.
    constants: dict[str, Tensor] = field(default_factory=dict)
    # For PyTorch's exporter: the ONNX form of each custom operator in ``traced()``.
    translations: dict[Callable, Callable] = field(default_factory=dict)

    @classmethod
    def of_backbone(cls, backbone: nn.Module, notes: Settings) -> "Exportable":
        stages = sorted({*getattr(backbone, "out_indices", range(4))})
        return cls(backbone, [f"stage{index + 1}" for index in stages], notes, quantized=None)

    @property
    def channels(self) -> int:
        return next(p for p in self.model.parameters() if p.ndim == 4).shape[1]

    def traced(self) -> nn.Module:
        """Return the module to trace: a copy of ``model`` on the CPU, folded for runtimes."""
        model = deepcopy(self.model).cpu()
        fold_for_runtimes(model)
        return model

    def error(self, run: Run, images: Tensor) -> float | None:
        """Return the file's error against ``model``, or None if there is nothing to compare."""
        found = self.model(images)
        expected = (found,) if isinstance(found, Tensor) else found
        pairs = zip(run(images, self.constants), expected, strict=True)
        errors = [relative_error(a, e.cpu()) for a, e in pairs if a.any() or e.any()]
        return float(torch.tensor(errors).max()) if errors else None
