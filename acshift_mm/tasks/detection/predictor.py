"""A trained detector on single images."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.registry import DATASETS, MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import mask2bbox
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DefaultScope
from torch import Tensor

from ...checkpoint.read import Checkpoint, Settings
from ...config.pipelines import classes_for_inference, metainfo_of, with_our_loader
from ...config.stored import pipeline_of
from ...data.given_images import Picture
from ...engine.predictor import Predictor, load_for_inference
from .classes import head_size, palette_for, size_heads
from .onnx_detector import OnnxDetector
from .pictures import reduced_shape, resize_mask


class Detections:
    """One image's objects: ``boxes`` as x1, y1, x2, y2 in its pixels, ``scores``, ``labels`` and
    ``masks``. ``sample`` holds them as they were made, which for a large photo is smaller.
    """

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
        """K×H×W of bool, made on first use. None where the detector has no masks."""
        if (made := self.sample.pred_instances.get("masks")) is None:
            return None
        return np.array([resize_mask(m, self.shape) for m in made], bool).reshape(-1, *self.shape)

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"Detections(boxes={self.boxes!r}, scores={self.scores!r}, labels={self.labels!r})"


def _names_and_colours(cfg: Config, checkpoint: Checkpoint) -> Settings:
    count = len(checkpoint.classes or ()) or head_size(cfg.model)
    configured = metainfo_of(cfg, count, DATASETS)
    classes = classes_for_inference(checkpoint.classes, checkpoint.source, configured, count)
    stored = checkpoint.meta.get("dataset_meta") or {}
    stored = stored if isinstance(stored, dict) else {}
    palettes = (
        palette_for(classes, m.get("palette"), m.get("classes")) for m in (configured, stored)
    )
    return dict(classes=classes, palette=next(filter(None, palettes), "random"))


class Detector(Predictor[Detections]):
    """Images go in one by one, because padding to a common size would change the results."""

    def __init__(self, cfg: Config, checkpoint: Checkpoint, device: str, score_thr: float) -> None:
        steps, self.score_thr = pipeline_of(cfg), score_thr
        self.dataset_meta = _names_and_colours(cfg, checkpoint)
        self.classes = self.dataset_meta["classes"]
        if checkpoint.classes:
            size_heads(cfg.model, len(self.classes))
        # R-CNN then makes no masks for what is not reported.
        rcnn = (cfg.model.get("test_cfg") or {}).get("rcnn")
        if isinstance(rcnn, dict) and rcnn.get("score_thr", 1) < score_thr:
            rcnn["score_thr"] = score_thr
        with DefaultScope.overwrite_default_scope("mmdet"):
            self._for_files = Compose(with_our_loader(steps, arrays=False))
            self._for_arrays = Compose(with_our_loader(steps, arrays=True))
            if checkpoint.onnx:
                self.model = OnnxDetector(checkpoint.onnx, cfg.model, device).eval()
            else:
                self.model = load_for_inference(MODELS.build(cfg.model), checkpoint, device)

    def _item(self, picture: Picture) -> Settings:
        if isinstance(picture, Path):
            return self._for_files(dict(img_path=str(picture), img_id=0))
        return self._for_arrays(dict(img=picture, img_id=0))

    def network_input(self, picture: Picture) -> Tensor:
        return self.model.data_preprocessor(pseudo_collate([self._item(picture)]))["inputs"]

    def _detect(self, picture: Picture) -> Detections:
        """mmdet makes every mask as large as it is told that the photo is. So it is told of one
        that is no larger than the network's input or than our pictures.
        """
        item = self._item(picture)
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
