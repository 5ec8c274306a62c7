"""A model or its backbone as an ONNX file, in float32 or int8."""

import json
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING

import onnx
from mmengine.config import Config

from ..checkpoint.header import to_header
from ..checkpoint.read import META_KEY
from ..checkpoint.write import to_builtin_types, with_record
from ..config.follow import config_for
from ..config.plan import record_of
from ..messages import say
from ..saved.model import SCORING, SavedModel
from ..saved.publish import public_meta, public_record, public_text
from ..tree import dicts_in, map_texts
from .exportable import Exportable
from .graph import SIZES, checked_graph, require_pytorch
from .int8 import backbone_int8, calibration_inputs, scored_int8
from .metadata import pixel_notes
from .tasks import deployed, kind_of

if TYPE_CHECKING:
    from .export import Export


def _exportable(saved: SavedModel, cfg: Config | None, request: "Export") -> Exportable:
    """Return the model or its backbone to export. ``cfg`` is None for starting weights."""
    record = record_of(cfg, []) if cfg else replace(saved.record, backbone=saved.backbone())
    if cfg is not None:
        task = deployed(cfg)
        if request.whole_model or not (request.backbone_only or kind_of(cfg) == "detection"):
            return task.exportable(deepcopy(cfg), saved)
    hint = " --whole-model adds the rest." if cfg and not request.backbone_only else ""
    say(f"Exporting the backbone alone.{hint}")
    backbone = saved.trained_backbone(record.backbone)
    return Exportable.of_backbone(backbone, pixel_notes(record.preprocessing))


def _metadata(saved: SavedModel, cfg: Config | None, exportable: Exportable) -> dict[str, str]:
    """Return the file's metadata: notes for anyone, and the record for ``test`` and ``infer``."""
    notes = map_texts(to_builtin_types(exportable.notes), public_text)
    texts = {key: json.dumps(value) for key, value in notes.items()}
    if not (cfg and exportable.config):
        return texts
    record = replace(record_of(cfg, notes.get("classes", [])), config=exportable.config)
    record = public_record(saved, record)
    for part in dicts_in(vars(record)):
        part.pop("init_cfg", None)
    return texts | {META_KEY: to_header(with_record(public_meta(saved), record.stored()))}


def ship(saved: SavedModel, request: "Export") -> bytes:
    """Return the checked file."""
    require_pytorch("2.7")
    named, options, sections = request.config, request.cfg_options, SCORING * request.int8
    is_backbone = saved.record.distillation and not (named or options or request.whole_model)
    cfg = None if is_backbone else config_for(saved, named, *sections, options=options)
    exportable = _exportable(saved, cfg, request)
    whole = bool(exportable.config)
    inputs = calibration_inputs(saved, cfg, request.data, whole) if request.int8 else []
    model, error = checked_graph(exportable)
    onnx.helper.set_model_props(model, _metadata(saved, cfg, exportable))
    say(f"At {len(SIZES)} sizes, ONNX Runtime is within {error:.1e} of PyTorch in float32.")
    if not request.int8:
        return model.SerializeToString()
    if cfg and exportable.config:
        return scored_int8(model, exportable, inputs, cfg, request.data, request.max_loss)
    return backbone_int8(model, inputs)
