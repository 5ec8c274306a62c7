"""What a training run saves for ``test``: its config's test pipeline, and its test data."""

from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config

from ..messages import say
from ..saved.differences import differences
from ..saved.pipeline import is_image_step, pipeline_holders, steps_of
from ..tree import Settings
from .job import Job


def _data_of(loader: object) -> Settings:
    holders = pipeline_holders(loader)
    return dict(parts=[{k: v for k, v in h.items() if k != "pipeline"} for h in holders])


def _image_steps(loader: object) -> Settings:
    return dict(steps=list(filter(is_image_step, steps_of(loader))))


def _is_on_disk(dataset: Settings) -> bool:
    prefix = dataset.get("data_prefix")
    folder = next(iter(prefix.values()), "") if isinstance(prefix, dict) else prefix
    name = dataset.get("source") or dataset.get("ann_file") or folder or ""
    return Path(dataset.get("data_root") or "", name).expanduser().exists()


class OwnTest(NamedTuple):
    """Flags for the parts in which a config's test differs from its validation."""

    pipeline: bool = False
    data: bool = False

    @classmethod
    def of(cls, cfg: Config, job: Job) -> "OwnTest":
        """Compare the two before options apply, so validation's also hold for an equal test."""
        val, test = cfg.get("val_dataloader"), cfg.get("test_dataloader")
        if not (steps_of(test) and cfg.get("test_evaluator")):
            return cls()
        typed = ["pipeline" in key for key in job.cfg_options if key.startswith("test_dataloader")]
        pipeline = any(typed) or bool(differences(_image_steps(val), _image_steps(test)))
        data = not all(typed) or bool(differences(_data_of(val), _data_of(test)))
        return cls(pipeline, not val or (data and not (job.data_root or job.val_ann)))

    def settle(self, cfg: Config) -> None:
        """Copy the test's other parts from validation, once that data has been checked."""
        val, test = cfg.get("val_dataloader"), cfg.get("test_dataloader")
        steps = _image_steps(test if self.pipeline else val)
        # Many configs inherit a test set that their user never had.
        if not (self.data and (not val or all(map(_is_on_disk, pipeline_holders(test))))):
            cfg.test_dataloader, cfg.test_evaluator = deepcopy((val, cfg.get("val_evaluator")))
        for holder in pipeline_holders(cfg.test_dataloader):
            if differences(_image_steps(holder), steps):
                others = [step for step in holder.pipeline if not is_image_step(step)]
                holder.pipeline = steps["steps"] + others
        cfg.test_cfg = (cfg.get("test_cfg") or {}) if cfg.test_dataloader else None
        if val and differences(_image_steps(val), steps):
            say("Checkpoints will predict with test_dataloader's pipeline, not validation's.")
