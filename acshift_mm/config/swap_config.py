"""A config with another backbone: as an object, and as a short file."""

import copy
import os
from pathlib import Path

from mmengine.config import Config

from ..backbones.adapt import AdaptiveCNN
from ..backbones.family import is_ours
from ..errors import InputError
from ..messages import say
from ..output import Output
from ..saved.config_text import literal
from ..tree import Settings
from .editor import ConfigEditor
from .loading import LIBRARIES, library_configs, load_config
from .swap import swap


def _swap(cfg: Config, backbone: str, weights: str | None, options: Settings) -> None:
    swap(editor := ConfigEditor(cfg, options), backbone, weights)
    for change in editor.changes:
        say(change)


def swap_backbone(config: str | Path | Config, backbone: str, weights: str | None = None) -> Config:
    """Return a copy of ``config`` with the preset ``backbone``, and print what changed.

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


def _changes(old: object, new: Settings) -> Settings:
    """Return what to write over ``old`` to get ``new``, by mmengine's rules of merging."""
    if not isinstance(old, dict) or old.keys() - new.keys():
        return {"_delete_": True, **new}
    return {
        key: _changes(old[key], value) if isinstance(value, dict) and key in old else value
        for key, value in new.items()
        if key not in old or old[key] != value
    }


def _assignments(old: object, new: object, target: str) -> list[str]:
    """Return the statements that turn ``old`` into ``new`` in a pure-Python config."""
    if not (isinstance(old, dict) and isinstance(new, dict)) or old.keys() - new.keys():
        return [] if old == new else [f"{target} = {literal(new)}"]
    lines = [f"{target}[{key!r}] = {literal(new[key])}" for key in new if key not in old]
    for key in old:
        lines += _assignments(old[key], new[key], f"{target}[{key!r}]")
    return lines


def _old_style(base: Path, output: Path, old: Settings, new: Settings) -> str:
    name = Path(os.path.relpath(base, output.parent)).as_posix()
    for library in LIBRARIES:
        if (theirs := library_configs(library)) and base.is_relative_to(theirs.resolve()):
            name = f"{library}::{base.relative_to(theirs.resolve()).as_posix()}"
    lines = [f"{key} = {literal(value)}" for key, value in _changes(old, new).items()]
    return "\n".join([f"_base_ = {name!r}", "", *lines])


def _python_style(base: Path, output: Path, old: Settings, new: Settings) -> str:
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
    config: str, backbone: str, weights: str | None, options: Settings, output: Path | None
) -> Path:
    cfg = load_config(config)
    base, old = Path(cfg.filename).resolve(), copy.deepcopy(cfg.to_dict())
    output = output or Path(f"{base.stem}_{backbone}.py")
    if output.suffix != ".py":
        raise InputError(f"--output must end in .py, and is {output}.")
    style = _python_style if Config._is_lazy_import(str(base)) else _old_style
    with Output(output.parent, [output.name], [base], edited=True) as claimed:
        _swap(cfg, backbone, weights, options)
        claimed.write_text(output.name, style(base, output.resolve(), old, cfg.to_dict()) + "\n")
    return output
