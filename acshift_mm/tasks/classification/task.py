"""Train and test an mmpretrain config."""

from pathlib import Path

import torch
from mmengine.config import Config
from torch import nn

from ...backbones.weights import backbone_in
from ...checkpoint.read import Checkpoint, Settings
from ...config.job import Job
from ...config.plan import Plan
from ...data.given_images import Picture
from ...data.image_check import spread
from ...engine.dataset_images import check_dataset_images
from ...engine.device import current_device, on_cuda
from ...engine.metrics import Outcome
from ...engine.mmengine_run import runner_for, train_or_test
from ...engine.runner import SafeRunner
from ...engine.speed import runs_channels_last
from ...engine.work_dir import WorkDir
from ...messages import table
from .configured import point_at_data
from .data import check_data
from .demo import draw_dataset, use_demo_recipe
from .hits import HitsHook
from .infer import infer as infer
from .predictor import Classifier, onnx_classifier
from .predictor import exportable as exportable
from .sources import find_source, read_source

HEADLINE = {"accuracy/top1": "top-1"}
WHOLE_BY_DEFAULT = True
HUB_TAG = "image-classification"
FLAGS = ("backbone", "backbone_weights", "amp", "compile", "auto_scale_lr", "launcher", "top_k")


class _Runner(SafeRunner):
    def choose_layout(self, model: nn.Module) -> None:
        if runs_channels_last(backbone := backbone_in(model)):
            backbone.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def onnx_model(self, path: Path, plan: Plan) -> nn.Module:
        return onnx_classifier(path, plan.cfg, current_device())


def predictor(cfg: Config, checkpoint: Checkpoint, device: str, score_thr: float) -> Classifier:
    return Classifier(cfg, checkpoint, device)


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    images = read_source(
        str(find_source(job.data_root or Path(), "train", training=True)), "train"
    ).images
    chosen = (images[index] for index in spread(range(len(images)), count))
    return [Path(each) if isinstance(each, str) else each[..., ::-1].copy() for each in chosen]


def choose_data(cfg: Config, job: Job) -> None:
    cfg.default_scope = "mmpretrain"
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        draw_dataset(job.data_root)
    point_at_data(cfg, job)
    if job.demo:
        use_demo_recipe(cfg)


def _as_fractions(scores: Settings) -> dict[str, float]:
    """mmpretrain gives per cent."""
    return {name: value / 100 for name, value in scores.items() if isinstance(value, float)}


def _summarize(metrics: dict[str, float]) -> str:
    return table([[name, f"{value:.4f}"] for name, value in metrics.items()] or [["No scores."]])


def run(plan: Plan, work_dir: WorkDir) -> Outcome:
    classes, data = check_data(plan)
    for loop in ("train", "val", "test"):
        if loader := plan.cfg.get(f"{loop}_dataloader"):  # As mmpretrain's tools do.
            loader.setdefault("collate_fn", dict(type="default_collate"))
            loader.setdefault("persistent_workers", bool(loader.get("num_workers")))
            if on_cuda():
                loader.setdefault("pin_memory", True)
    runner = runner_for(plan, work_dir, _Runner)
    if not data:
        check_dataset_images(runner, plan)
    if hits := HitsHook() if plan.compared else None:
        runner.register_hook(hits)
    outcome = train_or_test(runner, classes, _summarize, _as_fractions)
    if hits:
        outcome.facts["jackknife"] = hits.jackknife(*HEADLINE)
    outcome.facts["data"] = data
    return outcome
