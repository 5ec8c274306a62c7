"""``--int8``: the images to calibrate on, and the score before and after."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from mmengine.config import Config
from torch import Tensor

from ..config.job import Job
from ..config.loading import task_name
from ..data.crops import Crops, split_images
from ..engine.metrics import MAX_LOSS, Outcome, flattered, guarded
from ..errors import InputError
from ..messages import say, table
from ..saved.model import SavedModel
from ..tasks import get_task, refuse_flags
from ..tasks.run import planned
from .exportable import Exportable, relative_error
from .onnx_model import OnnxModel
from .quantize import quantize
from .runtime import OnnxNetwork
from .tasks import deployed

# Of the training images, so many set the ranges of int8. A backbone is measured on a few more.
CALIBRATED, _MEASURED, _CROP_SIDE = 64, 8, 224


def calibration_inputs(
    saved: SavedModel, cfg: Config | None, data: Job, whole: bool
) -> list[Tensor]:
    count = CALIBRATED + (0 if whole else _MEASURED)
    if cfg is None:
        paths = split_images(data.data_root or Path())[0]
        crops = Crops(paths, _CROP_SIDE, 0, saved.record.preprocessing)
        return [crops[number][None] for number in range(count)]
    refuse_flags(name := task_name(cfg), data.task_flags, get_task(name).FLAGS)
    share = saved.record.split.get("share")
    pictures = deployed(cfg).training_images(cfg, replace(data, split=share), count)
    predictor = deployed(cfg).predictor(deepcopy(cfg), saved, "cpu", None)
    return list(map(predictor.network_input if whole else predictor.backbone_input, pictures))


@contextmanager
def _files(model: onnx.ModelProto) -> Iterator[tuple[Path, Path]]:
    with TemporaryDirectory() as folder:
        onnx.save(model, before := Path(folder, "float32.onnx"))
        yield before, Path(folder, "int8.onnx")


def in_int8(model: onnx.ModelProto, modules: Collection[str] | None, inputs: list[Tensor]) -> bytes:
    with _files(model) as (before, after):
        quantize(before, after, modules, inputs)
        return after.read_bytes()


def backbone_int8(model: onnx.ModelProto, inputs: list[Tensor]) -> bytes:
    """Return the file in int8. A backbone has no score, so the error of its maps is printed."""
    held_out = inputs[:: CALIBRATED // _MEASURED + 1]
    calibrated = [x for x in inputs if all(x is not y for y in held_out)] or inputs
    say(f"Calibrating int8 on {len(calibrated)} training images.")
    content = in_int8(model, None, calibrated)
    exact, rounded = OnnxNetwork(model.SerializeToString()), OnnxNetwork(content)
    errors = [list(map(relative_error, rounded.run(x), exact.run(x))) for x in held_out]
    means = [f"{error:.3f}" for error in torch.tensor(errors).mean(0)]
    say(
        "\nA backbone has no score. On other training images, its maps in int8 are off by this "
        f"share of their length:\n{table([exact.outputs, means])}"
    )
    return content


def _test(path: Path, cfg: Config, data: Job) -> Outcome:
    job = replace(data, checkpoint=str(path), work_dir=path.with_suffix(""))
    with planned(job, deepcopy(cfg), OnnxModel(path)) as (plan, work_dir):
        return get_task(plan.task).run(plan, work_dir)


def scored_int8(
    model: onnx.ModelProto,
    exportable: Exportable,
    inputs: list[Tensor],
    cfg: Config,
    data: Job,
    max_loss: float | None,
) -> bytes:
    """Return the file in int8, if ``test`` scores it within ``max_loss`` of float32."""
    with _files(model) as (before, after):
        # First, so that a fault in the data is found before the long part.
        exact = _test(before, cfg, data)
        say(f"Calibrating int8 on {len(inputs)} training images.")
        quantize(before, after, exportable.quantized, inputs)
        rounded, content = _test(after, cfg, data), after.read_bytes()
    headings = guarded(get_task(task_name(cfg)).HEADLINE, exact.metrics)
    rows = [
        [name, *(f"{outcome.metrics.get(key, 0):.3f}" for key in headings)]
        for name, outcome in dict(float32=exact, int8=rounded).items()
    ]
    say(f"\n{table([['', *headings.values()], *rows])}")
    if count := exact.facts.get("trained_on"):
        say(f"Warning: {flattered(count)}")
    allowed = MAX_LOSS if max_loss is None else max_loss
    for key, heading in headings.items():
        if (loss := round(exact.metrics[key] - rounded.metrics.get(key, 0), 6)) > allowed:
            raise InputError(
                f"In int8, {heading} falls by {loss:.3f}, and {allowed:g} is allowed. Nothing was "
                "written. Leave out --int8, or accept the loss with --max-loss."
            )
    return content
