"""Detect objects in image files."""

from collections import Counter
from typing import Any

import mmcv
import numpy as np
import pycocotools.mask as rle
import torch
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmdet.visualization import DetLocalVisualizer
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope

from ...checkpoint.read import Checkpoint
from ...config.loading import dicts_in
from ...config.stored import pipeline_of
from ...engine.inference import Inference, load_for_inference
from ...errors import InputError
from ...files import write_json
from ...messages import say
from .data import size_heads
from .pictures import color_type_of, draw


def _objects(instances: Any, classes: list[str], threshold: float) -> list[dict[str, Any]]:
    instances, objects = instances[instances.scores > threshold].cpu(), []
    for index, label in enumerate(instances.labels.tolist()):
        x1, y1, x2, y2 = instances.bboxes[index].tolist()
        found: dict[str, Any] = {"class": classes[label], "score": float(instances.scores[index])}
        found["bbox"] = [round(side, 2) for side in (x1, y1, x2 - x1, y2 - y1)]
        if "masks" in instances:
            mask = rle.encode(np.asfortranarray(instances.masks[index].numpy().astype(np.uint8)))
            found["segmentation"] = dict(size=mask["size"], counts=mask["counts"].decode())
            if x1 == x2:  # SOLO predicts no boxes.
                found["bbox"] = rle.toBbox(mask).tolist()
        objects.append(found)
    return objects


@torch.no_grad()
def infer(cfg: Config, checkpoint: Checkpoint, request: Inference) -> None:
    init_default_scope("mmdet")
    if classes := checkpoint.classes:
        size_heads(cfg.model, len(classes))
    else:
        count = next(head.num_classes for head in dicts_in(cfg.model) if "num_classes" in head)
        classes = [str(label) for label in range(count)]
    model = load_for_inference(MODELS.build(cfg.model), checkpoint)
    steps = pipeline_of(cfg)
    pipeline, color_type = Compose(steps), color_type_of(steps)
    for path in request.images:  # Before any work, so that a bad file loses none.
        content = path.read_bytes()
        if not content or mmcv.imfrombytes(content, "grayscale") is None:
            raise InputError(f"{path} cannot be read as an image.")
    visualizer = DetLocalVisualizer()
    visualizer.dataset_meta = dict(classes=classes, palette="random")
    results = []
    for number, path in enumerate(request.images, 1):
        batch = pseudo_collate([pipeline(dict(img_path=str(path), img_id=number))])
        sample = model.test_step(batch)[0]
        picture = request.out_dir / f"{number}_{path.stem}.jpg"
        draw(visualizer, sample, picture, request.score_thr, color_type)
        objects = _objects(sample.pred_instances, classes, request.score_thr)
        results.append(dict(image=str(path), picture=str(picture), objects=objects))
        counts = Counter(found["class"] for found in objects)
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
        say(f"[{number}/{len(request.images)}] {path}: {listed}")
    write_json(request.out_dir / "predictions.json", results)
    say(f"Pictures and predictions.json are in {request.out_dir}")
