"""What a detector costs for one image: multiply-adds, and time in PyTorch and ONNX Runtime."""

from copy import deepcopy

import torch
from mmdet.models import BaseDetector
from mmengine.config import Config

from ...deploy.runtime import OnnxNetwork
from ...engine.costs import milliseconds, multiply_adds
from ...errors import InputError
from ...messages import say
from ...tree import Settings


def _onnx_milliseconds(
    detectors: list[BaseDetector], cfg: Config, batches: list[Settings]
) -> list[float]:
    """Time each detector in ONNX Runtime on the CPU, as ``export --whole-model`` writes it."""
    from ...deploy.graph import freeze_constants, require_pytorch, trace

    require_pytorch("2.8")
    from ...deploy.detection.export import WholeDetector, refuse_others

    refuse_others(cfg.model)
    say("Exporting both detectors, to time them in ONNX Runtime.")
    wholes = [WholeDetector.of(deepcopy(detector), {}, {}) for detector in detectors]
    files = [freeze_constants(trace(whole), whole).SerializeToString() for whole in wholes]
    inputs = [detectors[0].data_preprocessor(deepcopy(b))["inputs"].cpu() for b in batches]
    return milliseconds([(OnnxNetwork(file).run, inputs) for file in files])


@torch.no_grad()
def costs_of(detectors: list[BaseDetector], cfg: Config, batches: list[Settings]) -> list[Settings]:
    """Return each detector's parameters, and its mean multiply-adds and times per image."""
    figures = dict(
        parameters=[sum(p.numel() for p in detector.parameters()) for detector in detectors],
        multiply_adds=[
            multiply_adds(d.test_step, deepcopy(batches)) / len(batches) for d in detectors
        ],
        pytorch_ms=milliseconds([(detector.test_step, batches) for detector in detectors]),
    )
    try:
        figures["onnxruntime_ms"] = _onnx_milliseconds(detectors, cfg, batches)
    except (InputError, ModuleNotFoundError) as error:
        say(f"Not timed in ONNX Runtime: {str(error).partition('. ')[0].rstrip('.')}.")
    return [dict(zip(figures, row, strict=True)) for row in zip(*figures.values(), strict=True)]
