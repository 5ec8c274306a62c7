"""A trained classifier on images, in PyTorch or from its ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmpretrain.models import ClsHead, ImageClassifier, MultiLabelClsHead
from mmpretrain.registry import DATASETS, MODELS
from torch import Tensor

from ...backbones.family import type_name
from ...checkpoint.read import Checkpoint, Settings
from ...config.metadata import config_to_run, input_notes
from ...config.pipelines import classes_for_inference, metainfo_of
from ...config.stored import pipeline_of
from ...data.given_images import Picture
from ...engine.exportable import Exportable
from ...engine.predictor import Predictor, load_for_inference
from ...engine.runtime import OnnxNetwork
from .configured import trained_classes
from .data import head_size, size_head
from .dataset import CIFAR_SIZE, has_loading, with_loading

_BATCH = 32


@dataclass
class Classification:
    """``scores`` has one per class, and ``label`` is the index of the highest."""

    label: int
    score: float
    scores: np.ndarray


class _Logits(OnnxNetwork):
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return self.run(images)


def _is_multi_label(cfg: Config) -> bool:
    head = cfg.model.get("head")
    return bool(head) and issubclass(MODELS.get(type_name(head)) or object, MultiLabelClsHead)


def onnx_classifier(path: Path, cfg: Config, device: str) -> BaseModel:
    """mmpretrain's base heads have no weights, and only turn logits into scores."""
    head = ClsHead()
    if _is_multi_label(cfg):
        head = MultiLabelClsHead(thr=cfg.model.head.get("thr"), topk=cfg.model.head.get("topk"))
    preprocessor = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor")
    return ImageClassifier(_Logits(path, device), head=head, data_preprocessor=preprocessor).eval()


class Classifier(Predictor[Classification]):
    def __init__(self, cfg: Config, checkpoint: Checkpoint, device: str) -> None:
        steps, trained = pipeline_of(cfg), trained_classes(checkpoint)
        count = len(trained or ()) or head_size(cfg.model)
        with DefaultScope.overwrite_default_scope("mmpretrain"):
            configured = metainfo_of(cfg, count, DATASETS)
            classes = classes_for_inference(trained, checkpoint.source, configured, count)
            # A head may have been trained with spare rows.
            rows = max(len(checkpoint.state_dict.get("head.fc.weight", ())), count)
            self.classes = classes + list(map(str, range(count, rows)))
            size_head(cfg, rows)
            cfg.model.setdefault("data_preprocessor", cfg.get("data_preprocessor"))
            self._for_files = Compose(with_loading(steps))
            self._for_arrays = Compose(with_loading(steps, arrays=True))
            if checkpoint.onnx:
                self.model = onnx_classifier(checkpoint.onnx, cfg, device)
            else:
                self.model = load_for_inference(MODELS.build(cfg.model), checkpoint, device)

    def _item(self, picture: Picture) -> Settings:
        if isinstance(picture, Path):
            return self._for_files(dict(img_path=str(picture)))
        return self._for_arrays(dict(img=picture))

    def network_input(self, picture: Picture) -> Tensor:
        return self.model.data_preprocessor(default_collate([self._item(picture)]))["inputs"]

    @torch.no_grad()
    def predict(self, pictures: Sequence[Picture]) -> list[Classification]:
        rows = []
        for start in range(0, len(pictures), _BATCH):
            items = map(self._item, pictures[start : start + _BATCH])
            for _, alike in groupby(items, lambda item: item["inputs"].shape):
                samples = self.model.test_step(default_collate(list(alike)))
                rows += [sample.pred_score.cpu().numpy() for sample in samples]
        return [Classification(int(row.argmax()), float(row.max()), row) for row in rows]


def exportable(cfg: Config, checkpoint: Checkpoint) -> Exportable:
    classifier = Classifier(cfg, checkpoint, "cpu")
    notes = input_notes(cfg) | dict(classes=classifier.classes)
    notes["activation"] = "sigmoid" if _is_multi_label(cfg) else "softmax"
    if not has_loading(pipeline_of(cfg)) and not notes["resize"]:
        notes["resize"] = dict(size=CIFAR_SIZE, interpolation="area", antialias=True)
    return Exportable(classifier.model, ["logits"], notes, config_to_run(cfg))
