"""Carry out a plan on mmengine's ``Runner``, for the tasks that use one."""

from collections.abc import Callable

from ..compat.half_features import around_feature_extraction
from ..config.pipelines import read_with_our_loader
from ..config.plan import OUR_HOOKS, Plan
from ..errors import ImageError
from ..tree import Settings, dicts_in
from .checkpointing import best_checkpoints
from .dataset_images import find_trained_on
from .hooks import HealthHook, ProgressHook
from .metrics import Outcome
from .precision import asks_for_amp, extract_in_half, use_amp
from .runner import SafeRunner
from .speed import compile_backbone
from .work_dir import WorkDir


def runner_for(plan: Plan, work_dir: WorkDir, kind: type[SafeRunner]) -> SafeRunner:
    """Build a runner with the flags applied, and without the loops that the job does not need."""
    cfg, job = plan.cfg, plan.job
    if job.training and asks_for_amp(plan):
        use_amp(cfg.optim_wrapper)
    if job.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    if job.training:
        plan.own_test.settle(cfg)
        cfg.merge_from_dict({f"default_hooks.{k}": dict(type=v) for k, v in OUR_HOOKS.items()})
    else:
        unused = ["train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler"]
        cfg.update(dict.fromkeys([*unused, "val_dataloader", "val_cfg", "val_evaluator"]))
        for name in OUR_HOOKS:
            (cfg.get("default_hooks") or {}).pop(name, None)
    for node in dicts_in([cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]):
        if node.get("num_workers") == 0:
            node.persistent_workers = False
    read_with_our_loader(cfg)
    runner = kind.for_plan(plan, work_dir)
    if job.compile:
        compile_backbone(runner.backbone)
    if job.amp and not job.training:
        around_feature_extraction(runner.model, extract_in_half)
    return runner


def train_or_test(
    runner: SafeRunner,
    plan: Plan,
    summarize: Callable[[dict[str, float]], str],
    as_fractions: Callable[[Settings], dict[str, float]] = dict,
) -> Outcome:
    plan.trained_on = find_trained_on(runner, plan)
    facts: Settings = dict(classes=plan.classes, seed=runner.seed)
    facts |= dict(trained_on=len(plan.trained_on)) if plan.trained_on else {}
    facts["parameters"] = sum(parameter.numel() for parameter in runner.model.parameters())
    if runner.optim_wrapper is None:
        metrics = as_fractions(runner.test())
        return Outcome(metrics, facts, summarize(metrics))
    try:
        runner.train()
    except ImageError as error:
        runner.save_between_steps()
        raise ImageError(
            f"{error} {runner.directory.last_good()} Replace or remove the image, and add --resume."
        ) from error
    progress = runner.hook(ProgressHook)
    facts.update(steps=progress.steps, train_seconds=round(progress.seconds, 1))
    if shares := runner.hook(HealthHook).shares.mean():
        facts["branch_shares"] = shares
    metrics = as_fractions(progress.metrics or {})
    summary = summarize(metrics)
    if runner.train_loop.stop_training:
        summary = f"Stopped early, after {progress.steps} steps.\n{summary}"
    for metric, best in best_checkpoints(runner, progress.validations).items():
        scores = as_fractions(best["metrics"])
        facts.setdefault("best", {})[metric] = best | dict(metrics=scores)
        summary += f"\n\nBest by {metric}: {best['checkpoint']}\n{summarize(scores)}"
    return Outcome(metrics, facts, summary, runner.final_checkpoint)
