"""Classify image files."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.model import BaseModel
from mmengine.registry import init_default_scope
from mmpretrain.registry import MODELS

from ...checkpoint.read import Checkpoint
from ...config.preprocessing import preprocessing_of
from ...config.stored import pipeline_of
from ...engine.inference import Exportable, Inference, load_for_inference
from ...files import atomic, write_json
from ...messages import say
from .data import head_size, size_head
from .dataset import load, without_loading


def _draw(image: Path, best: list[dict[str, Any]], path: Path) -> None:
    figure = Figure((5, 5), layout="constrained")
    panel = figure.subplots()
    panel.imshow(load(str(image), from_files=True)["img"][..., ::-1])
    lines = (f"{found['score']:.2f}  {found['class'][:50]}" for found in best[:3])
    panel.set_title("\n".join(lines), loc="left", parse_math=False)
    panel.axis("off")
    with atomic(path) as partial:
        figure.savefig(partial, format="jpeg")


def _classes(cfg: Config, checkpoint: Checkpoint) -> list[str]:
    return checkpoint.classes or list(map(str, range(head_size(cfg.model))))


def _load_classifier(cfg: Config, checkpoint: Checkpoint) -> BaseModel:
    init_default_scope("mmpretrain")
    size_head(cfg, len(_classes(cfg, checkpoint)))
    cfg.model.setdefault("data_preprocessor", cfg.get("data_preprocessor"))
    return load_for_inference(MODELS.build(cfg.model), checkpoint)


def exportable(cfg: Config, checkpoint: Checkpoint) -> Exportable:
    model = _load_classifier(cfg, checkpoint)
    return Exportable(model, "logits", preprocessing_of(cfg), dict(classes=checkpoint.classes))


@torch.no_grad()
def infer(cfg: Config, checkpoint: Checkpoint, request: Inference) -> None:
    model, classes = _load_classifier(cfg, checkpoint), _classes(cfg, checkpoint)
    steps, from_files = without_loading(pipeline_of(cfg))
    for path in request.images:  # Before any work, so that a bad file loses none.
        load(str(path), from_files)
    pipeline, results = Compose(steps), []
    for number, path in enumerate(request.images, 1):
        (sample,) = model.test_step(default_collate([pipeline(load(str(path), from_files))]))
        scores, labels = sample.pred_score.topk(min(request.top_k, len(classes)))
        pairs = zip(labels.tolist(), scores.tolist(), strict=True)
        best = [{"class": classes[label], "label": label, "score": s} for label, s in pairs]
        picture = request.out_dir / f"{number}_{path.stem}.jpg"
        _draw(path, best, picture)
        results.append(dict(image=str(path), picture=str(picture), classes=best))
        say(f"[{number}/{len(request.images)}] {path}: {best[0]['class']} ({best[0]['score']:.2f})")
    write_json(request.out_dir / "predictions.json", results)
    say(f"Pictures and predictions.json are in {request.out_dir}")
