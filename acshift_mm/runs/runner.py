"""mmengine's ``Runner``, with safe checkpoints and strict loading."""

import logging
import time
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device
from mmengine.dist import broadcast, master_only
from mmengine.hooks import CheckpointHook, Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner

from ..backbones.arguments import pretrained_entry
from ..compat import cpu_training
from ..compat.late_removal import LateRemoval
from ..errors import InputError
from ..weights.match import load_backbone
from ..weights.read import META_KEY, read_checkpoint
from .checkpoints import backbone_in, last_checkpoint, load_model, plain
from .configs import dicts_in
from .files import atomic
from .health import BranchShares, all_finite, diverged
from .job import Job
from .ranks import join_ranks
from .speed import compile_backbone

# These run to hundreds of lines. They go to the log file only.
_LONG_MESSAGES = ("Config:", "\n-----", "Hooks will be", "paramwise_options", "Distributed train")
_NOISE = ("is skipped since", "will be deprecated in future")


def _is_short(record: logging.LogRecord) -> bool:
    message = record.getMessage()
    return not (message.startswith(_LONG_MESSAGES) or any(part in message for part in _NOISE))


def amp_settings() -> dict[str, Any]:
    """What an ``optim_wrapper`` needs for mixed precision on this device."""
    if get_device() == "cpu":
        return dict(type=cpu_training.CpuAmpOptimWrapper.__name__)
    return dict(type="AmpOptimWrapper", loss_scale="dynamic")


