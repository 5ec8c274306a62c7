"""What we add to mmengine's training loop. Saved configs name these hooks."""

import time

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook, LoggerHook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ..compat.seeded_batches import seed_generators
from ..tree import Settings
from .curves import LossCurve
from .health import BranchShares, diverged
from .overflow import OverflowWatch


def position(runner: Runner) -> int:
    """Return the run's progress in the unit of its ``val_interval``: epochs, or else steps."""
    return runner.epoch if counts_epochs(runner) else runner.iter


def counts_epochs(runner: Runner) -> bool:
    return hasattr(runner.train_loop, "run_epoch")


@HOOKS.register_module()
class StepSeedHook(Hook):
    """A hook that seeds each step from the seed and its number, so resuming changes no draw."""

    priority = "HIGHEST"

    def before_train_epoch(self, runner: Runner) -> None:
        seed_generators(runner.seed, "epoch", runner.epoch, gpu=True)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        seed_generators(runner.seed, "step", runner.iter, gpu=True)


@HOOKS.register_module()
class HealthHook(Hook):
    """Stops a run whose loss diverges, and logs the shares of ACNet's branches."""

    priority = "ABOVE_NORMAL"  # Before the logger, and before an average of the weights.

    def before_run(self, runner: Runner) -> None:
        self.shares, self.overflow = BranchShares(runner.model), OverflowWatch(runner.model)
        loggers = (hook for hook in runner.hooks if isinstance(hook, LoggerHook))
        self.interval = next((hook.interval for hook in loggers), 10)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        self.overflow.before_step(getattr(runner.optim_wrapper, "loss_scaler", None))
        if (batch_idx + 1) % self.interval == 0 or runner.iter + 1 == runner.max_iters:
            self.shares.arm()

    def after_train_iter(self, runner: Runner, outputs: Settings, **_: object) -> None:
        loss = (outputs or {}).get("loss")
        if loss is not None and not self.overflow.can_go_on(loss, runner.iter + 1):
            rate = max(max(rates) for rates in runner.optim_wrapper.get_lr().values())
            amp = "Amp" in type(runner.optim_wrapper).__name__
            raise diverged(runner.iter + 1, rate, amp)
        for name, values in dict(share=self.shares.mean(), degree=self.shares.degrees()).items():
            for branch, value in values.items():
                runner.message_hub.update_scalar(f"train/{name}_{branch}", value, resumed=False)


@HOOKS.register_module()
class ProgressHook(Hook):
    """A hook that carries a run's steps, time, losses and scores through its checkpoints."""

    priority = 55  # After an average of the weights is swapped in, and before the checkpoint hook.

    def __init__(self) -> None:
        self.steps, self.seconds, self._started = 0, 0.0, 0.0
        self.validations: dict[int, Settings] = {}
        self.losses = LossCurve()
        # The scores of the weights as they are now, if this process has measured them.
        self.metrics: Settings | None = None

    def resume(self, meta: Settings, runtime_info: Settings) -> None:
        self.steps = meta.get("steps") or meta["iter"]
        self.validations = meta.get("validations", {})
        self.losses = LossCurve(meta.get("losses", ()))
        self.seconds = runtime_info.get("train_seconds", 0.0)

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: object = None) -> None:
        self.metrics, self._started = None, time.perf_counter()

    def after_train_iter(self, runner: Runner, outputs: Settings, **_: object) -> None:
        self.steps += 1
        if (loss := (outputs or {}).get("loss")) is not None:
            self.losses.add(self.steps, torch.as_tensor(loss).item(), runner.max_iters)
        self.seconds += time.perf_counter() - self._started
        runner.message_hub.update_info("train_seconds", self.seconds)

    def before_val_epoch(self, runner: Runner) -> None:
        # Each rank keeps norm statistics of its own. Score those that the checkpoint holds.
        for buffer in runner.model.buffers():
            broadcast(buffer)

    def after_val_epoch(self, runner: Runner, metrics: Settings | None = None) -> None:
        self.metrics = self.validations[position(runner)] = metrics or {}

    def before_save_checkpoint(self, runner: Runner, checkpoint: Settings) -> None:
        checkpoint["meta"].update(self.history())

    def history(self) -> Settings:
        return dict(steps=self.steps, validations=self.validations, losses=self.losses.points)
