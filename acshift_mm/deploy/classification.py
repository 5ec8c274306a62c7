"""What ``load``, ``infer`` and ``export`` do with a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from matplotlib.font_manager import findfont
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmpretrain.models import ClsHead, ImageClassifier, MultiLabelClsHead
from mmpretrain.registry import DATASETS, MODELS
from PIL import ImageDraw, ImageFont, ImageOps
from PIL.Image import Image
from torch import Tensor, nn

from ..config.job import Job
from ..config.pipelines import classes_for_inference, loader_in, metainfo_of
from ..data.given_images import Picture, to_rgb_image
from ..data.image_check import spread
from ..data.split import DEFAULT_SHARE
from ..saved.model import SavedModel
from ..saved.pipeline import pipeline_of
from ..tasks.classification.configured import is_multi_label
from ..tasks.classification.data import head_size, size_head
from ..tasks.classification.dataset import CIFAR_SIZE, has_loading, read_dataset, with_loading
from ..tasks.classification.sources import find_source, named_source
from ..tree import Settings
from .exportable import Exportable
from .inference import Inference, Report, write_reports
from .metadata import config_to_run, input_notes
from .predictor import Predictor, prepared
from .runtime import OnnxNetwork

FLAGS = ("top_k",)
_BATCH, _PICTURE_SIZE = 32, (500, 500)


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
            self._reading = loader_in(steps).reading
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


predictor = Classifier


def _draw(image: Image, best: list[Settings]) -> Image:
    text = "\n".join(f"{found['score']:.2f}  {found['class'][:50]}" for found in best[:3])
    font = ImageFont.truetype(findfont("DejaVu Sans"), max(image.width // 32, 10))
    canvas = ImageDraw.Draw(image, "RGBA")
    _, _, right, bottom = canvas.multiline_textbbox((4, 4), text, font)
    canvas.rectangle((0, 0, right + 4, bottom + 4), (0, 0, 0, 160))
    canvas.multiline_text((4, 4), text, "white", font)
    return image


def infer(cfg: Config, saved: SavedModel, request: Inference, device: str) -> None:
    loader = loader_in(pipeline_of(cfg))

    def report(classifier: Classifier, picture: Picture) -> Report:
        scores = classifier.predict([picture])[0].scores
        best: list[Settings] = [
            {"class": classifier.classes[label], "label": label, "score": float(scores[label])}
            for label in (-scores).argsort(kind="stable")[: request.top_k].tolist()
        ]
        image = to_rgb_image(picture, loader.ignores_exif)
        image = ImageOps.pad(image, _PICTURE_SIZE) if isinstance(picture, Path) else image
        summary = f"{best[0]['class']} ({best[0]['score']:.2f})"
        return Report(dict(classes=best), _draw(image, best), summary)

    write_reports(request, loader.raw, lambda: partial(report, Classifier(cfg, saved, device)))


def exportable(cfg: Config, saved: SavedModel) -> Exportable:
    classifier = Classifier(cfg, saved, "cpu")
    notes = input_notes(cfg) | dict(classes=classifier.classes)
    notes["activation"] = "sigmoid" if is_multi_label(cfg) else "softmax"
    if not has_loading(pipeline_of(cfg)) and not notes["resize"]:
        notes["resize"] = dict(size=CIFAR_SIZE, interpolation="area", antialias=True)
    return Exportable(classifier.model, ["logits"], notes, config_to_run(cfg))


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    source = find_source(job.data_root or Path(), "train")
    is_split = named_source(job.data_root or Path(), "val")
    share = 0.0 if is_split else job.split or DEFAULT_SHARE
    images = read_dataset(str(source), "train", held_out=share).images
    chosen = (images[index] for index in spread(range(len(images)), count))
    return [Path(each) if isinstance(each, str) else each[..., ::-1].copy() for each in chosen]
