"""A model or its backbone as an ONNX file, in float32 or int8."""

import json
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from mmengine.config import Config
from torch import Tensor

from ...checkpoint.header import to_header
from ...checkpoint.read import META_KEY
from ...checkpoint.write import to_builtin_types, with_record
from ...config.job import TASK_FLAGS, Job
from ...config.loading import dicts_in
from ...config.metadata import pixel_notes
from ...config.stored import check_types, stored_backbone
from ...engine.exportable import Exportable, relative_error
from ...engine.runtime import OnnxNetwork
from ...files import atomic
from ...messages import say, table
from ...tasks import IMAGE_TASKS, refuse_flags
from ..distill.crops import Crops, split_images
from ..run import run
from .graph import SIZES, checked_graph, require_pytorch
from .quantize import quantize
from .source import Source

# Of the training images, so many set the ranges of int8. A backbone is measured on a few more.
CALIBRATED, _MEASURED, _CROP_SIDE = 64, 8, 224
# What scoring reads of a stored config. Its hooks and imports are not run.
_SCORED = (
    *("task", "default_scope", "model", "data_preprocessor", "data", "evaluation"),
    *("test_dataloader", "test_evaluator", "test_cfg"),
)


def _exportable(source: Source, whole: bool | None) -> Exportable:
    """``whole`` is None where no flag says."""
    unasked = source.config is not None and source.task.WHOLE_BY_DEFAULT
    of_images = source.record.get("task") in (None, *IMAGE_TASKS)
    if whole or (whole is None and unasked) or not of_images:  # The task says why not.
        return source.task.exportable(source.cfg, source.checkpoint)
    hint = " --whole-model adds the rest." if whole is None and source.config is not None else ""
    say(f"Exporting the backbone alone.{hint}")
    backbone = stored_backbone(source.record["backbone"], source.checkpoint)
    return Exportable.of_backbone(backbone, pixel_notes(source.record["preprocessing"]))


def _metadata(source: Source, exportable: Exportable) -> dict[str, str]:
    """The notes are for anyone. The record is what ``test`` and ``infer`` read."""
    notes = {key: json.dumps(value) for key, value in to_builtin_types(exportable.notes).items()}
    if not exportable.config:
        return notes
    record = deepcopy(source.record | dict(config=exportable.config))
    record.update(
        classes=exportable.notes.get("classes", []), starting_weights=source.starting_weights
    )
    for part in dicts_in(record):  # They name files on this machine.
        part.pop("init_cfg", None)
        part.pop("pretrained", None)
    meta = dict(
        dataset_meta=source.checkpoint.meta.get("dataset_meta")
    )  # With the classes' colours.
    return notes | {META_KEY: to_header(with_record(meta, record))}


def _calibration_inputs(source: Source, data: Job, whole: bool) -> list[Tensor]:
    count = CALIBRATED + (0 if whole else _MEASURED)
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


def _write_int8(
    source: Source, exportable: Exportable, model: onnx.ModelProto, inputs: list[Tensor], data: Job
) -> tuple[bytes, str]:
    """The file, and how it compares with float32."""
    with TemporaryDirectory() as folder:
        before, after = Path(folder, "float32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, before)
        # First, so that a fault in the validation data is found before the long part.
        scores = _scores(source, before, data) if exportable.config else None
        held_out = inputs[:: CALIBRATED // _MEASURED + 1] if scores is None else []
        calibrated = [x for x in inputs if all(x is not y for y in held_out)] or inputs
        say(f"Calibrating int8 on {len(calibrated)} training images.")
        quantize(before, after, exportable.quantized, calibrated)
        if scores is None:
            return after.read_bytes(), _map_errors(before, after, held_out)
        rows = {"float32": scores, "int8": _scores(source, after, data)}
        lines = [[name, *(f"{value:.3f}" for value in row.values())] for name, row in rows.items()]
        return after.read_bytes(), table([["", *scores], *lines])


def ship(source: Source, path: Path, whole: bool | None, data: Job | None) -> None:
    """With ``data``, in int8."""
    require_pytorch("2.6")
    exportable = _exportable(source, whole)
    inputs = _calibration_inputs(source, data, bool(exportable.config)) if data else []
    model, error = checked_graph(exportable)
    onnx.helper.set_model_props(model, _metadata(source, exportable))
    say(f"At {len(SIZES)} sizes, ONNX Runtime is within {error:.1e} of PyTorch in float32.")
    if data:
        content, comparison = _write_int8(source, exportable, model, inputs, data)
        say(f"\n{comparison}")
    else:
        content = model.SerializeToString()
    with atomic(path) as partial:
        partial.write_bytes(content)
    say(f"Wrote {path} ({len(content) / 1e6:.0f} MB).")
