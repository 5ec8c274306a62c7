"""Train and test an mmdet config."""

from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device

from ...compat import mmcv_ops
from ...errors import InputError
from ...runs.checkpoints import classes_of, make_record
from ...runs.configs import dicts_in
from ...runs.job import TASK_FLAGS, Job, Outcome
from ...runs.messages import say
from ...runs.runner import runner_for
from .data import check_data, point_at_data
from .demo import draw_dataset, use_demo_recipe
from .infer import infer as infer
from .layout import use_channels_last
from .metric import summarize
from .pictures import PictureHook, color_type_of

NORM_EVAL_DEFAULT = True
HEADLINE = {"coco/bbox_mAP": "box AP", "coco/segm_mAP": "mask AP"}
FLAGS = (*TASK_FLAGS, "score_thr")


def choose_data(cfg: Config, job: Job) -> None:
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        job.show_dir = job.show_dir or Path(cfg.work_dir, "predictions")
        draw_dataset(job.data_root)
        use_demo_recipe(cfg)
    point_at_data(cfg, job)


def whole_model(cfg: Config, checkpoint: dict[str, Any], source: str) -> None:
    """A detector's heads need NMS and lists of boxes."""


def _warn_of_long_warm_up(cfg: Config, steps: int) -> None:
    for scheduler in dicts_in(cfg.get("param_scheduler")):
        warm_up = "start_factor" in scheduler and not scheduler.get("by_epoch", True)
        if warm_up and scheduler.get("end", 0) > steps / 3:
            say(
                f"Warning: the warm-up takes {scheduler.end} steps, and the run has {steps}. For a "
                "small data set, start from mask_rcnn_acnet_r50_fpn_quick.py."
            )


def run(cfg: Config, job: Job, loaded: dict[str, Any] | None) -> Outcome:
    if job.amp and job.training and get_device() == "cpu" and not mmcv_ops.in_use():
        raise InputError("On a CPU, --amp is bfloat16, which compiled mmcv lacks. Leave it out.")
    classes, data = check_data(cfg, job, classes_of(loaded) if loaded else None)
    cfg.default_scope = "mmdet"
    runner, loop = runner_for(cfg, job), "val" if job.training else "test"
    if get_device() == "cpu" and not runner.distributed:  # DDP has already laid out its buckets.
        use_channels_last(runner.model)
    if job.show_dir:
        color_type = color_type_of(cfg[f"{loop}_dataloader"])
        runner.register_hook(PictureHook(job.show_dir, color_type))
    if job.training:
        classes = classes or runner.train_dataloader.dataset.metainfo.get("classes", [])
        runner.record = make_record(cfg, "detection", classes, cfg.starting_weights)
        _warn_of_long_warm_up(cfg, runner.max_iters)
    metrics = runner.train_and_score() if job.training else runner.test()
    summary = summarize(metrics)
    if loop in data:
        scored = data[loop]["scored"] = len(getattr(runner, f"{loop}_dataloader").dataset)
        if scored != data[loop].get("size", scored):
            summary += f"\nScored on a subset: {scored} of {data[loop]['size']} images."
    if job.show_dir:
        summary += f"\nPictures: {job.show_dir}"
    ops = "bridge" if mmcv_ops.in_use() else "compiled"
    return Outcome(metrics, dict(data=data, classes=classes, ops=ops, **runner.facts()), summary)
