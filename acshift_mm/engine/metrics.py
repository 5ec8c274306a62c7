"""metrics.json: a run's scores, with what is needed to repeat it."""

import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from ..checkpoint.read import Settings
from ..checkpoint.write import to_builtin_types
from ..config.plan import Plan
from ..version import __version__
from .device import device_name, peak_memory_mb
from .precision import asks_for_amp

Batch = TypeVar("Batch")
FORMAT_VERSION = 1
_LIBRARIES = ("torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmpretrain", "torchreid")


@dataclass
class Probe(Generic[Batch]):
    """The trained model and the first batches of test images, to measure its cost on."""

    predict: Callable[[Batch], object]
    batches: list[Batch]
    images: int


@dataclass
class Outcome:
    """A finished run. ``checkpoint`` is the file of a training that has these ``metrics``."""

    metrics: dict[str, float]
    facts: Settings
    summary: str
    checkpoint: Path | None = None
    probe: Probe | None = None


def metrics_content(plan: Plan, outcome: Outcome) -> Settings:
    facts, libraries = dict(outcome.facts), list(_LIBRARIES)
    if plan.onnx:  # Its weights are folded, and PyTorch holds none of them.
        del facts["parameters"]
        libraries.append("onnxruntime")
    versions = {n: str(sys.modules[n].__version__) for n in libraries if n in sys.modules}
    content = dict(
        format_version=FORMAT_VERSION,
        metrics=outcome.metrics,
        task=plan.task,
        config=plan.cfg.filename,
        cfg_options=plan.job.cfg_options,
        backbone=plan.backbone,
        starting_weights=plan.cfg.starting_weights,
        checkpoint=outcome.checkpoint or plan.job.checkpoint,
        **facts,
        device=device_name(),
        amp=asks_for_amp(plan),
        peak_memory_mb=peak_memory_mb(),
        versions=dict(acshift_mm=__version__, python=platform.python_version(), **versions),
    )
    return to_builtin_types(content)
