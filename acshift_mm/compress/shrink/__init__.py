"""Prune a trained detector and fine-tune it beside the original, within a loss of AP."""

import hashlib
import shutil
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import torch
from mmdet.models import BaseDetector
from mmengine.config import Config
from mmengine.registry import init_default_scope

from ...backbones.shrunk import changed_layers
from ...checkpoint.read import META_KEY, Checkpoint, read_checkpoint
from ...compat.coco_prints import quiet_reading
from ...config.follow import config_for
from ...config.job import Job
from ...config.loading import task_name
from ...config.pipelines import read_with_our_loader
from ...config.plan import Plan
from ...deploy.detection.predictor import names_and_colours, trained_detector
from ...engine.device import current_device
from ...engine.metrics import MAX_LOSS, Outcome
from ...engine.mmengine_run import building
from ...engine.ranks import on_first_rank
from ...engine.work_dir import WorkDir
from ...errors import InputError, format_list
from ...messages import is_first_rank
from ...saved.model import SCORING, TRAINING, SavedModel
from ...tasks.detection.channels_last import use_channels_last
from ...tasks.detection.data import check_data
from ...tasks.detection.masks import gives_masks
from ...tasks.detection.metric import DETECTIONS
from ...tasks.detection.task import HEADLINE
from ...tasks.run import planned, report
from ...tree import Settings
from .attempt import Attempt, Shrinker
from .budgets import best_of, search
from .costs import comparison, figures_of
from .images import batches_of
from .judging import Judge
from .parts import kept_modules
from .recipe import recipe
from .scoring import Scorer, hold_out
from .shipping import shipper_for

_TIMED_IMAGES = 8


def _read_original(source: str, config: str | None) -> tuple[Config, SavedModel]:
    saved = SavedModel.read(source)
    saved.checkpoint.extras = {}
    cfg = config_for(saved, config, *SCORING, *TRAINING, "log_processor")
    if task_name(cfg) != "detection" or "backbone" not in cfg.model:
        raise InputError(f"shrink takes a detector, and {source} is another kind of model.")
    if changed_layers(cfg.model):
        raise InputError(f"{source} is shrunk already. Give the detector that it was made from.")
    return cfg, saved


def _digest(checkpoint: Checkpoint) -> str:
    """Hash the weights, to recognise them under another path."""
    digest = hashlib.sha256()
    for _, tensor in sorted(checkpoint.state_dict.items()):
        digest.update(tensor.float().numpy().tobytes())
    return digest.hexdigest()[:16]


def _check_data(plan: Plan, original: Config, saved: SavedModel) -> Settings:
    assert plan.saved
    # So that the data takes their order.
    classes = plan.saved.classes = names_and_colours(original, saved)["classes"]
    data = check_data(plan)
    if gives_masks(original.model) and not gives_masks(plan.cfg.model):
        raise InputError(f"{saved.source} gives masks, and the data has none to fine-tune them on.")
    if plan.classes != classes:
        raise InputError(
            f"{saved.source} detects {format_list(classes)}, and the data has "
            f"{format_list(plan.classes)}. Train it on this data first, and shrink the result."
        )
    read_with_our_loader(plan.cfg)
    return data


def _teacher(plan: Plan, saved: SavedModel) -> BaseDetector:
    teacher = trained_detector(deepcopy(plan.cfg), saved, current_device())
    saved.checkpoint.free_tensors()
    if current_device() == "cpu":
        use_channels_last(teacher)
    return teacher


def _publish(best: Attempt, job: Job, work_dir: WorkDir) -> tuple[Plan, Outcome]:
    """Copy the attempt's config, checkpoint and detections into the work directory."""
    (cfg := deepcopy(best.plan.cfg)).work_dir = str(work_dir.path)
    work_dir.start(plan := replace(best.plan, cfg=cfg, job=job, resuming=False))
    if not (is_first_rank() and best.outcome.checkpoint):
        return plan, best.outcome
    made = read_checkpoint(best.outcome.checkpoint)
    path, meta = work_dir.path / made.path.name, made.meta | {META_KEY: None}
    work_dir.save_checkpoint(path, made.state_dict, meta, made.extras, last=True)
    for detections in made.path.parent.glob(f"{DETECTIONS}.*"):
        shutil.copy(detections, work_dir.path)
    return plan, replace(best.outcome, checkpoint=path)


def _compare(judge: Judge, best: Attempt, outcome: Outcome) -> None:
    """Add the figures of both detectors to ``outcome``."""
    batches = batches_of(judge.validation.loader.dataset, _TIMED_IMAGES)
    before, after = figures_of([judge.original, best.judged], batches)
    outcome.facts["shrink"].update(before=before, after=after, threads=torch.get_num_threads())
    runtime = "ONNX Runtime on the CPU" if "int8" in after else f"PyTorch on {current_device()}"
    note = f"Times are for one image in {runtime}, as the mean of {len(batches)} validation images."
    outcome.summary += f"\n\n{comparison(before, after)}\n{note}"


def _refusal(judge: Judge, best: Attempt, max_loss: float) -> str:
    lost = judge.losses(best.judged)
    key = max(lost, key=lost.__getitem__)
    return (
        f"No shrunk detector stays within {max_loss:g} of the original's AP. The closest, at a "
        f"budget of {best.budget:g}, loses {lost[key]:.3f} of {HEADLINE.get(key, key)}."
    )


@quiet_reading()
def shrink(
    source: str,
    config: str | None,
    job: Job,
    keep: Sequence[str],
    budget: float | None,
    max_loss: float | None,
) -> None:
    original, saved = _read_original(source, config)
    cfg, max_loss = recipe(original, source), MAX_LOSS if max_loss is None else max_loss
    cfg.shrink = dict(original=_digest(saved.checkpoint), keep=sorted(set(keep)))
    anew = replace(job, resume=None)  # It is the attempts that resume.
    with planned(anew, cfg, inputs=[saved.checkpoint.path]) as (plan, work_dir):
        init_default_scope("mmdet")
        data = _check_data(plan, original, saved)
        kept = kept_modules(teacher := _teacher(plan, saved), cfg.shrink.keep)
        with building(plan, work_dir):
            can_choose = budget is None and "size" in data.get("train", ())
            trained_on, held_out = hold_out(plan) if can_choose else (None, None)
            validation = Scorer(cfg.val_dataloader, cfg.val_evaluator)
            shipper = shipper_for(plan, teacher)
        judge = Judge(teacher, validation, held_out, shipper)
        attempt = Shrinker(plan, data, teacher, judge, kept, trained_on, bool(job.resume))
        tried = [attempt(budget)] if budget else search(attempt, max_loss)
        best = best_of(tried, max_loss)
        plan, outcome = _publish(best, anew, work_dir)
        listed = [dict(budget=a.budget, loss=a.loss, held_out_loss=a.held_out_loss) for a in tried]
        facts = dict(max_loss=max_loss, within_max_loss=best.loss <= max_loss, attempts=listed)
        outcome.facts["shrink"] = dict(plan.cfg.shrink, **facts)
        on_first_rank(lambda: _compare(judge, best, outcome))
        refusal = _refusal(judge, best, max_loss) if best.loss > max_loss else None
        outcome.warnings += [refusal] if refusal else []
        report(plan, work_dir, outcome)
    if refusal:
        raise InputError(
            f"{refusal} It is kept as {outcome.checkpoint}. Fine-tune for longer with "
            "--cfg-options train_cfg.max_epochs=N, or accept the loss with --resume --max-loss."
        )
