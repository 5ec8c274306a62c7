"""What ``load``, ``infer`` and ``export`` do with a detector."""

from collections import Counter
from dataclasses import replace
from functools import partial
from math import isnan
from pathlib import Path

import pycocotools.mask as rle
from mmdet.visualization import DetLocalVisualizer
from mmengine.config import Config
from torch import nn

from ...config.job import Job
from ...config.pipelines import loader_in
from ...data.given_images import Picture, to_rgb_image
from ...data.image_check import spread
from ...errors import InputError
from ...saved.model import SavedModel
from ...saved.pipeline import pipeline_of
from ...tasks.detection.pictures import draw, resize_mask
from ...tasks.detection.sources import training_paths
from ...tree import Settings
from ..exportable import Exportable
from ..inference import Inference, Report, Reporter, naming_from, write_reports
from ..predictor import Predictor
from ..runtime import OnnxNetwork
from .naming import NamingDetector
from .onnx_detector import OnnxDetector
from .predictor import Detections, Detector

FLAGS = ("score_thr", "reid", "gallery", "max_distance", "reid_classes")
predictor = Detector


def _objects(found: Detections, classes: list[str]) -> list[Settings]:
    objects, masks = [], found.sample.pred_instances.get("masks")
    for index, (x1, y1, x2, y2) in enumerate(found.boxes.tolist()):
        entry: Settings = {"class": classes[found.labels[index]]}
        entry["score"] = float(found.scores[index])
        entry["bbox"] = [round(side, 2) for side in (x1, y1, x2 - x1, y2 - y1)]
        if found.names and found.distances is not None and not isnan(found.distances[index]):
            entry.update(name=found.names[index], distance=float(found.distances[index]))
        if masks is not None:
            mask = rle.encode(resize_mask(masks[index], found.shape))
            entry["segmentation"] = dict(size=mask["size"], counts=mask["counts"].decode())
        objects.append(entry)
    return objects


def _caption(entry: Settings) -> str:
    return f"{entry['name']} ({entry['distance']:.2f})" if entry.get("name") else entry["class"]


def infer(cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
    loader = loader_in(pipeline_of(cfg))
    naming = naming_from(request.reid, request.gallery, request.max_distance, request.reid_classes)
    for folder in request.gallery:
        if request.out_dir.resolve().is_relative_to(folder.expanduser().resolve()):
            raise InputError(f"--out-dir is in the gallery {folder}. Name a folder outside it.")

    def report(model: Predictor, visualizer: DetLocalVisualizer, picture: Picture) -> Report:
        (found,) = model.predict([picture])
        objects = _objects(found, model.classes)
        found.sample.pred_instances.label_names = list(map(_caption, objects))
        drawn = draw(visualizer, to_rgb_image(picture, loader.ignores_exif), found.sample, 0)
        counts = Counter(entry.get("name") or entry["class"] for entry in objects)
        listed = ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
        return Report(dict(objects=objects), drawn, listed)

    def make_reporter() -> Reporter:
        detector, visualizer = Detector(cfg, saved, device, request.score_thr), DetLocalVisualizer()
        visualizer.dataset_meta = detector.dataset_meta
        saved.checkpoint.free_tensors()
        model = NamingDetector(detector, naming, request.device) if naming else detector
        return partial(report, model, visualizer)

    write_reports(request, loader.raw, make_reporter)


def exportable(cfg: Config, saved: SavedModel) -> Exportable:
    from .export import whole_detector  # It needs the onnx extra.

    return whole_detector(cfg, saved)


def from_onnx(cfg: Config, network: OnnxNetwork) -> nn.Module:
    return OnnxDetector(network, cfg.model)


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    job = replace(job, ignore_exif=job.ignore_exif or loader_in(pipeline_of(cfg)).ignores_exif)
    return list(map(Path, spread(sorted(training_paths(job)), count)))
