"""The pixels that a config feeds its network: their mean, their spread and their channel order."""

import re

from mmengine.config import Config

from ..backbones.family import type_name
from ..checkpoint.read import Settings
from .editor import ConfigEditor
from .loading import backbone_owner, dicts_in, path_of


def _preprocessor(cfg: Config) -> Settings:
    preprocessor = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor")
    preprocessor = preprocessor or backbone_owner(cfg).get("data_preprocessor") or {}
    return preprocessor.get("data_preprocessor", preprocessor)


def _order_flag(cfg: Config) -> tuple[str, bool]:
    """The setting that swaps channels, and its value for RGB. CIFAR's arrays are RGB already."""
    if cfg.get("default_scope") != "mmpretrain":
        return "bgr_to_rgb", True
    loaders = [cfg.get(f"{loop}_dataloader") for loop in ("train", "val", "test")]
    return "to_rgb", any(type_name(step) == "LoadImageFromFile" for step in dicts_in(loaders))


def preprocessing_of(cfg: Config, default: Settings | None = None) -> Settings:
    """``mean``, ``std`` and ``bgr_to_rgb``, in mmdet's terms. Empty where the config has no mean,
    and there is no ``default`` one.
    """
    preprocessor, (flag, for_rgb) = _preprocessor(cfg), _order_flag(cfg)
    found = {key: preprocessor[key] for key in ("mean", "std") if key in preprocessor} or default
    return found | dict(bgr_to_rgb=preprocessor.get(flag, False) == for_rgb) if found else {}


def _in_own_terms(cfg: Config, wanted: Settings) -> Settings:
    values, (flag, for_rgb) = (
        {k: wanted[k] for k in ("mean", "std") if k in wanted},
        _order_flag(cfg),
    )
    return values | ({flag: wanted["bgr_to_rgb"] == for_rgb} if "bgr_to_rgb" in wanted else {})


def set_preprocessing(editor: ConfigEditor, wanted: Settings, why: str = "") -> None:
    preprocessor = _preprocessor(editor.cfg)
    for key, value in _in_own_terms(editor.cfg, wanted).items():
        if preprocessor and preprocessor.get(key, False) != value:
            editor.set(preprocessor, key, value, why)


def preprocessing_options(cfg: Config, wanted: Settings) -> str:
    """``wanted`` as the user would type it after ``--cfg-options``."""
    prefix, values = path_of(cfg, _preprocessor(cfg)), _in_own_terms(cfg, wanted)
    return " ".join(re.sub(r"[ \[\]]", "", f"{prefix}{k}={v}") for k, v in values.items())
