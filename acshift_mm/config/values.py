"""Refuse a config's values of the wrong type or shape, before a library stumbles over them."""

import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, NoReturn

from mmengine.config import Config

from ..errors import InputError
from ..tree import NAME_KEYS, is_number, is_numbers, paths_in
from .auto import open_slots


def _whole(least: int) -> Callable[[object], bool]:
    return lambda value: type(value) is int and value >= least


def _is_rate(value: object) -> bool:
    return isinstance(value, int | float) and is_number(value) and 0 <= value < math.inf


def _is_interval(value: object) -> bool:
    """Allow a whole float, as some of mmdet's configs compute theirs."""
    return _whole(1)(int(value) if isinstance(value, float) and value.is_integer() else value)


def _list_of(fits: Callable[[object], bool], length: int = 0) -> Callable[[object], bool]:
    def check(value: object) -> bool:
        if not isinstance(value, list | tuple):
            return False
        return length in (0, len(value)) and all(map(fits, value))

    return check


def _is_size(value: object) -> bool:
    is_pair = _list_of(is_number, 2)
    return (_is_rate(value) and value != 0) or is_pair(value) or _list_of(is_pair)(value)


def _is_parts(value: object) -> bool:
    return isinstance(value, dict) or _list_of(lambda part: isinstance(part, dict))(value)


class _Kind(NamedTuple):
    """The settings called ``names`` in the ``sections`` whose names end so, and what they take."""

    sections: tuple[str, ...]
    names: str
    wanted: str
    fits: Callable[[object], bool]


_ANY, _LOADERS = ("",), ("_dataloader",)
_TRAINING = (*_LOADERS, "train_cfg", "optim_wrapper", "auto_scale_lr", "log_processor")
_SCHEDULE = ("optim_wrapper", "param_scheduler")
_KINDS = (
    _Kind(_TRAINING, "max_epochs max_iters batch_size base_batch_size times "
          "accumulative_counts window_size", "a whole number of 1 or more", _whole(1)),
    _Kind(_TRAINING, "val_interval", "a whole number of 1 or more", _is_interval),
    _Kind((*_TRAINING, "randomness"), "num_workers seed val_begin", "a whole number", _whole(0)),
    _Kind(_SCHEDULE, "lr weight_decay momentum max_norm gamma start_factor end_factor eta_min "
          "begin T_max lr_mult decay_mult", "a number of 0 or more", _is_rate),
    _Kind(_SCHEDULE, "milestones", "a list of numbers, such as [8,11]", _list_of(_is_rate)),
    _Kind(_SCHEDULE, "betas", "a list of numbers", _list_of(_is_rate)),
    _Kind(_LOADERS, "pipeline", "a list of steps", _list_of(lambda step: isinstance(step, dict))),
    _Kind(_ANY, "optimizer sampler dataset clip_grad backbone", "a dict of settings", _is_parts),
    _Kind(_ANY, "end interval num_classes in_channels out_channels mean std "
          "frozen_stages out_indices score_thr iou_threshold loss_weight prob scales "
          "min_size topk", "a number, or numbers", is_numbers),
    _Kind(_ANY, "max_per_img nms_pre max_keep_ckpts", "a whole number", _whole(-1)),
    _Kind(_LOADERS, "scale img_scale crop_size", "a side, or a width and a height", _is_size),
    _Kind(_ANY, "by_epoch shuffle keep_ratio norm_eval persistent_workers enable deterministic "
          "filter_empty_gt", "True or False", lambda value: value in (True, False)),
)  # fmt: skip
_SECTIONS = re.compile(
    "(train|val|test)_(dataloader|evaluator|cfg)|(default|custom)_hooks|model|optim_wrapper"
    "|param_scheduler|auto_scale_lr|log_processor|randomness"
)
# None leaves most settings out, but not these.
_NEEDED = ("batch_size", "val_interval", "num_workers")
# These take either a word or something else.
_ALSO_TEXT = (*NAME_KEYS, "loss_scale", "margin", "add_extra_convs", "resume", "compile", "metric")
# People type these without their section, where they would do nothing.
_HOMES = dict(max_epochs="--epochs", epochs="--epochs", batch_size="--batch-size")
_HOMES["lr"] = "--cfg-options optim_wrapper.optimizer.lr=… (in re-ID and graphs, schedule.lr=…)"


def refuse(key: str, value: object, wanted: str) -> NoReturn:
    raise InputError(f"{key} is {value!r:.60}, and must be {wanted}.")


def custom_imports(cfg: Config) -> list[str]:
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    return [imports] if isinstance(imports, str) else list(imports)


def check_values(cfg: Config) -> None:
    """Check the settings that people often change, in the sections that a run reads."""
    has_own_types = bool(set(custom_imports(cfg)) - {"acshift_mm"})
    left_open = {slot.path for slot in open_slots(cfg)}
    for section, content in cfg.items():
        if not _SECTIONS.fullmatch(section):
            continue
        if not (content is None or _is_parts(content)):
            refuse(section, content, "a dict of settings")
        kinds = {n: k for k in _KINDS if section.endswith(k.sections) for n in k.names.split()}
        for path, node in paths_in(content, skip=("metainfo",)):
            # A user's own class may give these names another meaning.
            if has_own_types and "type" in node and section not in ("train_cfg", "optim_wrapper"):
                continue
            for key in kinds.keys() & node.keys():
                value, kind = node[key], kinds[key]
                if f"{section}.{path}{key}" in left_open:
                    continue
                if not (kind.fits(value) or (value is None and key not in _NEEDED)):
                    refuse(f"{section}.{path}{key}", value, kind.wanted)
            if "type" in node and not (isinstance(node["type"], str) or callable(node["type"])):
                refuse(f"{section}.{path}type", node["type"], "a name")


def check_like(key: str, value: object, before: object) -> None:
    """Refuse text in the place of a number or a flag, and a plain value in that of a section."""
    if value is None or key.endswith(_ALSO_TEXT):
        return
    if isinstance(before, dict) and not isinstance(value, dict | list):
        refuse(key, value, f"a dict of settings. Name one of them, as in {key}.NAME=VALUE")
    if isinstance(before, bool) and value not in (True, False):
        refuse(key, value, "True or False")
    if (
        before not in ((), [])
        and is_numbers(before)
        and not (is_numbers(value) or isinstance(value, bool))
    ):
        refuse(key, value, "a number" if is_number(before) else f"numbers, as in {before}")


def check_options(cfg: Config, options: Mapping[str, object]) -> None:
    """Compare ``--cfg-options`` with the values that they are about to replace."""
    nodes = {"": cfg, **dict(paths_in(dict(cfg.items())))} if options else {}
    for key, value in options.items():
        if key in _HOMES:
            raise InputError(f"--cfg-options {key}={value} would change nothing. Use {_HOMES[key]}")
        name = key.rpartition(".")[2]
        check_like(key, value, (nodes.get(key.removesuffix(name)) or {}).get(name))
