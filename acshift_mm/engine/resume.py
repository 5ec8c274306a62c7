"""Resume an mmengine run: weights, momenta and position are the checkpoint's, settings the plan's.

mmengine would also take the learning rate and the schedule from the checkpoint, whatever the config
says. Here the config's schedulers are stepped to the checkpoint's position instead, which repeats
an unchanged schedule exactly and applies a changed one.
"""

import re
import warnings
from collections.abc import Iterator

from mmengine.hooks import CheckpointHook, EarlyStoppingHook
from mmengine.optim import BaseOptimWrapper, OptimWrapperDict, _ParamScheduler
from mmengine.runner import Runner
from torch.optim import Optimizer

from ..checkpoint.read import Checkpoint
from ..compat.seeded_batches import set_position
from ..config.plan import Plan
from ..errors import InputError, format_list
from ..messages import say
from ..saved.differences import Difference
from ..saved.model import SavedModel
from ..tree import Settings
from .hooks import counts_epochs, position

_OPTIMIZER = re.compile(r"optim_wrapper\.(\w+\.)?(optimizer|paramwise_cfg|constructor)\b")
_LENGTH = ("train_cfg.max_epochs", "train_cfg.max_iters")


def _as_list(schedulers: list | dict | None) -> list:
    """Return the schedulers as one list. mmengine keeps a list for each of several optimisers."""
    if isinstance(schedulers, dict):
        return [each for listed in schedulers.values() for each in listed]
    return schedulers or []


def _follows_scores(runner: Runner) -> bool:
    """Return whether a scheduler needs scores to be stepped, as ``ReduceOnPlateauLR`` does."""
    return any(getattr(s, "need_val_args", False) for s in _as_list(runner.param_schedulers))


def _is_longer(change: Difference) -> bool:
    before, now = change.before, change.now
    grew = isinstance(before, int) and isinstance(now, int) and now > before
    return grew and change.key in _LENGTH


def check_changes(runner: Runner, plan: Plan, saved: SavedModel) -> list[Difference]:
    """Return the changed settings. Refuse an unasked optimiser or schedule change as a slip."""
    changes, checkpoint = plan.changed_settings(saved), saved.checkpoint
    asked = [*plan.job.cfg_options, *["auto_scale_lr"] * plan.job.auto_scale_lr]
    asked += ["param_scheduler"] * any(map(_is_longer, changes))
    asked += ["param_scheduler"] * bool(plan.job.epochs or plan.job.batch_size)
    asked += ["auto_scale_lr"] * bool(plan.job.batch_size)
    # A rate that is "auto" follows the batch.
    asked += plan.left_open * any(change.key == "train_dataloader.batch_size" for change in changes)
    for change in changes:
        optimizer = _OPTIMIZER.match(change.key)
        if not (optimizer or change.is_under("param_scheduler", "auto_scale_lr")):
            continue
        said = f"{checkpoint.source} was trained with {change}."
        kinds = {type(change.before), type(change.now)}
        if (optimizer and kinds & {str, bool}) or _follows_scores(runner):
            raise InputError(
                f"{said} That cannot change within a run: resume with the config that is saved in "
                f"its work directory. {fine_tune(checkpoint)}"
            )
        if not change.is_under(*asked):
            raise InputError(
                f"{said} To resume, say which you mean with --cfg-options {change.key}=VALUE"
            )
    return changes


def fine_tune(checkpoint: Checkpoint) -> str:
    return (
        f"To start anew from its weights, use --cfg-options load_from={checkpoint.source} without "
        "--resume."
    )


def refuse_without(keys: tuple[str, ...], checkpoint: Checkpoint) -> None:
    if not all(key in checkpoint.extras for key in keys):
        raise InputError(
            f"{checkpoint.source} holds no optimiser state of this task, so it cannot be resumed. "
            + fine_tune(checkpoint)
        )


