"""The original beside the shrunk detector: scores, times and sizes, as facts and as a table."""

from copy import deepcopy

import torch

from ...deploy.runtime import OnnxNetwork
from ...engine.costs import milliseconds, multiply_adds
from ...engine.metrics import guarded
from ...messages import table
from ...tasks.detection.task import HEADLINE
from ...tree import Settings
from .judging import Judged


@torch.no_grad()
def figures_of(both: list[Judged], batches: list[Settings]) -> list[Settings]:
    """Return each detector's entry for metrics.json. Costs are means over ``batches``."""
    in_pytorch = milliseconds([(each.detector.test_step, batches) for each in both])
    figures: list[Settings] = [
        dict(
            metrics=each.scores,
            parameters=sum(p.numel() for p in each.detector.parameters()),
            multiply_adds=multiply_adds(each.detector.test_step, deepcopy(batches)) / len(batches),
            pytorch_ms=ms,
        )
        for each, ms in zip(both, in_pytorch, strict=True)
    ]
    if files := [file for each in both for file in each.files or ()]:
        prepare = both[0].detector.data_preprocessor
        inputs = [prepare(deepcopy(batch))["inputs"].cpu() for batch in batches]
        times = milliseconds([(OnnxNetwork(file).run, inputs) for file in files])
        costs = (
            dict(onnxruntime_ms=t, file_bytes=len(f)) for t, f in zip(times, files, strict=True)
        )
        for entry, each in zip(figures, both, strict=True):
            entry.update(next(costs), int8=dict(next(costs), metrics=each.int8))
    return figures


def comparison(before: Settings, after: Settings) -> str:
    """Return the table. Times are ONNX Runtime's, or PyTorch's for a detector without a file."""
    rows, clock = {"original": before, "shrunk": after}, "pytorch_ms"
    if "int8" in before:
        rows = {"original": before, "int8": before["int8"], **rows, "shrunk, int8": after["int8"]}
        clock = "onnxruntime_ms"
    scores = guarded(HEADLINE, before["metrics"])
    lines = [["", *scores.values(), "ms", "time", "MB"]]
    for name, row in rows.items():
        size = row.get("file_bytes") or 4 * row["parameters"]
        costs = f"{row[clock]:.1f}", f"{row[clock] / before[clock]:.2f}×", f"{size / 1e6:.1f}"
        lines.append([name, *(f"{row['metrics'].get(key, 0):.3f}" for key in scores), *costs])
    return table(lines)
