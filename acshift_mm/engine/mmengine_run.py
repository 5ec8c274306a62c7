"""Carry out a plan on mmengine's ``Runner``, for the tasks that use one."""

from collections.abc import Callable

from ..checkpoint.read import Settings
from ..config.loading import dicts_in
from ..config.pipelines import read_with_our_loader
from ..config.plan import Plan
from ..errors import ImageError
from .checkpointing import best_checkpoints
from .metrics import Outcome, Probe
from .precision import asks_for_amp, extract_features_in_half, use_amp
from .runner import SafeRunner
from .speed import compile_backbone
from .work_dir import WorkDir

_PROBED_IMAGES = 8


def runner_for(plan: Plan, work_dir: WorkDir, kind: type[SafeRunner]) -> SafeRunner:
    """Applies the flags, and leaves out the loops that the job does not need."""
    cfg, job = plan.cfg, plan.job
    if job.training and asks_for_amp(plan):
        use_amp(cfg.optim_wrapper)
    if job.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    unused = ["test_dataloader", "test_cfg", "test_evaluator"]
    if not job.training:
        unused = ["train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler"]
        unused += ["val_dataloader", "val_cfg", "val_evaluator"]
    if job.training and cfg.get("val_dataloader"):
        # The config that is saved with the run then tests on the data that it was scored on.
        cfg.test_dataloader, cfg.test_evaluator = cfg.val_dataloader, cfg.val_evaluator
    else:
        cfg.update(dict.fromkeys(unused))
    for node in dicts_in([cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]):
        if node.get("num_workers") == 0:
            node.persistent_workers = False
    read_with_our_loader(cfg)
    if plan.onnx:
        cfg.custom_hooks = None  # They may want the weights.
    runner = kind.from_cfg(cfg)
    if plan.onnx:
        runner.model = runner.onnx_model(plan.onnx, plan)
    runner.attach(work_dir, None if plan.onnx else plan.checkpoint, plan.resuming, plan)
    if job.compile:
        compile_backbone(runner.backbone)
    if job.amp and not job.training:
        extract_features_in_half(runner.model)
    return runner


def _probe(runner: SafeRunner) -> Probe[Settings]:
    batches, images = [], 0
    for batch in runner.val_dataloader:
        batches.append(batch)
        if (images := images + len(batch["inputs"])) >= _PROBED_IMAGES:
            break
    return Probe(runner.model.eval().test_step, batches, images)


def train_or_test(
    runner: SafeRunner,
    classes: list[str],
    summarize: Callable[[dict[str, float]], str],
    as_fractions: Callable[[Settings], dict[str, float]] = dict,
) -> Outcome:
    """``classes`` is empty where only the data set knows them."""
    facts: Settings = dict(classes=classes, seed=runner.seed)
    facts["parameters"] = sum(parameter.numel() for parameter in runner.model.parameters())
    if runner.optim_wrapper is None:
        metrics = as_fractions(runner.test())
        return Outcome(metrics, facts, summarize(metrics))
    classes = classes or runner.train_dataloader.dataset.metainfo.get("classes", [])
    facts["classes"] = runner.classes = classes
    try:
        runner.train()
    except ImageError as error:
        runner.save_between_steps()
        raise ImageError(
            f"{error} {runner.directory.last_good()} Replace or remove the image, and add --resume."
        ) from error
    progress = runner.progress
    facts.update(steps=progress.steps, train_seconds=round(progress.seconds, 1))
    if shares := runner.health.shares.mean():
        facts["branch_shares"] = shares
    metrics = as_fractions(progress.metrics or {})
    summary = summarize(metrics)
    if runner.train_loop.stop_training:
        summary = f"Stopped early, after {progress.steps} steps.\n{summary}"
    for metric, best in best_checkpoints(runner, progress.validations).items():
        scores = as_fractions(best["metrics"])
        facts.setdefault("best", {})[metric] = best | dict(metrics=scores)
        summary += f"\n\nBest by {metric}: {best['checkpoint']}\n{summarize(scores)}"
    probe = _probe(runner) if metrics and runner.plan and runner.plan.compared else None
    return Outcome(metrics, facts, summary, runner.final_checkpoint, probe)
