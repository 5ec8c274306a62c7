"""Settle a detector's classes between its config, its files and its checkpoint, by name."""

from collections.abc import Sequence

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS
from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope

from ...config.pipelines import classes_of_dataset, listed_classes, loops_of
from ...config.plan import Plan
from ...data.class_names import lacking, name_key, numbered, same_classes, union
from ...errors import InputError, format_list
from ...messages import say
from ...tree import dicts_in
from .coco_file import CocoFile
from .datasets import datasets_of

Palette = list[tuple[int, ...]] | str | None


def choose_classes(plan: Plan, training: list[CocoFile], configured: list[str]) -> list[str]:
    """Return the run's classes. Those of a loaded checkpoint keep its heads' order."""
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
    """Refuse a loop's files with unknown classes, unless the config means to leave those out."""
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
    """Return colours for ``classes`` from the palette of ``listed``, or None if it falls short."""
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


def settle_unchecked(plan: Plan) -> list[str]:
    """Return the classes of data that only mmdet reads, and fit the heads and labels to them."""
    cfg, trained, classes = plan.cfg, plan.trained_classes, plan.trained_classes
    if plan.job.training:
        parts = datasets_of(cfg, "train") or [cfg.train_dataloader.dataset]
        with DefaultScope.overwrite_default_scope("mmdet"):
            lists = [classes_of_dataset(part, DATASETS, lazily=True) for part in parts]
        classes = max(lists, key=len) or numbered(head_size(cfg.model))
        if plan.resuming and same_classes(classes, trained):
            classes = trained
        else:
            plan.refuse_resuming_on(classes)
        # Panoptic heads count things and stuff apart, and grounding heads count words.
        others = ("num_stuff_classes", "language_model")
        if not (plan.resuming or any(n.get(key) for n in dicts_in(cfg.model) for key in others)):
            size_heads(cfg.model, len(classes))
    for dataset in (part for loop in loops_of(cfg, plan.job) for part in datasets_of(cfg, loop)):
        if (listed := listed_classes(dataset)) and same_classes(listed, classes):
            spelt = {name_key(name): name for name in listed}
            dataset.metainfo = {
                **(dataset.get("metainfo") or {}),
                "classes": tuple(spelt[name_key(n)] for n in classes),
            }
    return classes
