"""metrics.json: a run's scores, with what is needed to repeat it."""

import platform
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from ..version import __version__
from .checkpoints import plain
from .files import write_json
from .job import Outcome

FORMAT_VERSION = 1
_LIBRARIES = ("torch", "torchvision", "mmengine", "mmcv", "mmdet", "mmpretrain", "torchreid")


def peak_memory_mb() -> int | None:
    """Of tensors on a GPU, and of the whole process on a CPU. Unknown on Windows."""
    if torch.cuda.is_available():
        return round(torch.cuda.max_memory_allocated() / 2**20)
    if sys.platform == "win32":
        return None
    resource = import_module("resource")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))


def write_metrics(work_dir: Path, outcome: Outcome, **facts: Any) -> Path:
    versions = {n: str(sys.modules[n].__version__) for n in _LIBRARIES if n in sys.modules}
    content = dict(
        format_version=FORMAT_VERSION,
        metrics=outcome.metrics,
        **facts,
        **outcome.facts,
        peak_memory_mb=peak_memory_mb(),
        versions=dict(acshift_mm=__version__, python=platform.python_version(), **versions),
    )
    path = work_dir / "metrics.json"
    write_json(path, plain(content))
    return path
