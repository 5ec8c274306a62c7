"""A config with another backbone: as an object, and as a short file."""

import copy
import os
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..backbones.adapt import AdaptiveCNN
from ..backbones.family import is_ours
from ..checkpoint.read import Settings
from ..config.editor import ConfigEditor
from ..config.loading import LIBRARIES, library_configs, load_config
from ..config.swap import swap
from ..errors import InputError
from ..files import write_text
from ..messages import say


def _swap(cfg: Config, backbone: str, weights: str | None, options: Settings) -> None:
    swap(editor := ConfigEditor(cfg, options), backbone, weights)
    for change in editor.changes:
        say(change)


def swap_backbone(config: str | Path | Config, backbone: str, weights: str | None = None) -> Config:
    """A copy of ``config`` with the preset ``backbone``. Prints what it changed.

    Args:
        config: A ``Config``, a file, or the name of one of our configs or of mmdet's.
        backbone: A preset, such as ``"acnet_r50"``, or ``"adaptive"`` to keep the config's own
            and make its 3×3 convolutions adaptive.
        weights: Starting weights, or ``"none"``. By default the config's are kept where they fit.

    Example:
        >>> cfg = swap_backbone("retinanet_r50_fpn_1x_coco.py", "acnet_r50")
        backbone: ResNet(depth=50) -> ACNetResNet(depth=50, connection='dataset')
        Starting weights kept: torchvision://resnet50
    """
    if isinstance(config, Config):
        cfg = Config(copy.deepcopy(config.to_dict()), filename=config.filename)
    else:
        cfg = load_config(config)
    _swap(cfg, backbone, weights, {})
    return cfg


def _changes(old: Any, new: Any) -> dict[str, Any]:
    """What to write over ``old`` to get ``new``, by mmengine's rules of merging."""
    if not isinstance(old, dict) or old.keys() - new.keys():
        return {"_delete_": True, **new}
    return {
        key: _changes(old[key], value) if isinstance(value, dict) and old.get(key) else value
        for key, value in new.items()
        if key not in old or old[key] != value
    }


def _assignments(old: Any, new: Any, target: str) -> list[str]:
    """The same as statements, for the pure-Python style."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or old.keys() - new.keys():
        return [] if old == new else [f"{target} = {new!r}"]
    lines = [f"{target}[{key!r}] = {value!r}" for key, value in new.items() if key not in old]
    for key in old:
        lines += _assignments(old[key], new[key], f"{target}[{key!r}]")
    return lines


def _old_style(base: Path, output: Path, old: dict[str, Any], new: dict[str, Any]) -> str:
    name = Path(os.path.relpath(base, output.parent)).as_posix()
    for library in LIBRARIES:
        if (theirs := library_configs(library)) and base.is_relative_to(theirs.resolve()):
            name = f"{library}::{base.relative_to(theirs.resolve()).as_posix()}"
    lines = [f"{key} = {value!r}" for key, value in _changes(old, new).items()]
    return "\n".join([f"_base_ = {name!r}", "", *lines])


def _python_style(base: Path, output: Path, old: dict[str, Any], new: dict[str, Any]) -> str:
    steps = Path(os.path.relpath(base.with_suffix(""), output.parent)).parts
    dots, parts = "." * (1 + steps.count("..")), [step for step in steps if step != ".."]
    for library in LIBRARIES:
        theirs = library_configs(library)
        if theirs and base.is_relative_to(package := theirs.resolve().parents[1]):
            dots, parts = "", [library, *base.with_suffix("").relative_to(package).parts]
    if not all(part.isidentifier() for part in parts):
        raise InputError(f"Python cannot import {base} from {output.parent}. Write beside it.")
    lines = ["from mmengine.config import read_base", ""]
    # This style has no custom_imports, but mmengine imports a type that is given by its full name.
    new.pop("custom_imports", None)
    backbone = new["model"].get("backbone") or new["model"]["detector"]["backbone"]
    if is_ours(backbone) or backbone["type"] == AdaptiveCNN.__name__:
        backbone["type"] = f"acshift_mm.{backbone['type']}"
    else:
        backbone["type"] = f"{new.get('default_scope') or 'mmdet'}.{backbone['type']}"
    lines += ["with read_base():", f"    from {dots}{'.'.join(parts)} import *", ""]
    for key, value in new.items():
        lines += _assignments(old.get(key), value, key)
    return "\n".join(lines)


def write_config(
    config: str, backbone: str, weights: str | None, options: dict[str, Any], output: Path | None
) -> Path:
    cfg = load_config(config)
    base, old = Path(cfg.filename).resolve(), copy.deepcopy(cfg.to_dict())
    output = output or Path(f"{base.stem}_{backbone}.py")
    if output.exists() or output.suffix != ".py":
        raise InputError(f"{output} exists or does not end in .py. Name a new file with --output.")
    _swap(cfg, backbone, weights, options)
    style = _python_style if Config._is_lazy_import(str(base)) else _old_style
    text = style(base, output.resolve(), old, cfg.to_dict())
    write_text(output, text + "\n")
    return output
