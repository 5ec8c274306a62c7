"""A trained detector on single images."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.models import BaseDetector
from mmdet.registry import DATASETS, MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import mask2bbox
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from torch import Tensor

from ...compat.agnostic_nms import keep_agnostic
from ...config.pipelines import classes_for_inference, loader_in, metainfo_of, with_our_loader
from ...data.given_images import Picture
from ...saved.model import SavedModel
from ...saved.pipeline import pipeline_of
from ...tasks.detection.classes import head_size, palette_for, size_heads
from ...tasks.detection.pictures import reduced_shape, resize_mask
from ...tree import Settings, dicts_in, paths_in
from ..predictor import Predictor, prepared

_USUAL_THRESHOLD = 0.3


class Detections:
    """One image's objects: ``boxes`` as x1, y1, x2, y2 in its pixels, ``scores``, ``labels`` and
    ``masks``. ``sample`` holds them as they were made, which for a large photo is smaller.

    With a gallery, ``names`` has each object's name or None, and ``distances`` how far each person
    is from the gallery's nearest photo. Other objects have NaN there.
    """

    names: list[str | None] | None = None
    distances: np.ndarray | None = None

    def __init__(self, sample: DetDataSample, shape: tuple[int, int]) -> None:
        found, self.sample, self.shape = sample.pred_instances, sample, shape
        boxes = found.get("bboxes")
        if "masks" in found and (boxes is None or not boxes.any()):  # SOLO predicts no boxes.
            boxes = mask2bbox(found.masks)
        scale = torch.tensor([shape[1] / sample.ori_shape[1], shape[0] / sample.ori_shape[0]] * 2)
        self.boxes: np.ndarray = (boxes * scale).numpy()
        self.scores: np.ndarray = found.scores.numpy()
        self.labels: np.ndarray = found.labels.numpy()

    @cached_property
    def masks(self) -> np.ndarray | None:
        """Return K×H×W booleans, made on first use, or None if the detector has no masks."""
        if (made := self.sample.pred_instances.get("masks")) is None:
            return None
        return np.array([resize_mask(m, self.shape) for m in made], bool).reshape(-1, *self.shape)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Detections(boxes={self.boxes!r}, scores={self.scores!r}, labels={self.labels!r})"


def names_and_colours(cfg: Config, saved: SavedModel) -> Settings:
    count = len(saved.classes) or head_size(cfg.model)
    configured = metainfo_of(cfg, count, DATASETS)
    count = max(count, head_size(cfg.model)) if saved.record.config else count
    classes = classes_for_inference(saved, configured, count)
    stored = saved.checkpoint.meta.get("dataset_meta")
    sources = (configured, stored if isinstance(stored, dict) else {})
    palettes = (palette_for(classes, each.get("palette"), each.get("classes")) for each in sources)
    return dict(classes=classes, palette=next(filter(None, palettes), "random"))


def trained_detector(cfg: Config, saved: SavedModel, device: str) -> BaseDetector:
    """Return the mmdet model. ``cfg`` gets the size of its heads, if another program saved it."""
    if saved.classes and not saved.record.config:
        size_heads(cfg.model, len(saved.classes))
    keep_agnostic(dicts_in(cfg.model))
    with DefaultScope.overwrite_default_scope("mmdet"):
        # A detector writes its `train_cfg` and `test_cfg` into the settings of its heads.
        return saved.network(lambda: MODELS.build(deepcopy(cfg.model)), cfg, device)


def _set_threshold(model: Settings, wanted: float | None) -> float:
    """Make the detector give all that scores above ``wanted``, and return the threshold."""
    threshold = _USUAL_THRESHOLD if wanted is None else wanted
    for path, part in paths_in(model.get("test_cfg")):
        for key in {"score_thr", "filter_thr"} & part.keys() if "rpn" not in path else ():
            if part[key] > threshold:
                part[key] = part[key] if wanted is None else wanted
            elif path == "rcnn.":  # R-CNN then makes no masks for what is not reported.
                part[key] = threshold
    return threshold


class Detector(Predictor[Detections]):
    """A detector that takes images one by one: padding to one size would change the results."""

    def __init__(
        self, cfg: Config, saved: SavedModel, device: str, score_thr: float | None
    ) -> None:
        steps, self.score_thr = pipeline_of(cfg), _set_threshold(cfg.model, score_thr)
        with DefaultScope.overwrite_default_scope("mmdet"), saved.building():
            self._reading = loader_in(steps).reading
            self._pipelines = [Compose(with_our_loader(steps, arrays)) for arrays in (False, True)]
        self.model: BaseDetector = trained_detector(cfg, saved, device)
        self.dataset_meta = names_and_colours(cfg, saved)
        self.classes = self.dataset_meta["classes"]

    def network_input(self, picture: Picture) -> Tensor:
        item = prepared(picture, *self._pipelines)
        return self.model.data_preprocessor(pseudo_collate([item]))["inputs"]

    def _detect(self, picture: Picture) -> Detections:
        """Detect objects. mmdet makes masks at the photo's size, so it is told a reduced one."""
        item = prepared(picture, *self._pipelines)
        sample = item["data_samples"]
        height, width = shape = sample.ori_shape[:2]
        told = reduced_shape(shape, least_pixels=item["inputs"][0].numel())
        if told != (height, width) and "scale_factor" in sample:
            across, down = sample.scale_factor[:2]
            factors = (across * width / told[1], down * height / told[0])
            sample.set_metainfo(dict(ori_shape=told, scale_factor=factors))
        (sample,) = self.model.test_step(pseudo_collate([item]))
        found = sample.pred_instances.cpu()
        kept = found.scores > self.score_thr
        sample.pred_instances = found if kept.all() else found[kept]
        return Detections(sample, (height, width))

    @torch.no_grad()
    def predict(self, pictures: Sequence[Picture]) -> list[Detections]:
        return list(map(self._detect, pictures))
