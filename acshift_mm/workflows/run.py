"""One run of ``train`` or ``test``, from the flags to metrics.json."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..backbones.presets import block_kind, preset, random_start_note, type_name
from ..errors import InputError
from ..runs.checkpoints import last_checkpoint, refuse_starting_weights
from ..runs.configs import apply_options, backbone_owner, load_config
from ..runs.job import TASK_FLAGS, Job, Outcome
from ..runs.messages import is_first_rank, say
from ..runs.metrics import write_metrics
from ..runs.ranks import check_launcher
from ..runs.speed import keep_freed_memory
from ..runs.start import check_start, set_weights, weights_of
from ..runs.stored_config import follow_checkpoint
from ..runs.swap import OURS, describe, identity, replace_backbone, swap
from ..tasks import get_task, refuse_flags, task_name
from ..weights.read import read_checkpoint, record_of


def _work_dir(cfg: Config, job: Job) -> Path:
    """By default, runs that differ in kind do not overwrite one another."""
    if chosen := job.work_dir or job.cfg_options.get("work_dir"):
        return Path(chosen)
    name = [Path(cfg.filename).stem, job.backbone, "demo" if job.demo else None]
    folder = Path(cfg.get("work_dir") or Path("work_dirs", "_".join(filter(None, name))))
    return folder if job.training else folder / "test"


def _choose_checkpoint(cfg: Config, job: Job) -> None:
    """Set ``load_from``, and ``resume`` where there is something to resume."""
    if not job.training:
        cfg.update(load_from=job.checkpoint, resume=False)
    elif job.resume not in (None, "auto"):
        cfg.update(load_from=job.resume, resume=True)
    elif job.resume or (cfg.get("resume") and not cfg.get("load_from")):
        last = last_checkpoint(Path(cfg.work_dir))
        cfg.update(load_from=str(last) if last else cfg.get("load_from"), resume=bool(last))
        say(
            f"Resuming from {last}" if last else f"{cfg.work_dir} has no checkpoint: starting anew."
        )


def _choose_backbone(cfg: Config, job: Job, loaded: dict[str, Any] | None) -> list[str]:
    weights = job.backbone_weights
    if not loaded:
        if job.backbone:
            return swap(cfg, preset(job.backbone), weights)
        if weights:
            return set_weights(cfg, weights)
        backbone = backbone_owner(cfg).backbone
        bare = block_kind(backbone) and not (weights_of(backbone) or cfg.model.get("init_cfg"))
        return [random_start_note(backbone)] if bare and type_name(backbone) in OURS else []
    if weights and not cfg.resume:
        raise InputError(
            f"--backbone-weights would be overwritten by {cfg.load_from}. Leave one of them out."
        )
    changes = replace_backbone(cfg, preset(job.backbone)) if job.backbone else []
    asked = identity(backbone_owner(cfg).backbone)
    changes += follow_checkpoint(cfg, record_of(loaded), exactly=cfg.resume or not job.training)
    if job.backbone and asked != (needed := identity(backbone_owner(cfg).backbone)):
        raise InputError(
            f"{cfg.load_from} needs {describe(needed)}, not {job.backbone}. Leave out --backbone."
        )
    return changes


def _starting_weights(cfg: Config, job: Job, loaded: dict[str, Any] | None) -> str | None:
    if loaded and (cfg.resume or not job.training):
        return record_of(loaded).get("starting_weights")
    return cfg.get("load_from") or weights_of(backbone_owner(cfg).backbone)


def run(job: Job) -> Outcome:
    job = replace(job)
    if job.demo and (job.data_root or job.train_ann or job.val_ann):
        raise InputError("--demo draws its own data. Leave it out to use yours.")
    check_launcher(job.launcher)
    keep_freed_memory()
    cfg = load_config(job.config)
    name = task_name(cfg)
    task = get_task(name)
    refuse_flags(name, job, TASK_FLAGS)
    cfg.update(work_dir=str(_work_dir(cfg, job)), launcher=job.launcher)
    cfg.resume = cfg.get("resume", False)
    task.choose_data(cfg, job)
    apply_options(cfg, job.cfg_options)
    if job.seed is not None:
        apply_options(cfg, {"randomness.seed": job.seed})
    _choose_checkpoint(cfg, job)
    loaded = read_checkpoint(cfg.load_from) if cfg.get("load_from") else None
    if loaded:
        refuse_starting_weights(record_of(loaded), cfg.load_from)
    for change in _choose_backbone(cfg, job, loaded):
        say(change)
    # Once more, so that what the user typed also wins over what the backbone brought with it.
    apply_options(cfg, {k: v for k, v in job.cfg_options.items() if k.startswith("model.")})
    if job.training:
        check_start(cfg, task.NORM_EVAL_DEFAULT)
    cfg.starting_weights = _starting_weights(cfg, job, loaded)

    outcome = task.run(cfg, job, loaded and dict(meta=loaded["meta"]))
    if is_first_rank():
        path = write_metrics(
            Path(cfg.work_dir),
            outcome,
            task=name,
            config=cfg.filename,
            cfg_options=job.cfg_options,
            backbone=backbone_owner(cfg).backbone,
            starting_weights=cfg.starting_weights,
            checkpoint=last_checkpoint(Path(cfg.work_dir)) if job.training else job.checkpoint,
        )
        say(f"\n{outcome.summary}\nMetrics: {path}")
    return outcome
