"""Detect objects in image files."""

from collections import Counter
from pathlib import Path

import pycocotools.mask as rle
import torch
from mmcv.transforms import Compose
from mmdet.registry import DATASETS, MODELS
from mmdet.structures import DetDataSample
from mmdet.visualization import DetLocalVisualizer
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.model import BaseModel
from mmengine.registry import init_default_scope

from ...checkpoint.read import Checkpoint, Settings
from ...config.pipelines import classes_for_inference, loader_in, metainfo_of, read_with_our_loader
from ...config.stored import pipeline_of
from ...data.image_check import check_images
from ...engine.inference import Inference, load_for_inference
from ...files import write_json
from ...messages import say
from .classes import head_size, palette_for, size_heads
from .pictures import draw, reduced_shape, resize_mask


def _detect(
    model: BaseModel, pipeline: Compose, path: Path, number: int
) -> tuple[DetDataSample, tuple[int, int]]:
    """Also returns the photo's height and width, where the sample's may be smaller.

    mmdet makes every mask as large as it is told that the photo is. So it is told of one that is
    no larger than the network's input or than our pictures.
    """
    item = pipeline(dict(img_path=str(path), img_id=number))
    sample = item["data_samples"]
    height, width = shape = sample.ori_shape[:2]
    told = reduced_shape(shape, least_pixels=item["inputs"][0].numel())
    if told != (height, width) and "scale_factor" in sample:
        across, down = sample.scale_factor[:2]
        factors = (across * width / told[1], down * height / told[0])
        sample.set_metainfo(dict(ori_shape=told, scale_factor=factors))
    return model.test_step(pseudo_collate([item]))[0], (height, width)


def _objects(
    sample: DetDataSample, shape: tuple[int, int], classes: list[str], threshold: float
) -> list[Settings]:
    instances, objects = sample.pred_instances.cpu(), []
    scale = torch.tensor([shape[1] / sample.ori_shape[1], shape[0] / sample.ori_shape[0]] * 2)
    for index in (instances.scores > threshold).nonzero()[:, 0].tolist():
        x1, y1, x2, y2 = (instances.bboxes[index] * scale).tolist()
        found: Settings = {"class": classes[int(instances.labels[index])]}
        found["score"] = float(instances.scores[index])
        found["bbox"] = [round(side, 2) for side in (x1, y1, x2 - x1, y2 - y1)]
        if "masks" in instances:
            mask = rle.encode(resize_mask(instances.masks[index], shape))
            found["segmentation"] = dict(size=mask["size"], counts=mask["counts"].decode())
            if x1 == x2:  # SOLO predicts no boxes.
                found["bbox"] = rle.toBbox(mask).tolist()
        objects.append(found)
    return objects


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


@torch.no_grad()
def infer(cfg: Config, checkpoint: Checkpoint, request: Inference) -> None:
    init_default_scope("mmdet")
    read_with_our_loader(cfg)
    steps = pipeline_of(cfg)
    loader = loader_in(steps)
    check_images(request.images, decode=True, raw=loader.raw)  # So that a bad file loses no work.
    visualizer = DetLocalVisualizer()
    visualizer.dataset_meta = _names_and_colours(cfg, checkpoint)
    classes = visualizer.dataset_meta["classes"]
    if checkpoint.classes:
        size_heads(cfg.model, len(classes))
    # R-CNN then makes no masks for what is not reported.
    rcnn = (cfg.model.get("test_cfg") or {}).get("rcnn")
    if isinstance(rcnn, dict) and rcnn.get("score_thr", 1) < request.score_thr:
        rcnn["score_thr"] = request.score_thr
    model = load_for_inference(MODELS.build(cfg.model), checkpoint)
    checkpoint.free_tensors()
    pipeline, results = Compose(steps), []
    for number, path in enumerate(request.images, 1):
        sample, shape = _detect(model, pipeline, path, number)
        picture = request.out_dir / f"{number}_{path.stem}.jpg"
        draw(visualizer, sample, picture, request.score_thr, loader.ignores_exif)
        objects = _objects(sample, shape, classes, request.score_thr)
        results.append(dict(image=str(path), picture=str(picture), objects=objects))
        counts = Counter(found["class"] for found in objects)
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
        say(f"[{number}/{len(request.images)}] {path}: {listed}")
    write_json(request.out_dir / "predictions.json", results)
    say(f"Pictures and predictions.json are in {request.out_dir}")