class Watch(Hook):
    """Stops a run that diverges, makes checkpoints plain, and keeps what metrics.json needs."""

    # After the timer, which keeps the time left, and before the logger.
    priority = "NORMAL"

    def __init__(self, runner: "SafeRunner") -> None:
        self.shares = BranchShares(runner.bare_model)
        self.share_interval = (
            runner.cfg.get("default_hooks", {}).get("logger", {}).get("interval", 10)
        )
        self.metrics: dict[str, Any] | None = None
        self.seconds = self.started = 0.0

    def before_train(self, runner: "SafeRunner") -> None:
        self.seconds = runner.message_hub.get_info("train_seconds", 0.0)

    def before_train_iter(
        self, runner: "SafeRunner", batch_idx: int, data_batch: Any = None
    ) -> None:
        self.metrics, self.started = None, time.perf_counter()
        if (batch_idx + 1) % self.share_interval == 0 or runner.iter + 1 == runner.max_iters:
            self.shares.arm()

    def after_train_iter(
        self, runner: "SafeRunner", batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if "loss" in outputs and not all_finite([outputs["loss"]]):
            raise runner.diverged("The loss")
        self.seconds += time.perf_counter() - self.started
        runner.message_hub.update_info("train_seconds", self.seconds)
        for branch, share in self.shares.mean().items():
            runner.message_hub.update_scalar(f"train/share_{branch}", share, resumed=False)
        for branch, degree in self.shares.degrees().items():
            runner.message_hub.update_scalar(f"train/degree_{branch}", degree, resumed=False)

    def before_val_epoch(self, runner: Runner) -> None:
        # Each rank keeps norm statistics of its own. Score those that the checkpoint holds.
        for buffer in runner.model.buffers():
            broadcast(buffer)

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        self.metrics = metrics


class _PlainCheckpoints(Hook):
    priority = "LOWEST"

    def before_train(self, runner: "SafeRunner") -> None:
        runner.removals = [LateRemoval(h) for h in runner.hooks if isinstance(h, CheckpointHook)]

    def before_save_checkpoint(self, runner: "SafeRunner", checkpoint: dict[str, Any]) -> None:
        if not all_finite(checkpoint["state_dict"].values()):
            raise runner.diverged("A weight")
        checkpoint["meta"][META_KEY] = runner.record
        checkpoint["message_hub"] = _without_history(checkpoint["message_hub"])
        checkpoint.update({k: plain(v) for k, v in checkpoint.items() if k != "state_dict"})


def _without_history(hub: dict[str, Any]) -> dict[str, Any]:
    """The loss curves are pickled objects, and the log holds them anyway."""
    info = {k: v for k, v in hub["runtime_info"].items() if k != "dataset_meta"}
    return dict(log_scalars={}, runtime_info=info, resumed_keys=dict.fromkeys(info, True))


class SafeRunner(Runner):
    """Set ``record``, what each checkpoint says about itself, before training."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.record: dict[str, Any] = {}
        self.removals: list[LateRemoval] = []
        self.watch = Watch(self)
        self.register_hook(self.watch)
        self.register_hook(_PlainCheckpoints())

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def backbone(self) -> Any:
        return backbone_in(self.bare_model)

    def diverged(self, what: str) -> InputError:
        rate = max(max(rates) for rates in self.optim_wrapper.get_lr().values())
        amp = "Amp" in type(self.optim_wrapper).__name__
        return diverged(what, self.iter + 1, rate, amp, last_checkpoint(Path(self.work_dir)))

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        join_ranks(self.launcher, env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: Any, model: Any) -> Any:
        if self.distributed and get_device() == "cpu":
            find_unused = self.cfg.get("find_unused_parameters", False)
            return cpu_training.wrap(model, model_wrapper_cfg, find_unused)
        return super().wrap_model(model_wrapper_cfg, model)

    def build_logger(self, *args: Any, **kwargs: Any) -> Any:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(_is_short)
        return logger

    def _init_model_weights(self) -> None:
        """Hold mmdet's ResNet to our loader, and download nothing that ``load_from`` replaces."""
        backbone = self.backbone
        weights = pretrained_entry(getattr(backbone, "init_cfg", None))
        ours_to_load = weights and type(backbone).__name__ in ("ResNet", "ResNetV1d", "ResNeXt")
        if weights and (ours_to_load or self._load_from):
            backbone.init_cfg = None
        super()._init_model_weights()
        if weights and ours_to_load and not self._load_from:
            load_backbone(backbone, weights["checkpoint"], weights.get("prefix"))

    def load_checkpoint(self, filename: str, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        if self._resume:
            if "optimizer" not in checkpoint or "message_hub" not in checkpoint:
                raise InputError(
                    f"{filename} holds no optimiser state, so it cannot be resumed. To start from "
                    f"its weights, use --cfg-options load_from={filename} without --resume."
                )
            checkpoint["message_hub"] = _without_history(checkpoint["message_hub"])
            # Runner.resume would run this entry as Python.
            checkpoint["meta"].pop("config", None)
            checkpoint["meta"]["dataset_meta"] = self.train_dataloader.dataset.metainfo
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        whole = self._resume or self.optim_wrapper is None
        self.logger.info(load_model(self.bare_model, self.backbone, checkpoint, filename, whole))
        self._has_loaded = True
        return checkpoint

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        path = Path(out_dir, filename)
        with atomic(path) as partial:
            super().save_checkpoint(str(partial.parent), partial.name, *args, **kwargs)
        for removal in self.removals:
            removal.flush(keep=str(path))

    def train_and_score(self) -> dict[str, Any]:
        self.train()
        # A run that is resumed after its last step has not been scored yet.
        if self.watch.metrics is None and self.val_loop is not None:
            self.val()
        return self.watch.metrics or {}

    def facts(self) -> dict[str, Any]:
        facts = dict(seed=self.seed, parameters=sum(p.numel() for p in self.model.parameters()))
        if self.optim_wrapper is not None:
            facts.update(steps=self.iter, train_seconds=round(self.watch.seconds, 1))
        if shares := self.watch.shares.mean():
            facts["branch_shares"] = shares
        return facts


def runner_for(cfg: Config, job: Job) -> SafeRunner:
    """Applies the flags, and leaves out the loops that the job does not need."""
    if job.amp and job.training:
        cfg.optim_wrapper.update(amp_settings())
    if job.auto_scale_lr:
        cfg.merge_from_dict({"auto_scale_lr.enable": True})
    unused = ["test_dataloader", "test_cfg", "test_evaluator"]
    if not job.training:
        unused = ["train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler"]
        unused += ["val_dataloader", "val_cfg", "val_evaluator"]
    if job.training and cfg.get("val_dataloader"):
        # The config that is saved with the run then tests on the data that it was scored on.
        cfg.update(test_dataloader=cfg.val_dataloader, test_evaluator=cfg.val_evaluator)
    else:
        cfg.update(dict.fromkeys(unused))
    for node in dicts_in([cfg.get(f"{name}_dataloader") for name in ("train", "val", "test")]):
        if node.get("num_workers") == 0:
            node.persistent_workers = False
    runner = SafeRunner.from_cfg(cfg)
    if job.compile:
        compile_backbone(runner.backbone)
    return runner
