"""Fit a config with masks to labels that have only boxes."""

from mmengine.config import Config

from ...backbones.family import type_name
from ...backbones.shrunk import base_type
from ...messages import say
from ...tree import Settings, dicts_in
from .datasets import metrics_of, scores_masks, trains_masks

_BOXES_UNLESS_MASK_HEAD = ("FasterRCNN", "MaskRCNN", "CascadeRCNN", "RetinaNet", "FCOS")


def gives_masks(model: Settings) -> bool:
    """Return whether a detector's config predicts masks. Unknown detectors are assumed to."""
    known = type_name(dict(type=base_type(model))) in _BOXES_UNLESS_MASK_HEAD
    return not known or any(part.get("mask_head") for part in dicts_in(model))


def train_boxes_only(cfg: Config) -> None:
    """Take the mask branch out of an R-CNN. Other models with masks cannot do without them."""
    head = cfg.model.get("roi_head") or {}
    if not trains_masks(cfg) or ("mask_head" not in head and gives_masks(cfg.model)):
        return
    if head.get("mask_head"):
        head.update(mask_head=None, mask_roi_extractor=None)
        say("Note: the labels are boxes, so the mask head is left out.")
    for step in dicts_in([cfg.train_dataloader, cfg.get("custom_hooks")]):
        step.update({key: False for key in ("with_mask", "by_mask") if step.get(key)})
        if type_name(step) == "CopyPaste":
            step.paste_by_box = True


def score_boxes_only(cfg: Config, loop: str) -> None:
    if scores_masks(cfg, loop):
        say("Note: only boxes are scored, as the labels or the model have no masks.")
    for metric in metrics_of(cfg, loop):
        if "segm" in (kinds := metric.get("metric", ())):
            others = [] if isinstance(kinds, str) else [kind for kind in kinds if kind != "segm"]
            metric.metric = others or ["bbox"]
