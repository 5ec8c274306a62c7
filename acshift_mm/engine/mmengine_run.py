"""Carry out a plan on mmengine's ``Runner``, for the tasks that use one."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

from mmengine.registry import OPTIMIZERS

from ..compat.half_features import around_feature_extraction
from ..config.pipelines import read_with_our_loader
from ..config.plan import OUR_HOOKS, Plan
from ..config.schedule import WARM_UP_KEY, cut_warm_up
from ..config.values import refuse
from ..errors import ImageError, InputError, first_line
from ..messages import say
from ..tree import Settings, dicts_in
from .checkpointing import best_checkpoints
from .curves import training_curves
from .dataset_images import find_trained_on
from .hooks import HealthHook, ProgressHook
from .metrics import Outcome
from .precision import asks_for_amp, extract_in_half, use_amp
from .runner import SafeRunner
from .speed import compile_backbone
from .work_dir import WorkDir


@contextmanager
def building(plan: Plan, work_dir: WorkDir) -> Iterator[None]:
    """Turn what a library raises on a wrong setting, before the run starts, into one line."""
    try:
        yield
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or work_dir.has_started:
            raise
        raise InputError(
            f"The settings of {plan.cfg.filename} cannot be built: {type(error).__name__}: "
            f"{first_line(error)}."
        ) from error


def _check_optimizer(wrapper: Settings) -> None:
    """Name an unknown type, of which mmengine says only that None is not callable."""
    kind = (wrapper.get("optimizer") or {}).get("type")
    with OPTIMIZERS.switch_scope_and_registry(None) as registry:
        if isinstance(kind, str) and not registry.get(kind):
            refuse("optim_wrapper.optimizer.type", kind, "a registered optimiser, such as AdamW")


def _fit_warm_up(runner: SafeRunner, plan: Plan) -> None:
    """Cut a warm-up of over a third of the run to a tenth, on other data or at another length."""
    cfg, job, steps = plan.cfg, plan.job, runner.max_iters
    cfg.pop(WARM_UP_KEY, None)
    if any(re.fullmatch(r"param_scheduler(.*\.end)?", key) for key in job.cfg_options):
        return
    if plan.resuming and plan.saved:  # The run keeps the warm-up that it began with.
        longest, length = 0.0, plan.saved.record.config.get(WARM_UP_KEY)
    else:
        is_adapted = job.data_root or job.train_ann or job.epochs or job.batch_size
        longest, length = max(steps / 3, 2), max(steps // 10, 2) if is_adapted else None
    if type(length) is int and cut_warm_up(cfg, len(runner.train_dataloader), longest, length):
        cfg[WARM_UP_KEY], runner.param_schedulers = length, deepcopy(cfg.param_scheduler)
        say(f"The warm-up is cut to {length} of the run's {steps} steps.")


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
    with building(plan, work_dir):
        runner = kind.for_plan(plan, work_dir)
        if job.training:
            _check_optimizer(cfg.optim_wrapper)
            _fit_warm_up(runner, plan)
        getattr(runner, "val_loop" if job.training else "test_loop")  # It is built on first use.
    if job.compile:
        compile_backbone(runner.backbone)
    if job.amp and not job.training:
        around_feature_extraction(runner.model, extract_in_half)
    return runner


def train_or_test(
    runner: SafeRunner,
    plan: Plan,
    headline: dict[str, str],
    summarize: Callable[[dict[str, float]], str],
    as_fractions: Callable[[Settings], dict[str, float]] = dict,
) -> Outcome:
    plan.trained_on = find_trained_on(runner, plan)
    facts: Settings = dict(classes=plan.classes, seed=runner.seed)
    facts |= dict(trained_on=len(plan.trained_on)) if plan.trained_on else {}
    facts["parameters"] = sum(parameter.numel() for parameter in runner.model.parameters())
    if runner.optim_wrapper is None:
        metrics = as_fractions(runner.test())
        history = plan.checkpoint.meta if plan.checkpoint else {}
        curves = partial(training_curves, history, headline, as_fractions)
        return Outcome(metrics, facts, summarize(metrics), sections=[curves])
    try:
        with building(plan, runner.directory):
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
    history = progress.history() | dict(epoch=runner.epoch)
    curves = partial(training_curves, history, headline, as_fractions)
    return Outcome(metrics, facts, summary, runner.final_checkpoint, sections=[curves])
