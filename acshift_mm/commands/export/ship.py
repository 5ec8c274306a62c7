"""A model or its backbone as an ONNX file, in float32 or int8."""

import json
from copy import deepcopy
from pathlib import Path

import onnx

from ...checkpoint.header import to_header
from ...checkpoint.read import META_KEY
from ...checkpoint.write import to_builtin_types, with_record
from ...config.job import Job
from ...config.loading import dicts_in
from ...config.metadata import pixel_notes
from ...config.stored import stored_backbone
from ...engine.exportable import Exportable
from ...files import atomic
from ...messages import say
from ...tasks import IMAGE_TASKS
from .graph import SIZES, checked_graph, require_pytorch
from .int8 import calibration_inputs, to_int8
from .source import Source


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
    # It holds the classes' colours.
    meta = dict(dataset_meta=source.checkpoint.meta.get("dataset_meta"))
    return notes | {META_KEY: to_header(with_record(meta, record))}


def ship(source: Source, path: Path, whole: bool | None, data: Job | None) -> None:
    """With ``data``, in int8."""
    require_pytorch("2.6")
    exportable = _exportable(source, whole)
    inputs = calibration_inputs(source, data, bool(exportable.config)) if data else []
    model, error = checked_graph(exportable)
    onnx.helper.set_model_props(model, _metadata(source, exportable))
    say(f"At {len(SIZES)} sizes, ONNX Runtime is within {error:.1e} of PyTorch in float32.")
    if data:
        content, comparison = to_int8(source, exportable, model, inputs, data)
        say(f"\n{comparison}")
    else:
        content = model.SerializeToString()
    with atomic(path) as partial:
        partial.write_bytes(content)
    say(f"Wrote {path} ({len(content) / 1e6:.0f} MB).")
