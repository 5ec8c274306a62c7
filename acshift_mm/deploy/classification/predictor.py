"""A trained classifier on images, in PyTorch or from its ONNX file."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmpretrain.models import ClsHead, ImageClassifier, MultiLabelClsHead
from mmpretrain.registry import DATASETS, MODELS
from torch import Tensor, nn

from ...backbones.family import type_name
from ...config.pipelines import classes_for_inference, metainfo_of
from ...data.given_images import Picture
from ...saved.model import SavedModel
from ...saved.pipeline import pipeline_of
from ...tasks.classification.data import head_size, size_head
from ...tasks.classification.dataset import with_loading
from ...tree import Settings
from ..predictor import Predictor, prepared
from ..runtime import OnnxNetwork

_BATCH = 32


@dataclass
class Classification:
    """One image's result: ``scores`` per class, the best ``label`` and its ``score``."""

    label: int
    score: float
    scores: np.ndarray


class _Logits(nn.Module):
    def __init__(self, network: OnnxNetwork) -> None:
        super().__init__()
        self.forward = network.run


def is_multi_label(cfg: Config) -> bool:
    head = cfg.model.get("head")
    return bool(head) and issubclass(MODELS.get(type_name(head)) or object, MultiLabelClsHead)


def from_onnx(cfg: Config, network: OnnxNetwork) -> nn.Module:
    """Wrap the network in a classifier whose weightless head turns logits into scores."""
    head = ClsHead()
    if network.notes.get("activation") == '"sigmoid"' or is_multi_label(cfg):
        head = MultiLabelClsHead(thr=cfg.model.head.get("thr"), topk=cfg.model.head.get("topk"))
    preprocessor = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor")
    return ImageClassifier(_Logits(network), head=head, data_preprocessor=preprocessor)


class Classifier(Predictor[Classification]):
    def __init__(
        self, cfg: Config, saved: SavedModel, device: str, score_thr: float | None = None
    ) -> None:
        steps, count = pipeline_of(cfg), len(saved.classes) or head_size(cfg.model)
        rows = max(len(saved.checkpoint.state_dict.get("head.fc.weight", ())), count)
        with DefaultScope.overwrite_default_scope("mmpretrain"), saved.building():
            self.classes = classes_for_inference(saved, metainfo_of(cfg, count, DATASETS), rows)
            size_head(cfg, len(self.classes))
            cfg.model.setdefault("data_preprocessor", cfg.get("data_preprocessor"))
            self._pipelines = [Compose(with_loading(steps, arrays)) for arrays in (False, True)]
            self.model: BaseModel = saved.network(lambda: MODELS.build(cfg.model), cfg, device)

    def _item(self, picture: Picture) -> Settings:
        return prepared(picture, *self._pipelines)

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
