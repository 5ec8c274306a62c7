"""mmengine's ``Runner``, saving through the work directory and loading strictly."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, cast

import mmengine
from mmengine.device import get_device
from mmengine.dist import master_only
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.logging import MMLogger
from mmengine.model import BaseModule, is_model_wrapper
from mmengine.runner import BaseLoop, Runner
from torch import nn
from torch.utils.data import DataLoader

from ..backbones.arguments import pretrained_entry
from ..backbones.weights import backbone_in, load_backbone, load_model
from ..checkpoint.read import Checkpoint, Settings
from ..compat import cpu_training
from ..compat.device_choice import before_peak_is_reset
from ..compat.late_removal import redirect_removals
from ..compat.seeded_batches import seed_each_batch
from ..config.plan import Plan
from . import resume
from .checkpointing import checkpoint_hooks, find_best_again, without_history
from .console import shorten_console
from .device import peak_memory_mb
from .hooks import HealthHook, ProgressHook, SeedHook, counts_epochs
from .pairing import paired_building, paired_initialization
from .work_dir import WorkDir


class SafeRunner(Runner):
    """Call ``attach`` before training or testing."""

    _has_loaded: bool
    _seeds_batches = False
    _last_hook = ""

    def attach(
        self,
        directory: WorkDir,
        checkpoint: Checkpoint | None,
        resuming: bool,
        plan: Plan | None = None,
    ) -> None:
        """``checkpoint`` takes the place of ``load_from``. Without a plan, the caller has started
        the directory, and has checked that the settings are those of the run to resume.
        """
        self.directory, self.checkpoint, self.plan = directory, checkpoint, plan
        self._load_from, self._resume = checkpoint and checkpoint.source, resuming
        self.classes: list[str] = []
        # The file that holds the weights as they are now, if one does.
        self._saved: tuple[int, Path] | None = None
        interval = (self.cfg.get("default_hooks", {}).get("logger") or {}).get("interval", 10)
        self.health = HealthHook(self.bare_model, directory, interval)
        self.progress = ProgressHook()
        for hook in (SeedHook(), self.health, self.progress):
            self.register_hook(hook)
        before_peak_is_reset(self.log_processor, peak_memory_mb)

    @property
    def bare_model(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def backbone(self) -> nn.Module:
        return backbone_in(self.bare_model)

    @property
    def final_checkpoint(self) -> Path | None:
        return self._saved[1] if self._saved and self._saved[0] == self.iter else None

    def choose_layout(self, model: nn.Module) -> None:
        """A task sets memory formats here, before DDP lays out its buckets."""

    def onnx_model(self, path: Path, plan: Plan) -> nn.Module:
        """A task gives here what stands for ``model`` in the test of an ONNX file."""
        raise NotImplementedError

    def build_model(self, model: nn.Module | Settings) -> nn.Module:
        with paired_building(self.seed):
            return super().build_model(model)

    def wrap_model(self, model_wrapper_cfg: Settings | None, model: nn.Module) -> nn.Module:
        self.choose_layout(model)
        if self.distributed and get_device() == "cpu":
            find_unused = self.cfg.get("find_unused_parameters", False)
            return cpu_training.wrap(model, model_wrapper_cfg, find_unused)
        return super().wrap_model(model_wrapper_cfg, model)

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        shorten_console(logger)
        return logger

    def dump_config(self) -> None:
        """The work directory saves it."""

    def register_hook(self, hook: Hook | Settings, priority: str | int | None = None) -> None:
        super().register_hook(hook, priority)
        if self._train_loop is None:  # It asks for the training loop even in a test.
            self._hooks[:] = [h for h in self._hooks if not isinstance(h, EarlyStoppingHook)]

    def build_train_loop(self, loop: BaseLoop | Settings) -> BaseLoop:
        self._seeds_batches = not isinstance(self._train_dataloader, DataLoader)
        built = super().build_train_loop(loop)
        self._seeds_batches = False
        return built

    def build_dataloader(self, *args: Any, **kwargs: Any) -> DataLoader:
        loader, passes = Runner.build_dataloader(*args, **kwargs), count()

        def start_of_pass() -> tuple[object, int]:
            if not counts_epochs(self):  # This loop resumes by drawing all earlier batches again.
                return (self.seed, self.rank, next(passes)), 0
            # A checkpoint may be from the middle of an epoch.
            return (self.seed, self.rank, self.epoch), max(self.iter - self.epoch * len(loader), 0)

        if self._seeds_batches:
            seed_each_batch(loader, start_of_pass)
        return loader

    def call_hook(self, fn_name: str, **kwargs: object) -> None:
        if not fn_name.endswith("_checkpoint"):
            self._last_hook = fn_name
        if fn_name in ("before_train", "before_test"):
            self._start_directory()
        if fn_name == "after_train":
            self._finish_training()
        super().call_hook(fn_name, **kwargs)
        if fn_name == "before_train":
            for hook in checkpoint_hooks(self):
                redirect_removals(hook, self.directory.remove_after_next_save)
            if self._resume:
                resume.resume_validation(self, self.progress.validations)

    def _start_directory(self) -> None:
        """Not before the data, the model and its weights have all been accepted."""
        if self.plan:
            self.directory.start(self.plan, self.classes, keep=[Path(self.log_dir)])
        if self._resume and self.checkpoint:
            find_best_again(self, self.directory, Path(self.checkpoint.source))

    def _finish_training(self) -> None:
        # A run that is resumed after its last step has not been scored yet.
        if self.progress.metrics is None and self.val_loop is not None:
            self.val_loop.run()
        hooks = checkpoint_hooks(self)
        if self.train_loop.stop_training and hooks and not self.final_checkpoint:
            name = hooks[0].filename_tmpl.format(self.epoch if hooks[0].by_epoch else self.iter)
            self.save_checkpoint(
                hooks[0].out_dir, name, meta=dict(epoch=self.epoch, iter=self.iter)
            )

    def save_between_steps(self) -> None:
        """For a run that could not load its next batch. In validation, a hook may have swapped the
        weights, so nothing is saved there.
        """
        between = self._last_hook in ("after_train_iter", "before_train_epoch", "after_val")
        if between and self.iter and not self.final_checkpoint:
            meta = dict(epoch=self.epoch, iter=self.iter)
            self.save_checkpoint(self.work_dir, f"iter_{self.iter}.pth", meta=meta)

    def _init_model_weights(self) -> None:
        """Hold every ResNet to our loader, and fetch nothing that a checkpoint replaces."""
        backbone = self.backbone
        if self.checkpoint and pretrained_entry(getattr(backbone, "init_cfg", None)):
            vars(backbone)["init_cfg"] = None
        elif self.plan and self.plan.backbone_weights:
            weights, prefix = self.plan.backbone_weights(), self.plan.weights_prefix
            start = partial(
                _start, cast(BaseModule, backbone).init_weights, backbone, weights, prefix
            )
            vars(backbone).update(init_cfg=None, init_weights=start)
        with paired_initialization(self.bare_model, self.seed):
            super()._init_model_weights()

    def load_or_resume(self) -> None:
        if self._has_loaded or not (checkpoint := self.checkpoint):
            return
        changes = []
        if self._resume:
            resume.refuse_without(("optimizer", "message_hub"), checkpoint)
            changes = resume.check_changes(self, self.plan, checkpoint) if self.plan else []
        content = dict(checkpoint.extras, state_dict=checkpoint.state_dict, meta=checkpoint.meta)
        self.call_hook("after_load_checkpoint", checkpoint=content)
        checkpoint.state_dict = content["state_dict"]
        whole = self._resume or self.optim_wrapper is None
        self.logger.info(load_model(self.bare_model, checkpoint, whole))
        if self._resume:
            meta, hub = checkpoint.meta, without_history(checkpoint.extras["message_hub"])
            self.train_loop._epoch, self.train_loop._iter = meta["epoch"], meta["iter"]
            self.message_hub.load_state_dict(hub)
            self.progress.resume(meta, hub["runtime_info"])
            resume.resume_optimization(self, checkpoint, changes)
            resume.announce(checkpoint, changes)
            self._saved = (self.iter, Path(checkpoint.source))
        checkpoint.free_tensors()
        self._has_loaded = True

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: Settings | None = None,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: Settings | None = None,
        by_epoch: bool = True,
        backend_args: Settings | None = None,
    ) -> None:
        """The entries are mmengine's, so that its own tools can use and resume the file."""
        meta = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch)) | (meta or {})
        meta.update(
            cfg=self.cfg.pretty_text,
            seed=self.seed,
            experiment_name=self.experiment_name,
            time=time.strftime("%Y%m%d_%H%M%S"),
            mmengine_version=mmengine.__version__,
            dataset_meta=getattr(self.train_dataloader.dataset, "metainfo", None),
        )
        hub = without_history(self.message_hub.state_dict())
        content: Settings = dict(
            meta=meta, state_dict=self.bare_model.state_dict(), message_hub=hub
        )
        if save_optimizer:
            content["optimizer"] = self.optim_wrapper.state_dict()
        if save_param_scheduler and self.param_schedulers is not None:
            content["param_schedulers"] = _states(self.param_schedulers)
        self.call_hook("before_save_checkpoint", checkpoint=content)
        at_home = Path(out_dir).resolve() == self.directory.path.resolve()
        path = Path(self.directory.path if at_home else out_dir, filename)
        last = not filename.startswith("best_")
        state, meta = content.pop("state_dict"), content.pop("meta")
        self.directory.save_checkpoint(path, state, meta, content, last)
        if last:
            self._saved = (meta["iter"], path)


def _start(
    initialize: Callable[[], None], backbone: nn.Module, weights: Checkpoint, prefix: str | None
) -> None:
    initialize()
    load_backbone(backbone, weights, prefix)
    weights.free_tensors()


def _states(schedulers: list | dict) -> list | dict:
    if isinstance(schedulers, dict):
        return {name: _states(listed) for name, listed in schedulers.items()}
    # A function cannot be stored, and the scheduler that loads the state has its own.
    return [{k: v for k, v in each.state_dict().items() if not callable(v)} for each in schedulers]
