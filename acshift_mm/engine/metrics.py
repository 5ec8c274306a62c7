"""metrics.json: a run's scores, with what is needed to repeat it."""

import platform
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import torch

from ..checkpoint.read import Settings
from ..checkpoint.write import to_builtin_types
from ..config.plan import Plan
from ..version import __version__

FORMAT_VERSION = 1
_LIBRARIES = ("torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmpretrain", "torchreid")


@dataclass
class Outcome:
    """A finished run. ``checkpoint`` is the file of a training that has these ``metrics``."""

    metrics: dict[str, float]
    facts: Settings
    summary: str
    checkpoint: Path | None = None


def peak_memory_mb() -> int | None:
    """Of tensors on a GPU, and of the whole process on a CPU. Unknown on Windows."""
    if torch.cuda.is_available():
        return round(torch.cuda.max_memory_allocated() / 2**20)
    if sys.platform == "win32":
        return None
    resource = import_module("resource")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))


def metrics_content(plan: Plan, outcome: Outcome) -> Settings:
    versions = {n: str(sys.modules[n].__version__) for n in _LIBRARIES if n in sys.modules}
    content = dict(
        format_version=FORMAT_VERSION,
        metrics=outcome.metrics,
        task=plan.task,
        config=plan.cfg.filename,
        cfg_options=plan.job.cfg_options,
        backbone=plan.backbone,
        starting_weights=plan.cfg.starting_weights,
        checkpoint=outcome.checkpoint or plan.job.checkpoint,
        **outcome.facts,
        peak_memory_mb=peak_memory_mb(),
        versions=dict(acshift_mm=__version__, python=platform.python_version(), **versions),
    )
    return to_builtin_types(content)
