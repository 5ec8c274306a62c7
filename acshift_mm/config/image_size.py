"""``--size``: resize test images so that their longer side has that length. Training's follow."""

import math
from copy import deepcopy
from dataclasses import dataclass

from ..backbones.family import type_name
from ..errors import InputError
from ..saved.pipeline import steps_of
from ..tree import Settings, dicts_in
from .auto import given_size, open_slots
from .editor import ConfigEditor

_SCALES = ("scale", "scales")
_CANVASES = ("size", "crop_size", "img_scale", "random_size_range", "border")
# A loader keeps its sizes if --cfg-options gives it one of these.
_SIZED = ("pipeline", *_SCALES, *_CANVASES)


@dataclass(frozen=True)
class _Zoom:
    """Maps a pipeline's sizes in pixels.

    Args:
        factor: What they are multiplied by.
        squares: Whether a bound such as (1333, 800) becomes a square, after its shorter side.
        stride: Padded and cropped sizes that were multiples of it stay so, for a detector's neck.
    """

    factor: float
    squares: bool
    stride: int

    def __call__(self, value: object, step: Settings, key: str) -> object:
        if type(value) is int:
            unit = self.stride if key in _CANVASES and value % self.stride == 0 else 1
            return unit * math.ceil(round(value * self.factor) / unit)
        if not isinstance(value, list | tuple):
            return value
        is_range = key == "random_size_range" or step.get("crop_type") == "absolute_range"
        if self.squares and not is_range and all(type(side) is int for side in value):
            value = (min(value),) * len(value)
        return type(value)(self(each, step, key) for each in value)

    def apply(self, steps: object) -> None:
        for step in dicts_in(steps):
            step.update({k: self(step[k], step, k) for k in _SCALES + _CANVASES if k in step})


def _zoom_for(steps: list[Settings], size: int, stride: int) -> _Zoom:
    """Return the zoom that gives the test pipeline's last resize or crop the side ``size``."""
    sized = [s for s in steps if type_name(s) != "Pad" and (s.get("scale") or s.get("crop_size"))]
    if not sized:
        raise InputError("The config's test pipeline resizes nothing, so --size does not apply.")
    sides = sized[-1].get("scale") or sized[-1]["crop_size"]
    sides = sides if isinstance(sides, list | tuple) else [sides]
    squares = bool(sized[-1].get("keep_ratio"))
    return _Zoom(size / (min if squares else max)(sides), squares, stride)


def set_size(editor: ConfigEditor, size: int, detects: bool) -> None:
    cfg = editor.cfg
    if any("input_size" in part for part in dicts_in(cfg.model)):
        raise InputError("This model is built for its input_size, so --size does not apply.")
    scale = given_size(cfg) or (size, size)
    for slot in (slot for slot in open_slots(cfg) if slot.rule == "size"):
        slot.holder[slot.key] = scale
    loaders = {loop: cfg.get(f"{loop}_dataloader") for loop in ("train", "val", "test")}
    tested = deepcopy(steps_of(loaders["val"] or loaders["test"]))
    for loop, loader in loaders.items():
        typed = (key for key in editor.options if key.startswith(f"{loop}_dataloader"))
        if not loader or any(key.rpartition(".")[2] in _SIZED for key in typed):
            continue
        own = tested if loop == "train" else steps_of(loader)
        zoom = _zoom_for(own, size, 32 if detects else 1)
        # Copied, as a config's loaders often share one pipeline.
        loader = cfg[f"{loop}_dataloader"] = deepcopy(loader)
        for holder in (node for node in dicts_in(loader) if "pipeline" in node):
            holder.pipeline = deepcopy(holder.pipeline)
            zoom.apply(holder.pipeline)
        if loop == "train":
            cfg.update(deepcopy({k: cfg[k] for k in ("custom_hooks", "model") if k in cfg}))
            zoom.apply([hook.get("switch_pipeline") for hook in cfg.get("custom_hooks") or ()])
            zoom.apply((cfg.model.get("data_preprocessor") or {}).get("batch_augments"))
    editor.note(f"Images are resized to {size} px for scoring, and in proportion for training.")
