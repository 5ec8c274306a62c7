"""Point a config's data loaders at checked sources, settle the classes and size the head."""

import re
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict
from PIL import Image

from ...backbones.family import type_name
from ...config.job import Job
from ...config.loading import dicts_in
from ...config.plan import Plan
from ...data.class_names import name_key
from ...errors import InputError, format_list
from ...messages import say
from .dataset import LabelledImages
from .sources import Labelled, find_source, read_source

_OURS = LabelledImages.__name__
# Opening every header of a larger data set would take minutes.
_CHECKED_UP_TO = 100_000


def loops_of(cfg: Config, job: Job) -> list[str]:
    loops = ["train", "val"] if job.training else ["test"]
    return [loop for loop in loops if cfg.get(f"{loop}_dataloader")]


def _configured_source(dataset: ConfigDict, role: str) -> Path | None:
    """Class folders that mmpretrain would number one split at a time."""
    if type_name(dataset) not in ("CustomDataset", "ImageNet") or dataset.get("ann_file"):
        return None
    root, prefix = Path(dataset.get("data_root") or ""), dataset.get("data_prefix")
    folder = prefix.get("img_path") if isinstance(prefix, dict) else prefix
    path = root / (folder or dataset.get("split") or "")
    if not path.is_dir():
        raise InputError(
            f"There is no {path}. Put the {role} images there, or name your own data with "
            "--data-root DIR, or try --demo, which needs none."
        )
    listed = (root / "meta" / f"{dataset.get('split')}.txt").exists()
    own_order = dataset.get("classes") or dataset.get("metainfo")
    return None if listed or own_order else path


def point_at_data(cfg: Config, job: Job) -> None:
    for loop in loops_of(cfg, job) if job.data_root else ():
        role = "train" if loop == "train" else "val"
        _use(cfg, loop, find_source(job.data_root or Path(), role, job.training))


def _use(cfg: Config, loop: str, source: Path) -> None:
    loader = cfg[f"{loop}_dataloader"]
    holder = next(node for node in dicts_in(loader.dataset) if "pipeline" in node)
    kept = {key: holder[key] for key in ("pipeline", "indices") if key in holder}
    role = "train" if loop == "train" else "val"
    loader.dataset = dict(type=_OURS, source=str(source.absolute()), role=role, **kept)


def head_size(model: ConfigDict) -> int:
    return next((n["num_classes"] for n in dicts_in(model.get("head")) if "num_classes" in n), 0)


def size_head(cfg: Config, count: int) -> None:
    for node in dicts_in([cfg.model, cfg.get("data_preprocessor")], skip=("backbone",)):
        if "num_classes" in node:
            node.num_classes = count
    evaluators = [cfg.get(f"{loop}_evaluator") for loop in ("val", "test")]
    for node in dicts_in([cfg.model.get("head"), evaluators]):
        if isinstance(node.get("topk"), list | tuple):
            node.topk = tuple(k for k in node.topk if k == 1 or k < count)


def _choose_classes(plan: Plan, first: Labelled) -> list[str]:
    cfg, job, trained = plan.cfg, plan.job, plan.trained_classes
    source = plan.checkpoint and plan.checkpoint.source
    own = first.classes or list(map(str, range(max(first.labels) + 1)))
    if job.training:
        same = trained and (
            set(map(name_key, own)) == set(map(name_key, trained))
            if first.classes
            else len(own) == len(trained)
        )
        if trained and plan.resuming and not same:
            raise InputError(
                f"{source} was trained on {format_list(trained)}, and this data has "
                f"{format_list(own)}. Resume with the same data, or start anew in another "
                "--work-dir."
            )
        return trained if trained and same else own
    count = len(trained) if trained else head_size(cfg.model)
    wordnet = all(re.fullmatch(r"n\d{8}", name) for name in own)
    if first.classes and len(own) == count and (not trained or (wordnet and own[0] not in trained)):
        say(f"{source} does not name these classes, so they count in sorted order.")
        return own
    return trained or list(map(str, range(count)))


def _check(found: Labelled, source: str, classes: list[str]) -> None:
    if found.classes:
        known, used = (
            set(map(name_key, classes)),
            [found.classes[n] for n in sorted(set(found.labels))],
        )
        if len(set(map(name_key, used))) < len(used):
            raise InputError(
                f"{source} has classes that differ in case or spacing only. Merge them."
            )
        if unknown := [name for name in used if name_key(name) not in known]:
            raise InputError(
                f"{source} has {len(unknown)} classes that the model lacks "
                f"({format_list(unknown)}). The model has {format_list(classes, 12)}. Correct the "
                "names, or remove them."
            )
    elif max(found.labels) >= len(classes):
        raise InputError(
            f"{source} has the label {max(found.labels)}, and the model's {len(classes)} classes "
            "count from 0."
        )
    if absent := len(classes) - len(set(found.labels)):
        say(f"{source} has no images of {absent} of the {len(classes)} classes.")
    if isinstance(found.images, list) and len(found.images) <= _CHECKED_UP_TO:
        for name in found.images:
            try:
                Image.open(name).close()
            except (OSError, Image.DecompressionBombError) as error:
                raise InputError(f"{name} cannot be read as an image.") from error


def check_data(plan: Plan) -> tuple[list[str], dict[str, Any]]:
    """Returns the classes and the data's facts. Both are empty for data that we cannot check."""
    cfg, loops = plan.cfg, loops_of(plan.cfg, plan.job)
    sources = {n: _configured_source(cfg[f"{n}_dataloader"].dataset, n) for n in loops}
    for loop, source in sources.items():
        if source and all(sources.values()):
            _use(cfg, loop, source)
    datasets = {loop: cfg[f"{loop}_dataloader"].dataset for loop in loops}
    if any(dataset.type != _OURS for dataset in datasets.values()):
        say("The data is read by mmpretrain, unchecked. --data-root has it checked.")
        return [], {}
    found = {loop: read_source(d.source, d.role) for loop, d in datasets.items()}
    classes, facts = _choose_classes(plan, found[loops[0]]), {}
    for loop, dataset in datasets.items():
        _check(found[loop], dataset.source, classes)
        dataset.classes = classes
        facts[loop] = dict(source=dataset.source, size=len(found[loop].labels))
        say(f"{loop}: {len(found[loop].labels)} images ({dataset.source})")
    size_head(cfg, len(classes))
    say(f"Classes ({len(classes)}): {format_list(classes, 12)}")
    return classes, facts
