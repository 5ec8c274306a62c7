"""Classify image files."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.model import BaseModel
from mmengine.registry import init_default_scope
from mmpretrain.registry import DATASETS, MODELS
from PIL.Image import Image

from ...checkpoint.read import Checkpoint, Settings
from ...config.pipelines import classes_for_inference, loader_in, metainfo_of
from ...config.preprocessing import preprocessing_of
from ...config.stored import pipeline_of
from ...data.image_check import check_images
from ...data.images import read_image
from ...engine.inference import Exportable, Inference, load_for_inference
from ...files import atomic, write_json
from ...messages import say
from .configured import trained_classes
from .data import head_size, size_head
from .dataset import with_loading

_PICTURE_SIDE = 1000


def _draw(image: Image, best: list[Settings], path: Path) -> None:
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    figure = Figure((5, 5), layout="constrained")
    panel = figure.subplots()
    panel.imshow(image)
    lines = (f"{found['score']:.2f}  {found['class'][:50]}" for found in best[:3])
    panel.set_title("\n".join(lines), loc="left", parse_math=False)
    panel.axis("off")
    with atomic(path) as partial:
        figure.savefig(partial, format="jpeg")


def _load_classifier(cfg: Config, checkpoint: Checkpoint) -> tuple[BaseModel, list[str]]:
    init_default_scope("mmpretrain")
    trained = trained_classes(checkpoint)
    count = len(trained or ()) or head_size(cfg.model)
    configured = metainfo_of(cfg, count, DATASETS)
    classes = classes_for_inference(trained, checkpoint.source, configured, count)
    # A head may have been trained with spare rows.
    rows = max(len(checkpoint.state_dict.get("head.fc.weight", ())), count)
    size_head(cfg, rows)
    cfg.model.setdefault("data_preprocessor", cfg.get("data_preprocessor"))
    model = load_for_inference(MODELS.build(cfg.model), checkpoint)
    return model, classes + list(map(str, range(count, rows)))


def exportable(cfg: Config, checkpoint: Checkpoint) -> Exportable:
    model, classes = _load_classifier(cfg, checkpoint)
    return Exportable(model, "logits", preprocessing_of(cfg), dict(classes=classes))


@torch.no_grad()
def infer(cfg: Config, checkpoint: Checkpoint, request: Inference) -> None:
    steps = pipeline_of(cfg)
    loader = loader_in(steps)
    check_images(request.images, decode=True, raw=loader.raw)  # So that a bad file loses no work.
    model, classes = _load_classifier(cfg, checkpoint)
    pipeline, results = Compose(with_loading(steps)), []
    for number, path in enumerate(request.images, 1):
        (sample,) = model.test_step(default_collate([pipeline(dict(img_path=str(path)))]))
        scores, labels = sample.pred_score.topk(min(request.top_k, len(classes)))
        pairs = zip(labels.tolist(), scores.tolist(), strict=True)
        best = [{"class": classes[label], "label": label, "score": s} for label, s in pairs]
        picture = request.out_dir / f"{number}_{path.stem}.jpg"
        _draw(read_image(path, loader.ignores_exif), best, picture)
        results.append(dict(image=str(path), picture=str(picture), classes=best))
        say(f"[{number}/{len(request.images)}] {path}: {best[0]['class']} ({best[0]['score']:.2f})")
    write_json(request.out_dir / "predictions.json", results)
    say(f"Pictures and predictions.json are in {request.out_dir}")
