"""Train and test an mmpretrain config."""

from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from ...backbones.skeleton import ResNetSkeleton
from ...runs.checkpoints import classes_of, make_record
from ...runs.job import Job, Outcome
from ...runs.messages import table
from ...runs.runner import runner_for
from .data import check_data, point_at_data
from .demo import draw_dataset, use_demo_recipe
from .infer import infer as infer
from .infer import whole_model as whole_model

NORM_EVAL_DEFAULT = False
HEADLINE = {"accuracy/top1": "top-1"}
FLAGS = ("backbone", "backbone_weights", "amp", "compile", "auto_scale_lr", "launcher", "top_k")


def choose_data(cfg: Config, job: Job) -> None:
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        draw_dataset(job.data_root)
    point_at_data(cfg, job)
    if job.demo:
        use_demo_recipe(cfg)


def run(cfg: Config, job: Job, loaded: dict[str, Any] | None) -> Outcome:
    classes, data = check_data(cfg, job, classes_of(loaded) if loaded else None)
    for loop in ("train", "val", "test"):
        if loader := cfg.get(f"{loop}_dataloader"):  # As mmpretrain's tools do.
            loader.setdefault("collate_fn", dict(type="default_collate"))
    runner = runner_for(cfg, job)
    known = (
        isinstance(runner.backbone, ResNetSkeleton) or type(runner.backbone).__name__ == "ResNet"
    )
    if known and not runner.distributed:  # DDP has already laid out its buckets.
        runner.backbone.to(memory_format=torch.channels_last)
    if job.training:
        classes = classes or runner.train_dataloader.dataset.metainfo.get("classes", [])
        runner.record = make_record(cfg, "classification", classes, cfg.starting_weights)
    scores = runner.train_and_score() if job.training else runner.test()
    # mmpretrain gives per cent.
    metrics = {name: value / 100 for name, value in scores.items() if isinstance(value, float)}
    summary = table([[name, f"{value:.4f}"] for name, value in metrics.items()] or [["No scores."]])
    return Outcome(metrics, dict(data=data, classes=classes, **runner.facts()), summary)
