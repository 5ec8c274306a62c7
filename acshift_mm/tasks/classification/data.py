"""Check a config's data, settle the classes by name and size the head."""

import re
from dataclasses import dataclass

from mmengine.config import Config, ConfigDict
from mmengine.registry import DefaultScope
from mmpretrain.registry import DATASETS

from ...config.pipelines import classes_of_dataset, listed_classes, loader_in, loops_of, metainfo_of
from ...config.plan import Plan
from ...config.starting_weights import drop_authors_head
from ...data.class_names import lacking, name_key, numbered, same_classes, union
from ...data.image_check import check_images, sample_of
from ...data.image_loader import is_loading_step
from ...errors import InputError, format_list
from ...messages import say
from ...tree import Settings, dicts_in
from .configured import datasets_of, hold_out, take_over
from .dataset import class_numbers, has_loading, read_dataset
from .labelled import Labelled
from .sources import read_source


def head_size(model: ConfigDict) -> int:
    return next((n["num_classes"] for n in dicts_in(model.get("head")) if "num_classes" in n), 0)


def size_head(cfg: Config, count: int) -> None:
    if count != head_size(cfg.model):
        drop_authors_head(cfg)
    for node in dicts_in([cfg.model, cfg.get("data_preprocessor")], skip=("backbone",)):
        if "num_classes" in node:
            node.num_classes = count
    evaluators = [cfg.get(f"{loop}_evaluator") for loop in ("val", "test")]
    for node in dicts_in([cfg.model.get("head"), evaluators]):
        if isinstance(node.get("topk"), list | tuple):
            node.topk = tuple(k for k in node.topk if k == 1 or k < count)


@dataclass
class _Part:
    """One data set of a loop: its config, its files, and the classes that the config lists."""

    dataset: ConfigDict
    found: Labelled
    listed: list[str]
    # In a config that we saved, the classes are that run's, whatever the data is now.
    saved: bool

    @property
    def names(self) -> list[str]:
        """Return the class names, or none if neither the files nor the config give them."""
        own = self.found.classes or []
        aliases = dict(map(tuple, self.dataset.get("aliases", ())))
        own = [aliases.get(name, name) for name in own]
        return own if lacking(own, self.listed) else self.listed


def _pair_in_order(part: _Part) -> None:
    """Pair the folders in order with as many other names in the config, as mmpretrain does."""
    own, listed = part.found.classes, part.listed
    if not own or not listed or not lacking(own, listed):
        return
    places = {name_key(name): place for place, name in enumerate(listed)}
    if len(own) != len(listed) or any(places.get(name_key(n), i) != i for i, n in enumerate(own)):
        raise InputError(
            f"{part.dataset.source} has the classes {format_list(own, 12)}, and the config lists "
            f"{format_list(listed, 12)}. Use the same names, or leave the config's out."
        )
    part.dataset.aliases = list(zip(own, listed, strict=True))
    pairs = format_list(f"{name} is {alias}" for name, alias in part.dataset.aliases)
    say(f"{part.dataset.source} has other names than the config, so in sorted order {pairs}.")


def _read(dataset: ConfigDict, saved: bool) -> _Part:
    part = _Part(dataset, read_dataset(**dataset), listed_classes(dataset) or [], saved)
    for note in part.found.notes:
        say(note)
    if not saved:
        _pair_in_order(part)
    return part


def _own_classes(plan: Plan, parts: list[_Part], built_in: list[str] | None) -> list[str]:
    if all(part.names for part in parts):
        same = all(part.names == parts[0].names for part in parts)  # ImageNet's names repeat.
        return parts[0].names if same else union(part.names for part in parts)
    if named := next((part.names for part in parts if part.names), None):
        return named
    count = max(max(part.found.labels) for part in parts) + 1
    if not plan.job.data_root and count <= head_size(plan.cfg.model):  # The config knows more.
        return built_in or numbered(head_size(plan.cfg.model))
    return numbered(count)


def _choose_classes(plan: Plan, parts: list[_Part], built_in: list[str] | None) -> list[str]:
    own, trained = _own_classes(plan, parts, built_in), plan.trained_classes
    source, named = plan.checkpoint and plan.checkpoint.source, any(p.names for p in parts)
    if plan.job.training:
        if not trained or own == trained:
            return own
        if same_classes(own, trained) if named else len(own) == len(trained):
            return trained
        plan.refuse_resuming_on(own)
        return own
    count = len(trained) if trained else head_size(plan.cfg.model)
    wordnet = all(re.fullmatch(r"n\d{8}", name) for name in own)
    by_number = wordnet or trained == numbered(count)
    unnamed = not trained or (lacking(own, trained) == own and by_number)
    if named and len(own) == count and unnamed:
        order = "the config's" if parts[0].listed else "sorted"
        say(f"{source} does not name these classes, so they count in {order} order.")
        return own
    return trained or numbered(count)


