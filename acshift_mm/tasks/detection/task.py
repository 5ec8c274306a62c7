"""Train and test an mmdet config."""

from collections.abc import Callable
from pathlib import Path

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from torch import nn

from ...checkpoint.read import Checkpoint
from ...compat import mmcv_ops
from ...compat.coco_prints import quiet_reading
from ...config.job import TASK_FLAGS, Job
from ...config.loading import dicts_in
from ...config.pipelines import loader_in
from ...config.plan import Plan
from ...config.stored import pipeline_of
from ...data.given_images import Picture
from ...data.image_check import spread
from ...engine.dataset_images import check_dataset_images
from ...engine.device import current_device
from ...engine.exportable import Exportable
from ...engine.metrics import Outcome
from ...engine.mmengine_run import runner_for, train_or_test
from ...engine.precision import asks_for_amp
from ...engine.runner import SafeRunner
from ...engine.work_dir import WorkDir
from ...errors import InputError
from ...messages import say
from .channels_last import use_channels_last
from .coco_file import CocoFile
from .data import check_data
from .datasets import files_for, point_at_data, scores_masks
from .demo import draw_dataset, use_demo_recipe
from .infer import infer as infer
from .metric import class_table, coco_metrics, save_detections_in, summarize
from .onnx_detector import OnnxDetector
from .pictures import PictureHook
from .predictor import Detector

HEADLINE = {"coco/bbox_mAP": "box AP", "coco/segm_mAP": "mask AP"}
WHOLE_BY_DEFAULT = False
HUB_TAG = "object-detection"
FLAGS = (*TASK_FLAGS, "score_thr")


class _Runner(SafeRunner):
    def choose_layout(self, model: nn.Module) -> None:
        if get_device() == "cpu":
            use_channels_last(model)

    def onnx_model(self, path: Path, plan: Plan) -> nn.Module:
        model = OnnxDetector(path, plan.cfg.model, current_device())
        if scores_masks(plan.cfg, "test") and "masks" not in model.network.outputs:
            raise InputError(
                f"The config scores masks, and {path} gives none. Use the config that it was "
                "trained with."
            )
        return model


def choose_data(cfg: Config, job: Job) -> None:
    cfg.default_scope = "mmdet"
    if job.demo:
        job.data_root = Path(cfg.work_dir, "demo_data")
        job.show_dir = job.show_dir or Path(cfg.work_dir, "predictions")
        draw_dataset(job.data_root)
        use_demo_recipe(cfg)
    point_at_data(cfg, job)


def predictor(cfg: Config, checkpoint: Checkpoint, device: str, score_thr: float) -> Detector:
    return Detector(cfg, checkpoint, device, score_thr)


def exportable(cfg: Config, checkpoint: Checkpoint) -> Exportable:
    from .export import whole_detector  # It needs the onnx extra.

    return whole_detector(cfg, checkpoint)


def training_images(cfg: Config, job: Job, count: int) -> list[Picture]:
    ignore_exif = job.ignore_exif or loader_in(pipeline_of(cfg)).ignores_exif
    reading = dict(masks=False, scored=False, crowds_as_objects=job.crowds_as_objects)
    annotations, images = files_for(job, "train", Path())
    file = CocoFile(annotations, images, ignore_exif=ignore_exif, **reading)
    return list(map(Path, spread(sorted(file.image_paths()), count)))


def _warn_of_long_warm_up(cfg: Config, steps: int) -> None:
    for scheduler in dicts_in(cfg.get("param_scheduler")):
        warm_up = "start_factor" in scheduler and not scheduler.get("by_epoch", True)
        if warm_up and scheduler.get("end", 0) > steps / 3:
            say(
                f"Warning: the warm-up takes {scheduler.end} steps, and the run has {steps}. Train "
                "for more epochs, or shorten the warm-up in param_scheduler. That of "
                "mask_rcnn_acnet_r50_fpn_quick.py suits a hundred images or more."
            )


@quiet_reading()
def run(
    plan: Plan, work_dir: WorkDir, prepare: Callable[[list[str]], Hook] | None = None
) -> Outcome:
    """``prepare`` gets the data's classes, may still change the model, and adds a hook."""
    cfg, job = plan.cfg, plan.job
    if job.training and asks_for_amp(plan) and get_device() == "cpu" and not mmcv_ops.in_use():
        raise InputError(
            "On a CPU, mixed precision is bfloat16, which compiled mmcv lacks. Leave out --amp and "
            "AmpOptimWrapper."
        )
    classes, data, checked = check_data(plan)
    hook = prepare(classes) if prepare else None
    runner, loop = runner_for(plan, work_dir, _Runner), "val" if job.training else "test"
    if hook:
        runner.register_hook(hook)
    if job.show_dir:
        ignore_exif = loader_in(cfg[f"{loop}_dataloader"]).ignores_exif
        runner.register_hook(PictureHook(job.show_dir, ignore_exif))
    if not checked:
        check_dataset_images(runner, plan)
    if job.training:
        _warn_of_long_warm_up(cfg, runner.max_iters)
    metrics = []
    if cfg.get(f"{loop}_evaluator"):
        save_detections_in(work_dir.path, evaluator := getattr(runner, f"{loop}_evaluator"))
        metrics = coco_metrics(evaluator)
    if plan.compared and metrics:
        metrics[0].keep_matches()
    outcome = train_or_test(runner, classes, summarize)
    if plan.compared and metrics:
        outcome.facts["jackknife"] = metrics[0].jackknife()
    if len(metrics) == 1 and (per_class := metrics[0].per_class):
        outcome.facts["class_aps"] = per_class
        which = "Of the last checkpoint:\n" if "best" in outcome.facts else ""
        outcome.summary += f"\n\n{which}{class_table(per_class)}"
    if loop in data:
        scored = data[loop]["scored"] = len(getattr(runner, f"{loop}_dataloader").dataset)
        if scored != data[loop].get("size", scored):
            outcome.summary += f"\nScored on a subset: {scored} of {data[loop]['size']} images."
        outcome.summary = "\n".join([outcome.summary, *data[loop].get("warnings", ())])
    if job.show_dir:
        outcome.summary += f"\nPictures: {job.show_dir}"
    outcome.facts.update(data=data, ops="bridge" if mmcv_ops.in_use() else "compiled")
    return outcome
