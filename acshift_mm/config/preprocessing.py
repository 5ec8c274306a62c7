"""The pixels that a config feeds its network: their mean, their spread and their channel order."""

import re
from typing import cast

from mmengine.config import Config

from ..backbones.family import type_name
from ..checkpoint.known_weights import Preprocessing
from ..tree import Settings, dicts_in
from .editor import ConfigEditor
from .loading import backbone_owner, path_of


def _preprocessor(cfg: Config) -> Settings:
    preprocessor = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor")
    preprocessor = preprocessor or backbone_owner(cfg).get("data_preprocessor") or {}
    return preprocessor.get("data_preprocessor", preprocessor)


def _order_flag(cfg: Config) -> tuple[str, bool]:
    """Return the channel-swapping setting and its value for RGB. CIFAR's arrays are RGB already."""
    if cfg.get("default_scope") != "mmpretrain":
        return "bgr_to_rgb", True
    loaders = [cfg.get(f"{loop}_dataloader") for loop in ("train", "val", "test")]
    return "to_rgb", any(type_name(step) == "LoadImageFromFile" for step in dicts_in(loaders))


def preprocessing_of(cfg: Config, default: Preprocessing | None = None) -> Preprocessing:
    """Return the config's pixels: empty where it has no mean, and there is no ``default``."""
    preprocessor, (flag, for_rgb) = _preprocessor(cfg), _order_flag(cfg)
    found = {key: preprocessor[key] for key in ("mean", "std") if key in preprocessor} or default
    order = dict(bgr_to_rgb=preprocessor.get(flag, False) == for_rgb)
    return cast(Preprocessing, {**found, **order} if found else {})


def _in_own_terms(cfg: Config, wanted: Preprocessing) -> Settings:
    flag, for_rgb = _order_flag(cfg)
    values = {key: value for key, value in wanted.items() if key in ("mean", "std")}
    if type_name(_preprocessor(cfg)) == "ReIDDataPreprocessor":
        return values  # Its `to_rgb` looks at the wrong axis, so it always gives BGR.
    return values | ({flag: wanted["bgr_to_rgb"] == for_rgb} if "bgr_to_rgb" in wanted else {})


def set_preprocessing(editor: ConfigEditor, wanted: Preprocessing, why: str = "") -> None:
    preprocessor = _preprocessor(editor.cfg)
    for key, value in _in_own_terms(editor.cfg, wanted).items():
        if preprocessor and preprocessor.get(key, False) != value:
            editor.set(preprocessor, key, value, why)


def preprocessing_options(cfg: Config, wanted: Preprocessing) -> str:
    """Return ``wanted`` as the user would type it after ``--cfg-options``."""
    prefix, values = path_of(cfg, _preprocessor(cfg)), _in_own_terms(cfg, wanted)
    return " ".join(re.sub(r"[ \[\]]", "", f"{prefix}{k}={v}") for k, v in values.items())