def _check_labels(part: _Part, first: _Part, classes: list[str]) -> set[int]:
    """Map a data set's labels to the model's classes, and return those that it has images of."""
    dataset, found, listed = part.dataset, part.found, part.listed
    if found.classes and not lacking(found.classes, classes):
        dataset.pop("aliases", None)
    elif found.classes and not listed and first.dataset.get("aliases"):
        dataset.aliases = first.dataset.aliases  # The config names them for training only.
    indexes_listed = listed and not (found.classes or lacking(listed, classes))
    renumbered = any(map(str.isdecimal, listed)) and listed != numbered(len(listed))
    numerals = renumbered and not part.saved
    if indexes_listed and not dataset.get("aliases") and (listed != classes or numerals):
        dataset.aliases = list(zip(numbered(len(listed)), listed, strict=True))
    dataset.classes = classes
    numbers = class_numbers(found, classes, dataset.get("aliases", ()), dataset.source)
    if not (found.classes or dataset.get("aliases")) and list(numbers) != list(numbers.values()):
        say(f"Note: the numbers in {dataset.source} are read as class names, not as indices.")
    return set(numbers.values())


def _check_images(part: _Part, training: bool) -> None:
    if isinstance(paths := part.found.images, list):
        steps = part.dataset.pipeline
        loader, ours = loader_in(steps), not has_loading(steps)
        if ours or (any(map(is_loading_step, steps)) and loader.imdecode_backend != "tifffile"):
            paths = [paths[index] for index in sample_of(len(paths))] if training else paths
            check_images(paths, not training, training and loader.ignore_empty, loader.raw)


def _keeps_head(plan: Plan) -> bool:
    """Return whether a tested or resumed head keeps its size, which may include spare rows."""
    rows = plan.checkpoint.state_dict.get("head.fc.weight") if plan.checkpoint else None
    exact = plan.resuming or not plan.job.training
    return exact and rows is not None and len(rows) == head_size(plan.cfg.model)


def _settle_unchecked(plan: Plan) -> list[str]:
    """Return the classes of data that only mmpretrain reads, and fit the head to them."""
    cfg, rows = plan.cfg, head_size(plan.cfg.model)
    if not plan.job.training:
        return plan.trained_classes
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        lists = [
            classes_of_dataset(part, DATASETS, lazily=False) for part in datasets_of(cfg, "train")
        ]
    if (classes := max(lists, key=len) or numbered(rows)) != plan.trained_classes:
        plan.refuse_resuming_on(classes)
    if rows not in (0, len(classes)) and not _keeps_head(plan):
        size_head(cfg, len(classes))
    return classes


def check_data(plan: Plan) -> Settings:
    """Settle ``plan.classes``. Return the data's facts, which are empty where it is unchecked."""
    cfg, loops = plan.cfg, loops_of(plan.cfg, plan.job)
    read_source.cache_clear()
    built_in = metainfo_of(cfg, head_size(cfg.model), DATASETS)["classes"]
    datasets = {loop: datasets_of(cfg, loop) for loop in loops}
    ours = [dataset for each in datasets.values() for dataset in each if "source" in dataset]
    if not take_over(cfg, loops):
        say("The labels are read by mmpretrain, unchecked. --data-root has them checked.")
        plan.classes = _settle_unchecked(plan)
        return {}
    hold_out(plan, [dataset for each in datasets.values() for dataset in each])
    parts = {
        loop: [_read(dataset, any(dataset is d for d in ours)) for dataset in each]
        for loop, each in datasets.items()
    }
    classes, facts = _choose_classes(plan, parts[loops[0]], built_in), {}
    first = parts[loops[0]][0]
    for loop, each in parts.items():
        sources = " and ".join(part.dataset.source for part in each)
        used = set().union(*(_check_labels(part, first, classes) for part in each))
        if absent := len(classes) - len(used):
            say(f"{sources} has no images of {absent} of the {len(classes)} classes.")
        for part in each:
            _check_images(part, loop == "train")
        size = sum(len(part.found.labels) for part in each)
        facts[loop] = dict(source=sources, size=size)
        say(f"{loop}: {size} images ({sources})")
    size_head(cfg, head_size(cfg.model) if _keeps_head(plan) else len(classes))
    say(f"Classes ({len(classes)}): {format_list(classes, 12)}")
    plan.classes = classes
    return facts
