"""The pixels that a config feeds its network: their mean, their spread and their channel order."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..backbones.presets import type_name
from .configs import backbone_owner, dicts_in

RGB = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], bgr_to_rgb=True)
CAFFE = dict(mean=[103.53, 116.28, 123.675], std=[1.0, 1.0, 1.0], bgr_to_rgb=False)


def _preprocessor(cfg: Config) -> Any:
    preprocessor = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor")
    preprocessor = preprocessor or backbone_owner(cfg).get("data_preprocessor") or {}
    return preprocessor.get("data_preprocessor", preprocessor)


def _order_flag(cfg: Config) -> tuple[str, bool]:
    """The setting that swaps channels, and its value for RGB. CIFAR's arrays are RGB already."""
    if cfg.get("default_scope") != "mmpretrain":
        return "bgr_to_rgb", True
    loaders = [cfg.get(f"{loop}_dataloader") for loop in ("train", "val", "test")]
    return "to_rgb", any(type_name(step) == "LoadImageFromFile" for step in dicts_in(loaders))


def input_of(cfg: Config) -> dict[str, Any]:
    """In mmdet's terms, as ``RGB`` is."""
    preprocessor, (flag, for_rgb) = _preprocessor(cfg), _order_flag(cfg)
    found = {key: preprocessor[key] for key in ("mean", "std") if key in preprocessor}
    return found | dict(bgr_to_rgb=preprocessor.get(flag, False) == for_rgb) if found else {}


def set_input(cfg: Config, wanted: Mapping[str, Any]) -> list[str]:
    """Returns what that changed."""
    preprocessor, (flag, for_rgb) = _preprocessor(cfg), _order_flag(cfg)
    values = {key: wanted[key] for key in ("mean", "std") if key in wanted}
    if "bgr_to_rgb" in wanted:
        values[flag] = wanted["bgr_to_rgb"] == for_rgb
    changed = {k: v for k, v in values.items() if preprocessor and preprocessor.get(k, False) != v}
    preprocessor.update(changed)
    return [f"data_preprocessor.{key} = {value!r}" for key, value in changed.items()]
