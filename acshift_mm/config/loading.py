"""Find a config by path or by name, and walk through it."""

import difflib
import re
from collections.abc import Mapping
from dataclasses import fields
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from mmengine.config import Config, ConfigDict

from ..compat.missing_libraries import remedy
from ..errors import InputError, format_list
from ..saved.record import TASK_LIBRARIES
from ..tree import dicts_in, paths_in
from .values import check_like, check_options, custom_imports, refuse

T = TypeVar("T")
LIBRARIES = ("mmdet", "mmpretrain")

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, and beside it in a checkout.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# Functions of the same names hide these modules, so mmengine cannot find a class through them.
_HIDDEN_LOSS = re.compile(r"(mmdet\.models\.losses)\.(?:\w+_l1|iou|mse)_loss(\.\w+)")


def library_configs(library: str) -> Path | None:
    spec = find_spec(library)
    return Path(spec.origin).parent / ".mim" / "configs" if spec and spec.origin else None


def find_config(name: str | Path) -> Path:
    """Return the file ``name``, or else our or a library's config whose path ends in it."""
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    wanted = str(name).replace("\\", "/").rpartition("::")[2].removesuffix(".py") + ".py"
    known = []
    for root in filter(None, (SHIPPED, *map(library_configs, LIBRARIES))):
        paths = sorted(root.rglob("*.py"))
        found = [path for path in paths if path.as_posix().endswith(f"/{wanted}")]
        if len(found) > 1:
            options = format_list(path.relative_to(root) for path in found)
            raise InputError(f"{name} fits several configs: {options}. Give one of those.")
        if found:
            return found[0]
        known += [path.name for path in paths]
    close = difflib.get_close_matches(Path(wanted).name, known, n=3)
    raise InputError(
        f"There is no config {name}." + (f" Try {format_list(close)}." if close else "")
    )


def load_config(name: str | Path) -> Config:
    path = find_config(name)
    try:
        cfg = Config.fromfile(path)
    except Exception as error:  # A config is a Python program, and can raise anything.
        cause = remedy(error) if isinstance(error, ImportError) else None
        raise InputError(cause or f"Cannot read {path}: {type(error).__name__}: {error}") from error
    if "model" not in cfg:
        raise InputError(f"{path} defines no model, so it is not a whole config.")
    # In the pure-Python style, types are imported lazily and cannot be copied or printed.
    cfg = Config(cfg.to_dict(), cfg.text, str(path))
    for part in dicts_in(cfg.model):
        if hidden := _HIDDEN_LOSS.fullmatch(str(part.get("type"))):
            part["type"] = "".join(hidden.groups())
    return cfg


def apply_options(cfg: Config, options: Mapping[str, Any]) -> None:
    check_options(cfg, options)
    try:
        cfg.merge_from_dict(dict(options))
    except (KeyError, TypeError) as error:
        raise InputError(f"--cfg-options does not fit the config: {error}") from error


def section(kind: type[T], cfg: Config, name: str) -> T:
    """Return ``cfg[name]`` as the dataclass ``kind``, and refuse a mistyped setting."""
    given, known = cfg.get(name) or {}, [field.name for field in fields(kind)]  # type: ignore[arg-type]
    if unknown := [key for key in given if key not in known]:
        raise InputError(f"There is no {name}.{unknown[0]}. {name} has {', '.join(known)}.")
    for key, value in given.items():
        check_like(f"{name}.{key}", value, default := getattr(kind, key, None))
        if type(default) in (int, float) and type(value) not in (int, type(default)):
            refuse(f"{name}.{key}", value, "a whole number" if type(default) is int else "a number")
        if type(default) in (int, float) and not value >= 0:
            refuse(f"{name}.{key}", value, "0 or more")
    try:
        return kind(**given)
    except (TypeError, IndexError) as error:
        raise InputError(
            f"{name}={dict(given)} holds a value of the wrong kind: {error}"
        ) from error


def add_custom_import(cfg: Config) -> None:
    """Add this package to ``custom_imports``, so that other programs find our classes."""
    if "acshift_mm" not in (imports := custom_imports(cfg)):
        cfg.custom_imports = dict(cfg.get("custom_imports") or {}, imports=[*imports, "acshift_mm"])


def path_of(cfg: Config, part: object) -> str:
    """Return the dotted prefix of this very dict, such as ``model.backbone.``."""
    parts = [("", cfg), *paths_in(dict(cfg.items()))]
    return next(path for path, node in parts if node is part)


def backbone_owner(cfg: Config) -> ConfigDict:
    """Return the model's part that holds the backbone. Trackers and teachers wrap a detector."""
    for owner in (cfg.model, cfg.model.get("detector") or {}):
        if isinstance(owner.get("backbone"), dict):
            return owner
    raise InputError("The config has no model.backbone, nor a model.detector.backbone.")


def task_name(cfg: Config) -> str:
    scope = cfg.get("default_scope") or "mmdet"
    name = cfg.get("task") or {own: task for task, own in TASK_LIBRARIES.items()}.get(scope, scope)
    if name not in TASK_LIBRARIES:
        raise InputError(
            f"The config is for {name!r}, and the tasks are {', '.join(TASK_LIBRARIES)}."
        )
    return name
