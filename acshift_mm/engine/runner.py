"""mmengine's ``Runner``, saving through the work directory and loading strictly."""

import time
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar, cast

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
from ..backbones.family import type_name
from ..backbones.weights import backbone_in, load_backbone, load_model
from ..checkpoint.rescale import to_unit_scale, typical_length
from ..compat import cpu_training
from ..compat.device_choice import before_peak_is_reset
from ..compat.late_removal import redirect_removals
from ..compat.seeded_batches import seed_each_batch, set_position
from ..config.plan import Plan
from ..saved.config_text import TextConfig
from ..saved.model import SavedModel
from ..tree import Settings, map_texts
from ..urls import without_secrets
from . import resume
from .checkpointing import checkpoint_hooks, find_best_again, without_history
from .console import hide_secrets, shorten_console
from .device import current_device, peak_memory_mb
from .hooks import ProgressHook, counts_epochs
from .metrics import flattered
from .muon import MuonAdamW
from .pairing import paired_building, paired_initialization
from .work_dir import WorkDir

# torchvision's filters have a length of about 1, and those of timm's a1 weights of about 5.
_LONGEST_FILTER = 2
AnyHook = TypeVar("AnyHook", bound=Hook)


class SafeRunner(Runner):
    """Trains or tests in a ``WorkDir``.

    Args:
        *args: Those of ``Runner``, as are the other keywords.
        directory: The run's folder.
        saved: Takes the place of ``load_from``.
        plan: Without one, ``saved`` is resumed. The caller has then started the directory, and has
            checked that the settings are those of that run.
    """

    _has_loaded: bool
    _seeds_batches = False
    _last_hook = _last_start = ""

    def __init__(
        self,
        *args: object,
        directory: WorkDir,
        saved: SavedModel | None = None,
        plan: Plan | None = None,
        **kwargs: object,
    ) -> None:
        self.directory, self.saved, self.plan = directory, saved, plan
        # The step and the file of the latest checkpoint.
        self._latest: tuple[int, Path] | None = None
        # The runner only logs its config, and saves that in checkpoints.
        shown = TextConfig()
        if plan:
            settings = map_texts(plan.cfg.to_dict(), without_secrets)
            shown = TextConfig(settings, "#", plan.cfg.filename)
        resuming = plan.resuming if plan else bool(saved)
        loading = dict(cfg=shown, load_from=saved and saved.source, resume=resuming)
        super().__init__(*args, **kwargs | loading)
        for hook in plan.hooks if plan else ():
            self.register_hook(hook)
        before_peak_is_reset(self.log_processor, peak_memory_mb)

    @classmethod
    def for_plan(cls, plan: Plan, directory: WorkDir) -> "SafeRunner":
        build = partial(cls, directory=directory, saved=plan.saved, plan=plan)
        # mmengine's own choice of the arguments in a config.
        return Runner.from_cfg.__func__(build, plan.cfg)

    def setup_env(self, env_cfg: Settings) -> None:
        """Start in a new second. Two runs of a process with one timestamp would share their log."""
        while time.strftime("%Y%m%d_%H%M%S") == SafeRunner._last_start:
            time.sleep(0.05)
        super().setup_env(env_cfg)
        SafeRunner._last_start = self.timestamp

    def hook(self, kind: type[AnyHook]) -> AnyHook:
        return next(hook for hook in self.hooks if isinstance(hook, kind))

    @property
    def bare_model(self) -> nn.Module:
        return self.model.module if is_model_wrapper(self.model) else self.model

    @property
    def backbone(self) -> nn.Module:
        return backbone_in(self.bare_model)

    @property
    def final_checkpoint(self) -> Path | None:
        return self._latest[1] if self._latest and self._latest[0] == self.iter else None

    def choose_layout(self, model: nn.Module) -> None:
        """Set memory formats in a task's subclass, before DDP lays out its buckets."""

    def build_model(self, model: nn.Module | Settings) -> nn.Module:
        build = partial(super().build_model, model)
        if self.plan and self.saved and not self.plan.job.training:
            self._has_loaded = True
            return self.saved.network(build, self.plan.cfg, current_device())
        with paired_building(self.seed):
            return build()

    def wrap_model(self, model_wrapper_cfg: Settings | None, model: nn.Module) -> nn.Module:
        self.choose_layout(model)
        if self.distributed and get_device() == "cpu":
            find_unused = self.cfg.get("find_unused_parameters", False)
            return cpu_training.wrap(model, model_wrapper_cfg, find_unused)
        return super().wrap_model(model_wrapper_cfg, model)

    def build_logger(self, *args: object, **kwargs: object) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        shorten_console(logger)
        logger.addFilter(hide_secrets)
        return logger

    def dump_config(self) -> None:
        """Do nothing: the work directory saves the config."""

    def register_hook(self, hook: Hook | Settings, priority: str | int | None = None) -> None:
        super().register_hook(hook, priority)
        if self._train_loop is None:  # It asks for the training loop even in a test.
            self._hooks[:] = [h for h in self._hooks if not isinstance(h, EarlyStoppingHook)]

    def build_train_loop(self, loop: BaseLoop | Settings) -> BaseLoop:
        self._seeds_batches = not isinstance(self._train_dataloader, DataLoader)
        built = super().build_train_loop(loop)
        self._seeds_batches = False
        return built

    def build_dataloader(self, *args: object, **kwargs: object) -> DataLoader:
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
                resume.resume_validation(self, self.hook(ProgressHook).validations)
        if (
            fn_name in ("after_val_epoch", "after_test_epoch")
            and self.plan
            and self.plan.trained_on
        ):
            self.logger.warning(flattered(len(self.plan.trained_on)))

    def _start_directory(self) -> None:
        """Start the work directory, once the data, model and weights have all been accepted."""
        if self.plan:
            self.directory.start(self.plan, keep=[Path(self.log_dir)])
        if self._resume and self.saved:
            find_best_again(self, self.directory, self.saved.checkpoint.path)

    def _finish_training(self) -> None:
        # A run that is resumed after its last step has not been scored yet.
        if self.hook(ProgressHook).metrics is None and self.val_loop is not None:
            self.val_loop.run()
        hooks = checkpoint_hooks(self)
        if self.train_loop.stop_training and hooks and not self.final_checkpoint:
            name = hooks[0].filename_tmpl.format(self.epoch if hooks[0].by_epoch else self.iter)
            meta = dict(epoch=self.epoch, iter=self.iter)
            self.save_checkpoint(hooks[0].out_dir, name, meta=meta)

    def save_between_steps(self) -> None:
        """Save a run that could not load a batch, but not in validation: weights may be swapped."""
        between = self._last_hook in ("after_train_iter", "before_train_epoch", "after_val")
        if between and self.iter and not self.final_checkpoint:
            meta = dict(epoch=self.epoch, iter=self.iter)
            self.save_checkpoint(self.work_dir, f"iter_{self.iter}.pth", meta=meta)

    def _init_model_weights(self) -> None:
        """Hold every ResNet to our loader, and fetch nothing that a checkpoint replaces."""
        backbone, plan = cast(BaseModule, self.backbone), self.plan
        weights = plan.backbone_weights() if plan and plan.backbone_weights else None
        if (self.saved or weights) and pretrained_entry(getattr(backbone, "init_cfg", None)):
            backbone.init_cfg = None
        head = getattr(self.bare_model, "head", None)
        if self.saved and isinstance(head, BaseModule) and pretrained_entry(head.init_cfg):
            head.init_cfg = None
        with paired_initialization(self.bare_model, self.seed):
            super()._init_model_weights()
        if plan and weights:
            load_backbone(backbone, weights, plan.weights_prefix)
            weights.free_tensors()
            self._fit_scale(plan)

    def _fit_scale(self, plan: Plan) -> None:
        """Rescale starting weights that the config's learning rate would barely move.

        A norm hides their scale from the outputs. Detectors that train with Adam are left alone:
        their recipes were made for the weights that they name. Muon's rates are for length 1.
        """
        optimizer = type_name(plan.cfg.optim_wrapper.get("optimizer") or {})
        length = typical_length(self.backbone)
        is_slowed = plan.task == "classification" or optimizer == "SGD"
        if length and (optimizer == MuonAdamW.__name__ or (is_slowed and length > _LONGEST_FILTER)):
            to_unit_scale(self.backbone)
            self.logger.info(f"Rescaled the starting filters from length {length:.1f} to 1.")

    def load_or_resume(self) -> None:
        if self._has_loaded or not self.saved:
            return
        changes, checkpoint = [], self.saved.checkpoint
        if self._resume:
            resume.refuse_without(("optimizer", "message_hub"), checkpoint)
            changes = resume.check_changes(self, self.plan, self.saved) if self.plan else []
        content = dict(checkpoint.extras, state_dict=checkpoint.state_dict, meta=checkpoint.meta)
        self.call_hook("after_load_checkpoint", checkpoint=content)
        checkpoint.state_dict = content["state_dict"]
        self.logger.info(load_model(self.bare_model, checkpoint, whole=self._resume))
        if self._resume:
            meta, hub = checkpoint.meta, without_history(checkpoint.extras["message_hub"])
            set_position(self.train_loop, meta["epoch"], meta["iter"])
            self.message_hub.load_state_dict(hub)
            self.hook(ProgressHook).resume(meta, hub["runtime_info"])
            resume.resume_optimization(self, checkpoint, changes)
            resume.announce(checkpoint, changes)
            self._latest = (self.iter, checkpoint.path)
        elif self.plan and not self.saved.record.task:
            self._fit_scale(self.plan)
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
        **storage: object,
    ) -> None:
        """Save a checkpoint with mmengine's entries, so that its tools can use and resume it."""
        meta = dict(epoch=self.epoch + by_epoch, iter=self.iter + (not by_epoch)) | (meta or {})
        meta.update(
            cfg=self.cfg.pretty_text,
            seed=self.seed,
            experiment_name=self.experiment_name,
            time=time.strftime("%Y%m%d_%H%M%S"),
            mmengine_version=mmengine.__version__,
            dataset_meta=getattr(self.train_dataloader.dataset, "metainfo", None),
        )
        if self.plan and self.plan.classes:
            classes = tuple(self.plan.classes)
            meta["dataset_meta"] = dict(meta["dataset_meta"] or {}, classes=classes)
        content: Settings = dict(meta=meta, state_dict=self.bare_model.state_dict())
        content["message_hub"] = without_history(self.message_hub.state_dict())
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
            self._latest = (meta["iter"], path)


def _states(schedulers: list | dict) -> list | dict:
    if isinstance(schedulers, dict):
        return {name: _states(listed) for name, listed in schedulers.items()}
    # A function cannot be stored, and the scheduler that loads the state has its own.
    return [{k: v for k, v in each.state_dict().items() if not callable(v)} for each in schedulers]
