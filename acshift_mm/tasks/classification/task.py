"""Train and test an mmpretrain config."""

from functools import partial
from pathlib import Path

import torch
from mmengine.config import Config
from torch import nn

from ...backbones.weights import backbone_in
from ...config.job import RECIPE_FLAGS, Job
from ...config.plan import Plan
from ...engine.dataset_images import check_dataset_images
from ...engine.device import on_cuda
from ...engine.metrics import Outcome
from ...engine.mmengine_run import runner_for, train_or_test
from ...engine.predictions import PredictionsHook
from ...engine.runner import SafeRunner
from ...engine.speed import runs_channels_last
from ...engine.work_dir import WorkDir
from ...messages import table
from ...tree import Settings
from . import report
from .configured import is_multi_label, point_at_data
from .data import check_data
from .demo import draw_dataset, use_demo_recipe

HEADLINE = {"accuracy/top1": "top-1"}
FLAGS = (
    *("backbone", "backbone_weights", "amp", "compile", "auto_scale_lr", "launcher"),
    *("split", *RECIPE_FLAGS),
)


class _Runner(SafeRunner):
    def choose_layout(self, model: nn.Module) -> None:
        if runs_channels_last(backbone := backbone_in(model)):
            backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def choose_data(cfg: Config, job: Job) -> None:
    cfg.default_scope = "mmpretrain"
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        draw_dataset(job.data_root)
    point_at_data(cfg, job)
    if job.demo:
        use_demo_recipe(cfg)


def _as_fractions(scores: Settings) -> dict[str, float]:
    return {name: value / 100 for name, value in scores.items() if isinstance(value, float)}


def _summarize(metrics: dict[str, float]) -> str:
    return table([[name, f"{value:.4f}"] for name, value in metrics.items()] or [["No scores."]])


def run(plan: Plan, work_dir: WorkDir) -> Outcome:
    data = check_data(plan)
    for loop in ("train", "val", "test"):
        if loader := plan.cfg.get(f"{loop}_dataloader"):  # As mmpretrain's tools do.
            loader.setdefault("collate_fn", dict(type="default_collate"))
            loader.setdefault("persistent_workers", bool(loader.get("num_workers")))
            if on_cuda():
                loader.setdefault("pin_memory", True)
    runner = runner_for(plan, work_dir, _Runner)
    if not data:
        check_dataset_images(runner, plan)
    runner.register_hook(predictions := PredictionsHook(report.Classified.of))
    outcome = train_or_test(runner, plan, HEADLINE, _summarize, _as_fractions)
    if predictions.kept and not is_multi_label(plan.cfg):
        dataset = (runner.val_dataloader if plan.job.training else runner.test_dataloader).dataset
        outcome.sections.append(partial(report.sections, predictions.kept, dataset, plan.classes))
    outcome.facts["data"] = data
    return outcome
