"""Replace a trained detector's 3×3 convolutions by shifts, and fine-tune it beside the original."""

import hashlib
from collections.abc import Sequence
from copy import deepcopy

import torch
from mmdet.models import BaseDetector
from mmdet.registry import DATASETS
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope

from ...backbones.shrunk import replace_layers, set_widths, widths_of, without_shifts
from ...checkpoint.read import Checkpoint
from ...compat.coco_prints import quiet_reading
from ...compat.seeded_batches import seed_generators
from ...config.follow import config_for
from ...config.job import Job
from ...config.loading import task_name
from ...config.pipelines import read_with_our_loader
from ...config.plan import Plan
from ...data.image_check import spread
from ...deploy.detection.predictor import names_and_colours, trained_detector
from ...engine.device import current_device
from ...engine.metrics import Outcome
from ...engine.ranks import on_first_rank
from ...errors import InputError, format_list
from ...messages import is_first_rank, progress, say, table
from ...saved.model import SCORING, TRAINING, SavedModel
from ...tasks.detection import task
from ...tasks.detection.data import check_data
from ...tasks.detection.masks import gives_masks
from ...tasks.run import planned, report
from ...tree import Settings
from .costs import costs_of
from .fit import choose_layers, fit
from .recipe import recipe
from .teacher import TeacherHook

_FITTED_IMAGES, _TIMED_IMAGES = 96, 8
# Key in metrics.json: heading, unit and digits.
_COSTS = {
    "parameters": ("parameters (M)", 1e6, 1),
    "multiply_adds": ("multiply-adds (G)", 1e9, 1),
    "pytorch_ms": ("PyTorch (ms)", 1, 0),
    "onnxruntime_ms": ("ONNX Runtime, CPU (ms)", 1, 0),
}


def _read_original(source: str, config: str | None) -> tuple[Config, SavedModel]:
    saved = SavedModel.read(source)
    saved.checkpoint.extras = {}
    cfg = config_for(saved, config, *SCORING, *TRAINING, "log_processor")
    if task_name(cfg) != "detection" or "backbone" not in cfg.model:
        raise InputError(f"shrink takes a detector, and {source} is another kind of model.")
    if widths_of(cfg.model):
        raise InputError(f"{source} has shifts already. Give the detector that it was made from.")
    return cfg, saved


def _digest(checkpoint: Checkpoint) -> str:
    """Hash the weights, to recognise them under another path."""
    digest = hashlib.sha256()
    for _, tensor in sorted(checkpoint.state_dict.items()):
        digest.update(tensor.float().numpy().tobytes())
    return digest.hexdigest()[:16]


def _check_resumed(plan: Plan) -> None:
    if not (plan.resuming and plan.saved):
        return
    last, before = plan.saved.source, plan.saved.record.config.get("shrink")
    if not before:
        raise InputError(f"{last} is not from shrink. Choose another --work-dir.")
    names = dict(original="another CHECKPOINT", keep="another --keep", budget="another --budget")
    if changed := [name for key, name in names.items() if before[key] != plan.cfg.shrink[key]]:
        raise InputError(
            f"{last} was made with {changed[0]}. Resume with the same, or leave out --resume."
        )


def _batches(loader: ConfigDict, count: int) -> list[Settings]:
    """Return up to ``count`` batches of one image, spread over the data set."""
    dataset = DATASETS.build(loader.dataset)
    return [pseudo_collate([dataset[index]]) for index in spread(range(len(dataset)), count)]


def _as_photographed(batch: Settings) -> Settings:
    """Mark a sample unresized and unflipped: mosaics lack a scale, Cascade R-CNN cannot unflip."""
    meta = dict(ori_shape=tuple(batch["inputs"][0].shape[1:]), scale_factor=(1.0, 1.0), flip=False)
    batch["data_samples"][0].set_metainfo(meta)
    return batch


def _start_student(plan: Plan, teacher: BaseDetector) -> None:
    """Give the plan the shrunk model, and its weights in the place of the original's."""
    cfg, layers = plan.cfg, choose_layers(teacher, plan.cfg.shrink.keep)
    seed_generators("fit", cfg.get("randomness", {}).get("seed"))
    batches = _batches(cfg.train_dataloader, _FITTED_IMAGES)
    say(f"Fitting shifts to {len(layers)} convolutions, on {len(batches)} training images.")
    observed = progress(map(_as_photographed, batches), "Running the original", len(batches))
    fitted = on_first_rank(lambda: fit(teacher, layers, observed, cfg.shrink.budget))
    student = deepcopy(teacher)
    replace_layers(student, {student.get_submodule(name): new for name, new in fitted.items()})
    set_widths(cfg.model, {name: layer.width for name, layer in fitted.items()})
    assert plan.checkpoint
    plan.checkpoint.state_dict = student.cpu().state_dict()


def _comparison(before: Settings, after: Settings) -> str:
    rows = [["", "before", "after", "change"]]
    for key, label in task.HEADLINE.items():
        if key in before["metrics"] and key in after["metrics"]:
            old, new = before["metrics"][key], after["metrics"][key]
            rows.append([label, f"{old:.3f}", f"{new:.3f}", f"{new - old:+.3f}"])
    for key, (label, unit, digits) in _COSTS.items():
        if key in before:
            figures = (f"{each[key] / unit:.{digits}f}" for each in (before, after))
            rows.append([label, *figures, f"{after[key] / before[key]:.2f}×"])
    return table(rows)


def _compare(plan: Plan, hook: TeacherHook, outcome: Outcome) -> None:
    """Add the figures of both detectors to ``outcome``."""
    batches = _batches(plan.cfg.val_dataloader, _TIMED_IMAGES)
    saved = SavedModel.read(str(outcome.checkpoint))
    student = trained_detector(deepcopy(plan.cfg), saved, current_device())
    before, after = costs_of([hook.teacher, student], plan.cfg, batches)
    before, after = dict(before, metrics=hook.metrics), dict(after, metrics=outcome.metrics)
    outcome.facts["shrink"] = dict(
        plan.cfg.shrink, before=before, after=after, threads=torch.get_num_threads()
    )
    note = f"Costs are for one image, as the mean of {len(batches)} validation images."
    outcome.summary += f"\n\n{_comparison(before, after)}\n{note}"


@quiet_reading()
def shrink(source: str, config: str | None, job: Job, keep: Sequence[str], budget: float) -> None:
    original, saved = _read_original(source, config)
    cfg = recipe(original, source)
    cfg.shrink = dict(original=_digest(saved.checkpoint), keep=sorted(set(keep)), budget=budget)
    with planned(job, cfg, inputs=[saved.checkpoint.path]) as (plan, work_dir):
        _check_resumed(plan)
        init_default_scope("mmdet")
        assert plan.saved
        # So that the data takes their order.
        classes = plan.saved.classes = names_and_colours(original, saved)["classes"]
        data = check_data(plan)
        if gives_masks(original.model) and not gives_masks(cfg.model):
            raise InputError(f"{source} gives masks, and the data has none to fine-tune them on.")
        if plan.classes != classes:
            raise InputError(
                f"{source} detects {format_list(classes)}, and the data has "
                f"{format_list(plan.classes)}. Train it on this data first, and shrink the result."
            )
        original.model = without_shifts(deepcopy(cfg.model))
        plan.hooks.append(hook := TeacherHook(trained_detector(original, saved, current_device())))
        read_with_our_loader(cfg)
        if not plan.resuming:
            _start_student(plan, hook.teacher)
        outcome = task.run_checked(plan, work_dir, data)
        if is_first_rank():
            _compare(plan, hook, outcome)
        report(plan, work_dir, outcome)
