"""What a detector costs for one image: multiply-adds, and time in PyTorch and ONNX Runtime."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from statistics import median

import torch
from mmdet.models import BaseDetector
from mmengine.config import Config
from torch.utils.flop_counter import FlopCounterMode

from ...checkpoint.read import Settings
from ...engine.runtime import OnnxNetwork
from ...errors import InputError
from ...messages import say
from ...ops import support
from ..benchmark.measure import measure, warm

_ROUNDS = 3


def multiply_adds(detector: BaseDetector, batches: list[Settings]) -> float:
    """Of convolutions and matrix products. The counter does not see into the fused kernels."""
    with support.plain(), FlopCounterMode(display=False) as counter:
        for batch in batches:
            detector.test_step(deepcopy(batch))
    return counter.get_total_flops() / 2 / len(batches)


def _each(call: Callable[..., object], inputs: list) -> None:
    for one in inputs:
        call(one)


def milliseconds(contenders: Sequence[tuple[Callable[..., object], list]]) -> list[float]:
    """Per input, for each call and its inputs. They take turns, so a slow minute slows them all."""
    steps = [{"": warm(partial(_each, *contender))} for contender in contenders]
    results = zip(measure(steps, _ROUNDS), contenders, strict=True)
    return [1000 * median(result["seconds"]) / len(inputs) for result, (_, inputs) in results]


def _onnx_milliseconds(
    detectors: list[BaseDetector], cfg: Config, batches: list[Settings]
) -> list[float]:
    """Of the files that ``export --whole-model`` writes, on the CPU."""
    from ..export.graph import freeze_constants, require_pytorch, trace

    require_pytorch("2.8")
    from ...tasks.detection.export import WholeDetector, refuse_others

    refuse_others(cfg.model)
    say("Exporting both detectors, to time them in ONNX Runtime.")
    wholes = [WholeDetector.of(deepcopy(detector), {}, {}) for detector in detectors]
    files = [freeze_constants(trace(whole), whole).SerializeToString() for whole in wholes]
    inputs = [detectors[0].data_preprocessor(deepcopy(b))["inputs"].cpu() for b in batches]
    return milliseconds([(OnnxNetwork(file).run, inputs) for file in files])


@torch.no_grad()
def costs_of(detectors: list[BaseDetector], cfg: Config, batches: list[Settings]) -> list[Settings]:
    """For each detector, the means over ``batches`` of one image."""
    figures = dict(
        parameters=[sum(p.numel() for p in detector.parameters()) for detector in detectors],
        multiply_adds=[multiply_adds(detector, batches) for detector in detectors],
        pytorch_ms=milliseconds([(detector.test_step, batches) for detector in detectors]),
    )
    try:
        figures["onnxruntime_ms"] = _onnx_milliseconds(detectors, cfg, batches)
    except (InputError, ModuleNotFoundError) as error:
        say(f"Not timed in ONNX Runtime: {str(error).partition('. ')[0].rstrip('.')}.")
    return [dict(zip(figures, row, strict=True)) for row in zip(*figures.values(), strict=True)]
