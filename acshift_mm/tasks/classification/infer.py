"""Classify image files."""

from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from mmengine.config import Config
from mmengine.dataset import Compose, default_collate
from mmengine.registry import init_default_scope
from mmpretrain.registry import MODELS

from ...runs.checkpoints import classes_of
from ...runs.files import atomic, write_json
from ...runs.inference import Inference, load_for_inference, pipeline_of
from ...runs.messages import say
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


def _classes(cfg: Config, checkpoint: dict[str, Any]) -> list[str]:
    return classes_of(checkpoint) or list(map(str, range(head_size(cfg.model))))


def whole_model(cfg: Config, checkpoint: dict[str, Any], source: str) -> Any:
    init_default_scope("mmpretrain")
    size_head(cfg, len(_classes(cfg, checkpoint)))
    cfg.model.setdefault("data_preprocessor", cfg.get("data_preprocessor"))
    return load_for_inference(MODELS.build(cfg.model), checkpoint, source)


@torch.no_grad()
def infer(cfg: Config, checkpoint: dict[str, Any], request: Inference) -> None:
    model, classes = whole_model(cfg, checkpoint, request.checkpoint), _classes(cfg, checkpoint)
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
