"""A checkpoint to export, with the config and the record that describe it."""

from copy import deepcopy
from dataclasses import dataclass
from pathlib import PureWindowsPath

from mmengine.config import Config

from ...checkpoint.read import Checkpoint, Settings
from ...config.stored import config_of, record_of
from ...tasks import Task, get_task, task_name


@dataclass
class Source:
    """Distilled weights have no config and no task."""

    checkpoint: Checkpoint
    record: Settings
    config: Config | None = None
    # Whether the user has named the config, and so trusts the code that it names.
    named: bool = False

    @classmethod
    def of(cls, checkpoint: Checkpoint, named: str | None) -> "Source":
        checkpoint.extras = {}
        if "distillation" in checkpoint.record and not named:
            return cls(checkpoint, checkpoint.record)
        cfg, record = config_of(checkpoint, named), checkpoint.record
        if named:
            cfg.starting_weights = record.get("starting_weights")
            record = record_of(task_name(cfg), cfg, checkpoint.classes or [])
        return cls(checkpoint, record, cfg, bool(named))

    @property
    def cfg(self) -> Config:
        """A copy, as building a model changes it."""
        self.checkpoint.refuse_starting_weights()
        return deepcopy(self.config)

    @property
    def task(self) -> Task:
        return get_task(task_name(self.cfg))

    @property
    def starting_weights(self) -> str | None:
        """A file is named without its folder, which is nobody else's business."""
        source = self.record.get("starting_weights") or self.record.get("distillation", {}).get(
            "teacher"
        )
        return PureWindowsPath(source).name if source and "://" not in source else source
