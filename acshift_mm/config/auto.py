"""The settings that a detector's config may leave as ``"auto"``, for ``train`` to choose."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from mmengine.config import Config

from ..errors import InputError, format_list
from ..saved.record import TASK_LIBRARIES
from ..tree import Settings, is_numbers, paths_in

AUTO = "auto"
_PROPOSALS = r"model\.(train_cfg\.rpn_proposal|test_cfg\.rpn)"
# The rule of `Choices` that fills the settings at these paths, in the order of printing.
RULES = {
    "size": r".*pipeline\.\d+\.scale",
    "crop": r".*pipeline\.\d+\.crop_size",
    "vertical_flips": r".*pipeline\.\d+\.prob",
    "anchor_scales": r"model\.rpn_head\.anchor_generator\.scales",
    "anchor_ratios": r"model\.rpn_head\.anchor_generator\.ratios",
    "proposals": rf"{_PROPOSALS}\.(nms_pre|max_per_img)",
    "sampled_rois": r"model\.train_cfg\.rcnn(\.\d+)?\.sampler\.num",
    "detections": r"model\.test_cfg\.rcnn\.max_per_img",
    "nms_threshold": r"model\.test_cfg\.rcnn\.nms\.iou_threshold",
    "epochs": r"train_cfg\.max_epochs",
    "batch_size": r"train_dataloader\.batch_size",
    "learning_rate": r"optim_wrapper\.optimizer\.lr",
    "validation_interval": r"train_cfg\.val_interval",
    "checkpoint_interval": r"default_hooks\.checkpoint\.interval",
    "precision": r"optim_wrapper\.type",
}
# These follow the machine and its ranks, so a resumed run chooses them again.
_OF_THE_MACHINE = ("learning_rate", "precision")
ANCHORS = ("anchor_scales", "anchor_ratios")
_OF_THE_OUTPUTS = ("size", *ANCHORS, "proposals", "detections", "nms_threshold")


class Slot(NamedTuple):
    """A setting that has a rule, whether or not it is ``"auto"``."""

    rule: str
    path: str
    holder: Settings
    key: str

    @property
    def value(self) -> object:
        return self.holder[self.key]

    @property
    def is_open(self) -> bool:
        return self.value == AUTO

    @property
    def is_used(self) -> bool:
        """False in ``train_pipeline`` and its like, the variables that loaders are written with."""
        return not self.path.partition(".")[0].endswith("_pipeline")


def slots_in(cfg: Config | Settings) -> Iterator[Slot]:
    if cfg.get("task") or cfg.get("default_scope") not in (None, TASK_LIBRARIES["detection"]):
        return
    parts = paths_in(dict(cfg.items()), skip=("metainfo",))
    settings = [(f"{prefix}{key}", holder, key) for prefix, holder in parts for key in holder]
    for rule, pattern in RULES.items():
        yield from (Slot(rule, *each) for each in settings if re.fullmatch(pattern, each[0]))


def open_slots(cfg: Config) -> list[Slot]:
    return [slot for slot in slots_in(cfg) if slot.is_open]


def given(cfg: Config, rule: str) -> list[float]:
    """Return the numbers that the config has for a rule, if any. Validation's come first."""
    slots = [slot for slot in slots_in(cfg) if slot.rule == rule and slot.is_used]
    slots.sort(key=lambda slot: not slot.path.startswith("val"))
    value = next((slot.value for slot in slots if slot.value and not slot.is_open), [])
    return np.array(value).ravel().tolist()


def given_size(cfg: Config) -> tuple[float, ...]:
    """Return the scale of another pipeline, which an open one takes, or () if all are open."""
    return tuple((2 * given(cfg, "size"))[-2:])


def inherit(cfg: Config, earlier: Settings, only: tuple[str, ...] = tuple(RULES)) -> None:
    """Fill the open settings of the rules ``only`` with an earlier run's, where it has numbers."""
    values = {slot.path: slot.value for slot in slots_in(earlier) if is_numbers(slot.value)}
    for slot in open_slots(cfg):
        if slot.rule in only and slot.rule not in _OF_THE_MACHINE and slot.path in values:
            slot.holder[slot.key] = values[slot.path]


def refuse_open_outputs(cfg: Config, source: str) -> None:
    """Refuse to guess what a model without a record was trained with."""
    of_outputs = (slot.path for slot in open_slots(cfg) if slot.rule in _OF_THE_OUTPUTS)
    used = ("model.rpn_head", "model.test_cfg", "test_dataloader")
    if paths := [path for path in of_outputs if path.startswith(used)]:
        raise InputError(
            f'The config leaves {format_list(paths, 2)} as "auto", and {source} does not say what '
            "it was trained with. Use the config that was saved in its work directory."
        )
