"""Train and test an mmdet config."""

from functools import partial
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device
from torch import nn

from ...compat import mmcv_ops
from ...compat.agnostic_nms import keep_agnostic
from ...compat.coco_prints import quiet_reading
from ...compat.rounded_rois import keep_rois_exact
from ...config.job import TASK_FLAGS, Job
from ...config.pipelines import loader_in
from ...config.plan import Plan
from ...engine.dataset_images import check_dataset_images
from ...engine.metrics import Outcome
from ...engine.mmengine_run import runner_for, train_or_test
from ...engine.precision import asks_for_amp
from ...engine.predictions import PredictionsHook
from ...engine.runner import SafeRunner
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...output import Output
from ...tree import Settings, dicts_in
from . import report
from .channels_last import use_channels_last
from .data import check_data
from .datasets import datasets_of, point_at_data, scores_masks
from .demo import draw_dataset, use_demo_recipe
from .masks import gives_masks
from .metric import class_table, coco_metrics, save_detections_in, summarize
from .mistakes import Detected
from .pictures import PictureHook, picture_name

HEADLINE = {"coco/bbox_mAP": "box AP", "coco/segm_mAP": "mask AP"}
FLAGS = TASK_FLAGS


class _Runner(SafeRunner):
    def choose_layout(self, model: nn.Module) -> None:
        if get_device() == "cpu":
            use_channels_last(model)


def choose_data(cfg: Config, job: Job) -> None:
    cfg.default_scope = "mmdet"
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        job.show_dir = job.show_dir or Path(cfg.work_dir, "predictions")
        draw_dataset(job.data_root)
        use_demo_recipe(cfg)
    point_at_data(cfg, job)


def _claim_pictures(runner: SafeRunner, plan: Plan, loop: str, folder: Path) -> None:
    dataset = getattr(runner, f"{loop}_dataloader").dataset
    infos = list(map(dataset.get_data_info, range(len(dataset))))
    names = [picture_name(info["img_id"], info["img_path"]) for info in infos]
    runner.directory.claim_too(Output(folder, names, [info["img_path"] for info in infos]))
    loader = loader_in(plan.cfg[f"{loop}_dataloader"])
    runner.register_hook(PictureHook(folder, loader.ignores_exif))


@quiet_reading()
def run(plan: Plan, work_dir: WorkDir) -> Outcome:
    return run_checked(plan, work_dir, check_data(plan))


@quiet_reading()
def run_checked(plan: Plan, work_dir: WorkDir, data: Settings) -> Outcome:
    """Run a plan that ``check_data`` has fitted to its data, and given the facts ``data``."""
    cfg, job = plan.cfg, plan.job
    if job.training and asks_for_amp(plan) and get_device() == "cpu" and not mmcv_ops.in_use():
        raise InputError(
            "On a CPU, mixed precision is bfloat16, which compiled mmcv lacks. Leave out --amp and "
            "AmpOptimWrapper."
        )
    keep_agnostic(dicts_in(cfg.model))
    runner, loop = runner_for(plan, work_dir, _Runner), "val" if job.training else "test"
    if job.training and asks_for_amp(plan):
        keep_rois_exact(runner.model)
    if job.show_dir:
        _claim_pictures(runner, plan, loop, job.show_dir)
    if not any("size" in facts for facts in data.values()):
        check_dataset_images(runner, plan)
    if not job.training and scores_masks(cfg, loop) and not gives_masks(cfg.model):
        raise InputError(
            f"The config scores masks, and {job.checkpoint} gives none. Leave the config out, or "
            "use the one that it was trained with."
        )
    metrics = []
    if cfg.get(f"{loop}_evaluator"):
        save_detections_in(work_dir.path, evaluator := getattr(runner, f"{loop}_evaluator"))
        metrics = coco_metrics(evaluator)
    runner.register_hook(predictions := PredictionsHook(Detected.of))
    outcome = train_or_test(runner, plan, HEADLINE, summarize)
    if "size" in data.get(loop, ()) and len(datasets_of(cfg, loop)) == 1 and predictions.kept:
        mask_aps = metrics[0].per_class.get("segm", {}) if metrics else {}
        outcome.sections.append(partial(report.sections, plan, loop, predictions.kept, mask_aps))
    if len(metrics) == 1 and (per_class := metrics[0].per_class):
        outcome.facts["class_aps"] = per_class
        which = "Of the last checkpoint:\n" if "best" in outcome.facts else ""
        outcome.summary += f"\n\n{which}{class_table(per_class)}"
    if loop in data:
        scored = data[loop]["scored"] = len(getattr(runner, f"{loop}_dataloader").dataset)
        if scored != data[loop].get("size", scored):
            outcome.warnings.append(f"Scored on a subset: {scored} of {data[loop]['size']} images.")
        outcome.warnings += data[loop].get("warnings", ())
    if job.show_dir:
        outcome.summary += f"\nPictures: {job.show_dir}"
    outcome.facts.update(data=data, ops="bridge" if mmcv_ops.in_use() else "compiled")
    return outcome
