"""Detections as JSON and as pictures."""

from collections import Counter

import pycocotools.mask as rle
from mmdet.visualization import DetLocalVisualizer
from mmengine.config import Config

from ...checkpoint.read import Checkpoint, Settings
from ...config.pipelines import loader_in, read_with_our_loader
from ...config.stored import pipeline_of
from ...data.given_images import Picture, to_rgb_image
from ...engine.inference import Inference, Report, check_inputs, write_reports
from .pictures import draw, resize_mask
from .predictor import Detections, Detector


def _objects(found: Detections, classes: list[str]) -> list[Settings]:
    objects, masks = [], found.sample.pred_instances.get("masks")
    for index, (x1, y1, x2, y2) in enumerate(found.boxes.tolist()):
        entry: Settings = {"class": classes[found.labels[index]]}
        entry["score"] = float(found.scores[index])
        entry["bbox"] = [round(side, 2) for side in (x1, y1, x2 - x1, y2 - y1)]
        if masks is not None:
            mask = rle.encode(resize_mask(masks[index], found.shape))
            entry["segmentation"] = dict(size=mask["size"], counts=mask["counts"].decode())
        objects.append(entry)
    return objects


def infer(cfg: Config, checkpoint: Checkpoint, request: Inference, device: str) -> None:
    read_with_our_loader(cfg)
    loader = loader_in(pipeline_of(cfg))
    check_inputs(request, loader.raw)
    detector, visualizer = (
        Detector(cfg, checkpoint, device, request.score_thr),
        DetLocalVisualizer(),
    )
    visualizer.dataset_meta = detector.dataset_meta
    checkpoint.free_tensors()

    def report(picture: Picture) -> Report:
        (found,) = detector.predict([picture])
        drawn = draw(visualizer, to_rgb_image(picture, loader.ignores_exif), found.sample, 0)
        objects = _objects(found, detector.classes)
        counts = Counter(entry["class"] for entry in objects)
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
        return Report(dict(objects=objects), drawn, listed)

    write_reports(request, report)
