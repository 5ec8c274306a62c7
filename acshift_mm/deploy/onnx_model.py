"""An ONNX file of ``export``, as a saved model that can be run but holds no state dict."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from mmengine.config import Config
from torch import nn

from ..checkpoint.fetch import fetch
from ..checkpoint.header import from_header
from ..checkpoint.read import META_KEY, Checkpoint, check_version
from ..errors import InputError
from ..saved.model import SavedModel
from ..saved.vetting import UnlistedError
from ..tree import Settings, dicts_in
from .runtime import OnnxNetwork
from .tasks import deployed, is_base_reid

# The first output tells the task, also of a file that has no record.
_TASKS = {"boxes": "detection", "logits": "classification", "embeddings": "reid"}
# These parts of the model's settings are built. The others only describe the file's graph.
_BUILT = ("data_preprocessor", "test_cfg")


def _first_release_record(texts: dict[str, str]) -> Settings:
    notes = {key: json.loads(text) for key, text in texts.items()}
    wanted = {key: notes[key] for key in ("mean", "std") if key in notes}
    order = dict(bgr_to_rgb=notes["channel_order"] == "RGB") if "channel_order" in notes else {}
    return dict(classes=notes.get("classes"), preprocessing=wanted | order)


def _read_graph(source: str | Path, path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        first = model.graph.output[0].name
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        raise InputError(f"{source} is not a whole ONNX file. Export or copy it again.") from error
    if first.startswith("stage"):
        raise InputError(f"{source} holds a backbone alone. Export it with --whole-model.")
    # The runtime would open the files that such tensors name.
    tensors = [
        *model.graph.initializer,
        *(a.t for node in model.graph.node for a in node.attribute),
    ]
    if first not in _TASKS or not model.metadata_props or any(t.external_data for t in tensors):
        raise InputError(f"{source} was not written by `acshift-mm export`, so it cannot be run.")
    return model


class OnnxModel(SavedModel):
    device = "cpu"  # ONNX Runtime's usual build has nothing else.

    def __init__(self, source: str | Path) -> None:
        self.graph = _read_graph(source, path := fetch(source))
        texts = {entry.key: entry.value for entry in self.graph.metadata_props}
        try:
            meta = from_header(texts.get(META_KEY, "{}"))
            meta = meta or {META_KEY: _first_release_record(texts)}
            if not is_base_reid(meta[META_KEY].get("config") or {}):
                meta[META_KEY]["task"] = _TASKS[self.graph.graph.output[0].name]
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{source} has other metadata than `acshift-mm export` writes."
            ) from error
        super().__init__(check_version(Checkpoint(str(source), {}, meta, path=path)))

    def output_settings(self) -> Settings:
        """Return the settings, emptying model parts that are neither built nor on the safe list."""
        settings = super().output_settings()
        model = settings["model"] = dict(settings["model"])
        for key in [key for key in model if key not in _BUILT]:
            try:
                self.vetted(dict(model={key: model[key]}))
            except UnlistedError:
                model[key] = {}
        return settings

    def config(self, *sections: str) -> Config:
        """Return the config. The file names no data, so scoring uses its task's usual data set."""
        cfg = super().config()
        if not sections or "test_dataloader" not in cfg:
            return cfg
        if is_base_reid(cfg):
            raise InputError("`test` scores mmdet's BaseReID from its checkpoint, not from ONNX.")
        if self.record.task == "detection":
            has_masks = len(self.graph.graph.output) > 3
            dataset = dict(type="CocoDataset", ann_file="annotations.json", test_mode=True)
            cfg.test_evaluator = dict(type="CocoMetric", metric=["bbox", "segm"][: 1 + has_masks])
        else:
            dataset = dict(type="LabelledImages", source="val", role="val")
            cfg.test_evaluator = dict(type="Accuracy", topk=(1, 5))
        sampler = dict(type="DefaultSampler", shuffle=False)
        cfg.merge_from_dict({"test_dataloader": dict(dataset=dataset, sampler=sampler)})
        cfg.test_cfg = {}
        return cfg

    def restrict(self, cfg: Config, changes: Sequence[str]) -> None:
        if changes:
            raise InputError(
                f"{changes[0]} does not apply to {self.source}: an ONNX file runs as it is."
            )
        cfg.custom_hooks = None  # They may want the weights.

    def network(self, build: Callable[[], nn.Module], cfg: Config, device: str) -> nn.Module:
        with self.building():
            if self.record.task == "detection":
                self._set_threshold(cfg)
            network = OnnxNetwork(self.graph.SerializeToString(), device)
            return deployed(cfg).from_onnx(cfg, network).eval()

    def _set_threshold(self, cfg: Config) -> None:
        """Give the graph ``cfg``'s score threshold, so that it makes only the masks in use."""
        parts = dicts_in(cfg.model.get("test_cfg"))
        wanted = [part["score_thr"] for part in parts if "score_thr" in part]
        for tensor in self.graph.graph.initializer:
            if tensor.name == "score_thr" and wanted:
                value = np.asarray(wanted[-1], np.float32)
                tensor.CopyFrom(onnx.numpy_helper.from_array(value, tensor.name))
