"""Settle a detector's classes between its config, its files and its checkpoint, by name."""

from collections.abc import Sequence

from mmdet.datasets import CocoDataset
from mmengine.config import ConfigDict

from ...config.loading import dicts_in
from ...config.plan import Plan
from ...data.class_names import lacking, name_key, same_classes, union
from ...errors import InputError, format_list
from ...messages import say
from .coco_file import CocoFile

Palette = list[tuple[int, ...]] | str | None


def choose_classes(plan: Plan, training: list[CocoFile], configured: list[str]) -> list[str]:
    """Where they are a loaded checkpoint's, they keep its heads' order."""
    job, trained = plan.job, plan.trained_classes
    if not job.training:
        return trained or configured or list(CocoDataset.METAINFO["classes"])
    in_files = union(file.classes for file in training)
    classes = in_files if job.data_root or job.train_ann or not configured else configured
    if absent := lacking(classes, in_files):
        files = " and ".join(str(file.path) for file in training)
        raise InputError(
            f"metainfo.classes names {format_list(absent)}, which {files} lacks. The data has "
            f"{format_list(in_files, 12)}. Correct the names, or use --data-root to take the "
            "file's."
        )
    if trained and same_classes(classes, trained):
        return trained
    plan.refuse_resuming_on(classes)
    return classes


def check_classes(files: list[CocoFile], classes: list[str], configured: list[str]) -> None:
    """For one loop's files. A config that lists its classes may mean to leave some out."""
    chosen = bool(configured) and not lacking(classes, configured)
    absent = lacking(classes, union(file.classes for file in files))
    for file in files:
        unknown = lacking(file.labelled_classes, classes)
        if unknown and (absent or not chosen):
            raise InputError(
                f"{file.path} names {len(unknown)} classes that the model lacks "
                f"({format_list(unknown)}). The model has {format_list(classes, 12)}. Correct the "
                "names, or list the classes to use in metainfo.classes."
            )
        if unknown:
            left_out = format_list(unknown)
            say(f"{file.path}: {left_out}: left out, as metainfo.classes does not name them")
    if lacking(classes, union(file.labelled_classes for file in files)) == classes:
        raise InputError(f"{files[0].path} has no object of {format_list(classes, 12)}.")


def palette_for(classes: list[str], palette: object, listed: Sequence[str] | None) -> Palette:
    """``palette`` goes with the names ``listed``. None where it does not cover ``classes``."""
    if not isinstance(palette, list | tuple) or not palette:
        return palette if isinstance(palette, str) and palette != "none" else None
    one_colour = not isinstance(palette[0], list | tuple | str)
    colours = [tuple(palette)] * len(classes) if one_colour else list(palette)
    by_name = dict(zip(map(name_key, listed or ()), colours, strict=False))
    if not lacking(classes, list(by_name)):
        colours = [by_name[name_key(name)] for name in classes]
    usable = len(colours) >= len(classes) and not any(isinstance(c, str) for c in colours)
    return [tuple(colour) for colour in colours] if usable else None


def head_size(model: ConfigDict) -> int:
    heads = list(dicts_in(model, skip=("backbone", "rpn_head")))
    sizes = [h.get("num_things_classes", 0) + h.get("num_stuff_classes", 0) for h in heads]
    return next(filter(None, [*(head.get("num_classes") for head in heads), *sizes]), 1)


def size_heads(model: ConfigDict, count: int) -> None:
    for head in dicts_in(model, skip=("backbone", "rpn_head")):
        if "num_classes" in head:
            head.num_classes = count
        if "num_things_classes" in head and not head.get("num_stuff_classes"):
            head.num_things_classes = count
            if weights := head.get("loss_cls", {}).get("class_weight"):
                head.loss_cls.class_weight = [weights[0]] * count + [weights[-1]]
