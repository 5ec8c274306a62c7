"""``--epochs`` and ``--batch-size`` for mmengine's loops: the schedule and the rate follow."""

from copy import deepcopy

from mmengine.config import Config
from mmengine.dist import get_world_size

from ..backbones.family import type_name
from ..errors import InputError
from ..tree import Settings, dicts_in, paths_in
from . import batch
from .auto import AUTO
from .editor import ConfigEditor

# The key under which a config keeps the steps that its warm-up was cut to, for --resume.
WARM_UP_KEY = "warm_up_cut"
# A scheduler's settings that count epochs or steps, and hooks' that count epochs.
_LENGTHS = ("end", "T_max", "step_size", "total_steps", "milestones", "periods")
_HOOK_EPOCHS = ("switch_epoch", "num_last_epochs")


def _scaled(value: float | list[float], factor: float) -> int | list[int]:
    if isinstance(value, list | tuple):
        return [max(round(each * factor), 1) for each in value]
    return max(round(value * factor), 1)


def is_warm_up(scheduler: Settings) -> bool:
    rises = scheduler.get("start_factor", 1 / 3) < scheduler.get("end_factor", 1)
    kind = type_name(scheduler)
    return (
        "end" in scheduler
        and not scheduler.get("begin")
        and ((kind == "LinearLR" and rises) or "Warmup" in kind)
    )


def _stretch_one(part: Settings, factor: float, warm_up_ends: set[int]) -> None:
    by_epoch = part.get("by_epoch", True)
    spans = part.get("T_max") == part.get("end", 0) - part.get("begin", 0)
    part.update({key: _scaled(part[key], factor) for key in _LENGTHS if part.get(key)})
    if part.get("begin") and (by_epoch or part["begin"] not in warm_up_ends):
        part["begin"] = round(part["begin"] * factor)
    if spans:
        part["T_max"] = part["end"] - part.get("begin", 0)
    # Stepped once an epoch, these would barely move in a run of a few.
    if by_epoch and (is_warm_up(part) or type_name(part) == "CosineAnnealingLR"):
        part["convert_to_iter_based"] = True


def _stretch(editor: ConfigEditor, epochs: float, steps: float) -> None:
    """Multiply the schedulers' epochs and steps by these. A warm-up in steps keeps its length."""
    schedulers = deepcopy(editor.cfg.get("param_scheduler"))
    parts = {path: part for path, part in paths_in(schedulers) if "type" in part}
    kept = {
        path: p.end for path, p in parts.items() if is_warm_up(p) and not p.get("by_epoch", True)
    }
    for path, part in parts.items():
        if path not in kept and (factor := epochs if part.get("by_epoch", True) else steps) != 1:
            typed = {
                k: v for k, v in part.items() if f"param_scheduler.{path}{k}" in editor.options
            }
            _stretch_one(part, factor, set(kept.values()))
            part.update(typed)
    if isinstance(schedulers, list):
        schedulers = [s for s in schedulers if s.get("begin", 0) < s.get("end", float("inf"))]
    editor.set(editor.cfg, "param_scheduler", schedulers)


def set_epochs(editor: ConfigEditor, epochs: int) -> None:
    cfg, loop = editor.cfg, editor.cfg.get("train_cfg") or {}
    if not loop.get("max_epochs"):
        raise InputError(
            "The config counts steps, so --epochs does not apply. Set train_cfg.max_iters and "
            "param_scheduler with --cfg-options."
        )
    before = loop["max_epochs"]
    if before == AUTO:
        editor.set(loop, "max_epochs", epochs)
    if before in (AUTO, epochs) or editor.is_typed(loop, "max_epochs"):
        return
    factor = epochs / before
    editor.set(loop, "max_epochs", epochs)
    for key in (
        key for key in ("val_interval", "val_begin") if loop.get(key) and loop[key] != AUTO
    ):
        editor.set(loop, key, min(loop[key], max(round(loop[key] * factor), 1)))
    if intervals := loop.get("dynamic_intervals"):
        editor.set(loop, "dynamic_intervals", [(_scaled(at, factor), n) for at, n in intervals])
    for hook in dicts_in(cfg.get("custom_hooks")):
        for key in filter(hook.get, _HOOK_EPOCHS):
            editor.set(hook, key, round(hook[key] * factor))
    _stretch(editor, factor, factor)


def set_batch_size(editor: ConfigEditor, size: int) -> None:
    """Set the batch of each rank, scale the rate by mmengine's rule, and keep the images seen."""
    cfg, loader = editor.cfg, editor.cfg.train_dataloader
    before, loop = loader.get("batch_size", 1), cfg.get("train_cfg") or {}
    recipe = cfg.pop(batch.KEY, None) or {}
    if editor.is_typed(loader, "batch_size"):
        return
    editor.set(loader, "batch_size", size)
    if before == AUTO or any(part.get("lr") == AUTO for part in dicts_in(cfg.get("optim_wrapper"))):
        return
    total = recipe.get("total") or before * get_world_size()
    scaling = {"base_batch_size": total, **(cfg.get("auto_scale_lr") or {}), "enable": True}
    editor.set(cfg, "auto_scale_lr", scaling, "the learning rate follows the batch")
    for key in filter(loop.get, ("max_iters", "val_interval") if "max_iters" in loop else ()):
        editor.set(loop, key, _scaled(loop[key], before / size))
    _stretch(editor, 1, before / size)


def cut_warm_up(cfg: Config, epoch_steps: int, longest: float, steps: int) -> bool:
    """Give a warm-up of over ``longest`` steps only ``steps``. Return whether there was one."""
    for part in filter(is_warm_up, dicts_in(cfg.get("param_scheduler"))):
        if part.end * (epoch_steps if part.get("by_epoch", True) else 1) > longest:
            part.pop("convert_to_iter_based", None)
            part.update(by_epoch=False, end=steps)
            return True
    return False
