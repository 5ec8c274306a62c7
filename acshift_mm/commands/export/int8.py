"""``--int8``: the images to calibrate on, and the score before and after."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from mmengine.config import Config
from torch import Tensor

from ...config.job import TASK_FLAGS, Job
from ...config.stored import check_types
from ...engine.exportable import Exportable, relative_error
from ...engine.runtime import OnnxNetwork
from ...messages import say, table
from ...tasks import refuse_flags
from ..distill.crops import Crops, split_images
from ..run import run
from .quantize import quantize
from .source import Source

# Of the training images, so many set the ranges of int8. A backbone is measured on a few more.
_CALIBRATED, _MEASURED, _CROP_SIDE = 64, 8, 224
# What scoring reads of a stored config. Its hooks and imports are not run.
_SCORED = (
    *("task", "default_scope", "model", "data_preprocessor", "data", "evaluation"),
    *("test_dataloader", "test_evaluator", "test_cfg"),
)


def calibration_inputs(source: Source, data: Job, whole: bool) -> list[Tensor]:
    count = _CALIBRATED + (0 if whole else _MEASURED)
    if source.config is None:
        paths = split_images(data.data_root or Path())[0]
        crops = Crops(paths, _CROP_SIDE, 0, source.record["preprocessing"])
        return [crops[number][None] for number in range(count)]
    refuse_flags(source.record["task"], data, TASK_FLAGS)
    pictures = source.task.training_images(source.cfg, data, count)
    predictor = source.task.predictor(source.cfg, source.checkpoint, "cpu", 0)
    return list(map(predictor.network_input if whole else predictor.backbone_input, pictures))


def _scores(source: Source, path: Path, data: Job) -> dict[str, float]:
    """What ``test`` gives for the file."""
    settings = source.cfg.to_dict()
    if not source.named:
        settings = {key: settings[key] for key in _SCORED if key in settings}
        check_types(settings, source.checkpoint.source)
    job = replace(data, config=path.name, checkpoint=str(path), work_dir=path.with_suffix(""))
    metrics = run(job, Config(settings, cfg_text=path.name, filename=path.name)).metrics
    return {name: metrics[key] for key, name in source.task.HEADLINE.items() if key in metrics}


def _map_errors(before: Path, after: Path, inputs: list[Tensor]) -> str:
    exact, rounded = OnnxNetwork(before), OnnxNetwork(after)
    errors = [list(map(relative_error, rounded.run(x), exact.run(x))) for x in inputs]
    means = (f"{error:.3f}" for error in torch.tensor(errors).mean(0))
    return (
        "A backbone has no score. On other training images, its maps in int8 are off by this share "
        f"of their length:\n{table([exact.outputs, list(means)])}"
    )


def to_int8(
    source: Source, exportable: Exportable, model: onnx.ModelProto, inputs: list[Tensor], data: Job
) -> tuple[bytes, str]:
    """The file, and how it compares with float32."""
    with TemporaryDirectory() as folder:
        before, after = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, before)
        # First, so that a fault in the validation data is found before the long part.
        scores = _scores(source, before, data) if exportable.config else None
        held_out = inputs[:: _CALIBRATED // _MEASURED + 1] if scores is None else []
        calibrated = [x for x in inputs if all(x is not y for y in held_out)] or inputs
        say(f"Calibrating int8 on {len(calibrated)} training images.")
        quantize(before, after, exportable.quantized, calibrated)
        if scores is None:
            return after.read_bytes(), _map_errors(before, after, held_out)
        rows = {"float32": scores, "int8": _scores(source, after, data)}
        lines = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in rows.items()]
        return after.read_bytes(), table([["", *scores], *lines])
