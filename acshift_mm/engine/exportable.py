"""What a task hands to ``export``: a network, what its user must know, and how to check it."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from ..backbones.deploy import fold_for_runtimes
from ..checkpoint.read import Settings

# From a batch of images, and the values of a graph's constants, to its outputs.
Run = Callable[[Tensor, dict[str, Tensor]], tuple[Tensor, ...]]


def relative_error(actual: Tensor, expected: Tensor) -> float:
    if actual.shape != expected.shape:
        return torch.inf
    return float((actual - expected).norm() / expected.norm().clamp(min=1e-12))


@dataclass
class Exportable:
    """``model`` turns normalised images into ``outputs``."""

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
        """The form that goes into the file."""
        model = deepcopy(self.model).cpu()
        fold_for_runtimes(model)
        return model

    def error(self, run: Run, images: Tensor) -> float:
        """Of the file against ``model``, on whichever device ``images`` are."""
        found = self.model(images)
        expected = (found,) if isinstance(found, Tensor) else found
        pairs = zip(run(images, self.constants), expected, strict=True)
        return float(torch.tensor([relative_error(a, e.cpu()) for a, e in pairs]).max())