def load_optimizer(
    optimizer: Optimizer | BaseOptimWrapper,
    checkpoint: Checkpoint,
    changes: list[Difference],
    key: str = "optimizer",
) -> None:
    try:
        optimizer.load_state_dict(checkpoint.extras[key])
    except ValueError as error:
        named = [d.key for d in changes if d.is_under("model", "optim_wrapper", "loss")]
        raise InputError(
            f"{checkpoint.source} was trained with other parameter groups"
            + (f", as {format_list(named)} changed. " if named else ". ")
            + fine_tune(checkpoint)
        ) from error


def announce(checkpoint: Checkpoint, changes: list[Difference]) -> None:
    say(f"Resuming from {checkpoint.source}")
    for change in changes:
        say(f"Changed from here on: {change.key} = {change.now!r} (it was {change.before!r})")


def _param_groups(runner: Runner) -> Iterator[Settings]:
    wrapper = runner.optim_wrapper
    for each in wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]:
        yield from each.param_groups


def _fit_position(runner: Runner, info: Settings) -> None:
    """Recount the steps from the epoch, if a new batch size or data set changed its length."""
    length = len(runner.train_dataloader)
    before = info["max_iters"] // info["max_epochs"] if info.get("max_epochs") else length
    if counts_epochs(runner) and before != length:
        say(f"An epoch now has {length} steps (it had {before}). The schedule follows the epochs.")
        set_position(runner.train_loop, runner.epoch, runner.epoch * length)


def _replay(runner: Runner, schedulers: list[_ParamScheduler]) -> None:
    """Step the schedulers up to now, in ``ParamSchedulerHook``'s order for equal rounding."""
    length = len(runner.train_dataloader)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `scheduler.step")
        for step in range(1, runner.iter + 1):
            ends_epoch = step % length == 0 and step // length <= runner.epoch
            for by_epoch in (False, True) if ends_epoch else (False,):
                for scheduler in schedulers:
                    if scheduler.by_epoch == by_epoch:
                        scheduler.step()


def resume_optimization(runner: Runner, checkpoint: Checkpoint, changes: list[Difference]) -> None:
    """Restore the optimiser and schedulers, once the loop has the checkpoint's position."""
    _fit_position(runner, checkpoint.extras["message_hub"]["runtime_info"])
    schedulers = _as_list(runner.param_schedulers)
    if _follows_scores(runner):
        load_optimizer(runner.optim_wrapper, checkpoint, changes)
        states = _as_list(checkpoint.extras.get("param_schedulers"))
        for scheduler, state in zip(schedulers, states, strict=False):
            # A function may be stored as None, and `end` follows the run's length.
            stored = {k: v for k, v in state.items() if v is not None and k != "end"}
            scheduler.load_state_dict(stored)
        return
    _replay(runner, schedulers)
    planned = [dict(group) for group in _param_groups(runner)]
    load_optimizer(runner.optim_wrapper, checkpoint, changes)
    for group, settings in zip(_param_groups(runner), planned, strict=True):
        group.update(settings)
    ended = all(each.end <= (runner.epoch if each.by_epoch else runner.iter) for each in schedulers)
    if schedulers and ended and any(map(_is_longer, changes)):
        rate = planned[0]["lr"]
        say(f"Note: the learning rate stays {rate:.2g}, unless you raise param_scheduler's end.")


def resume_validation(runner: Runner, validations: dict[int, Settings]) -> None:
    """Restore early stopping's wait, and run a missed validation: mmengine saves before it."""
    loop, at = runner.train_loop, position(runner)
    stoppers = [hook for hook in runner.hooks if isinstance(hook, EarlyStoppingHook)]
    for metrics in validations.values():
        loop.stop_training = False  # Only the latest verdict counts: the run did go on before.
        for hook in stoppers:
            hook.after_val_epoch(runner, metrics)
    keeps_best = any(isinstance(hook, CheckpointHook) and hook.save_best for hook in runner.hooks)
    if runner.val_loop is None or not (stoppers or keeps_best or _follows_scores(runner)):
        return
    loop._decide_current_val_interval()
    within_epoch = counts_epochs(runner) and runner.iter != at * len(runner.train_dataloader)
    if (
        at not in validations
        and at >= loop.val_begin
        and at % loop.val_interval == 0
        and not within_epoch
    ):
        runner.val_loop.run()
