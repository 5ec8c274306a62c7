"""metrics.json: a run's scores, with what is needed to repeat it."""

import platform
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ..checkpoint.write import to_builtin_types
from ..config.loading import LIBRARIES
from ..config.plan import Plan
from ..report.sections import Section
from ..tree import Settings, map_texts
from ..urls import without_secrets
from ..version import __version__
from .device import device_name, peak_memory_mb
from .precision import asks_for_amp

FORMAT_VERSION = 1
# Of its score, what a model may lose to int8 or to `shrink`, unless the user allows more.
MAX_LOSS = 0.02
_LIBRARIES = ("torch", "torchvision", "onnxruntime", "mmengine", "mmcv", *LIBRARIES, "torchreid")


@dataclass
class Outcome:
    """A finished run. ``checkpoint`` is the file of a training that has these ``metrics``."""

    metrics: dict[str, float]
    facts: Settings
    summary: str
    checkpoint: Path | None = None
    # What qualifies the scores, wherever they are shown.
    warnings: list[str] = field(default_factory=list)
    # Each builds some of the report's sections.
    sections: list[Callable[[], list[Section]]] = field(default_factory=list)


def flattered(count: int) -> str:
    """Return the mark that stands beside a score wherever it is shown."""
    return f"{count} of the scored images were also trained on, so these scores are too high."


def guarded(headline: dict[str, str], metrics: dict[str, float]) -> dict[str, str]:
    """Return the scores that ``--max-loss`` holds, with their names: the headline ones, or all."""
    return {k: v for k, v in headline.items() if k in metrics} or {key: key for key in metrics}


def metrics_content(plan: Plan, outcome: Outcome) -> Settings:
    facts = {k: v for k, v in outcome.facts.items() if v or k != "parameters"}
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
        **facts,
        device=device_name(),
        amp=asks_for_amp(plan),
        peak_memory_mb=peak_memory_mb(),
        versions=dict(acshift_mm=__version__, python=platform.python_version(), **versions),
    )
    return map_texts(to_builtin_types(content), without_secrets)
