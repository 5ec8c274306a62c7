"""What an exported file says of its input, in terms that need no OpenMMLab."""

from itertools import takewhile

import numpy as np
from mmengine.config import Config

from ..backbones.family import type_name
from ..checkpoint.known_weights import Preprocessing
from ..config.preprocessing import preprocessing_of
from ..data.image_loader import is_loading_step
from ..messages import say
from ..saved.pipeline import pipeline_of
from ..tree import Settings


def pixel_notes(preprocessing: Preprocessing) -> Settings:
    """Return the preprocessing as ``mean``, ``std`` and ``channel_order``."""
    notes: Settings = dict(preprocessing)
    if "bgr_to_rgb" in notes:
        notes["channel_order"] = "RGB" if notes.pop("bgr_to_rgb") else "BGR"
    return notes


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    """Convert OpenMMLab's (width, height), or one side, to (height, width)."""
    return (size, size) if isinstance(size, int) else (size[1], size[0])


def _described(step: Settings) -> Settings:
    """Describe a resize or a crop. For any other step, the result is empty."""
    kind, scale = type_name(step), step.get("scale")
    if kind == "CenterCrop" and not step.get("auto_pad"):
        return dict(center_crop=_pair(step["crop_size"]))
    size: Settings
    if kind in ("Resize", "FixScaleResize") and scale and step.get("keep_ratio"):
        size = dict(short_side=min(_pair(scale)), long_side=max(_pair(scale)))
    elif kind == "Resize" and scale:
        size = dict(size=_pair(scale))
    elif kind == "ResizeEdge" and (edge := step.get("edge", "short")) in ("short", "long"):
        size = {f"{edge}_side": scale}
    else:
        return {}
    method = step.get("interpolation", "bilinear")
    return size | dict(interpolation=method, antialias=step.get("backend") == "pillow")


def _padding(step: Settings, resize: Settings) -> Settings | None:
    """Describe a step that pads every image of ``resize`` to one size, with one grey value."""
    if type_name(step) != "Pad" or step.keys() - {"type", "size", "pad_to_square", "pad_val"}:
        return None
    size, side = step.get("size"), resize.get("long_side")
    if step.get("pad_to_square") and side == resize.get("short_side"):
        size = side
    fill = step.get("pad_val", 0)
    value, *others = np.unique(fill.get("img", 0) if isinstance(fill, dict) else fill).tolist()
    return dict(pad_to=_pair(size), pad_value=value) if size and not others else None


def resize_notes(pipeline: list[Settings]) -> Settings:
    """Describe a resize and a crop or padding in plain terms, or else list the steps."""
    steps = [s for s in pipeline if not (is_loading_step(s) or type_name(s).startswith("Pack"))]
    described = list(takewhile(bool, map(_described, steps)))
    if (len(steps), len(described)) == (2, 1) and (pad := _padding(steps[1], described[0])):
        return described[0] | pad
    crops = ["center_crop" in each for each in described]
    if len(described) == len(steps) and crops in ([], [False], [True], [False, True]):
        return {key: value for each in described for key, value in each.items()}
    names = ", ".join(map(type_name, steps))
    say(f"Note: the metadata gives the steps {names} in OpenMMLab's terms, as resize.steps.")
    return dict(steps=steps)


def input_notes(cfg: Config) -> Settings:
    """Describe an OpenMMLab config's input. Without a mean, pixels go in as they are read."""
    pixels = preprocessing_of(cfg, Preprocessing(mean=[0.0] * 3, std=[1.0] * 3))
    return pixel_notes(pixels) | dict(resize=resize_notes(pipeline_of(cfg)))


def config_to_run(cfg: Config) -> Settings:
    """Return the parts of an OpenMMLab config that ``infer`` reads, which name no user data."""
    config = {key: cfg[key] for key in ("default_scope", "data_preprocessor") if key in cfg}
    loader = dict(dataset=dict(pipeline=pipeline_of(cfg)))
    return Config(dict(config, model=cfg.model, test_dataloader=loader)).to_dict()
