"""Point a config's data loaders at checked sources, settle the classes and size the head."""

import re
from pathlib import Path
from typing import Any

from mmengine.config import Config
from PIL import Image

from ...backbones.presets import type_name
from ...errors import InputError, some
from ...runs.configs import dicts_in
from ...runs.job import Job
from ...runs.messages import say
from ...runs.names import fold
from .dataset import LabelledImages
from .sources import Labelled, find_source, read_source

_OURS = LabelledImages.__name__
# Opening every header of a larger data set would take minutes.
_CHECKED_UP_TO = 100_000


def loops_of(cfg: Config, job: Job) -> list[str]:
    loops = ["train", "val"] if job.training else ["test"]
    return [loop for loop in loops if cfg.get(f"{loop}_dataloader")]


def _configured_source(dataset: Any, role: str) -> Path | None:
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


def head_size(model: Any) -> int:
    return next((n["num_classes"] for n in dicts_in(model.get("head")) if "num_classes" in n), 0)


def size_head(cfg: Config, count: int) -> None:
    for node in dicts_in([cfg.model, cfg.get("data_preprocessor")], skip=("backbone",)):
        if "num_classes" in node:
            node.num_classes = count
    evaluators = [cfg.get(f"{loop}_evaluator") for loop in ("val", "test")]
    for node in dicts_in([cfg.model.get("head"), evaluators]):
        if isinstance(node.get("topk"), list | tuple):
            node.topk = tuple(k for k in node.topk if k == 1 or k < count)


def _choose_classes(cfg: Config, job: Job, first: Labelled, trained: list[str] | None) -> list[str]:
    own = first.classes or list(map(str, range(max(first.labels) + 1)))
    if job.training:
        same = trained and (
            set(map(fold, own)) == set(map(fold, trained))
            if first.classes
            else len(own) == len(trained)
        )
        if trained and cfg.resume and not same:
            raise InputError(
                f"{cfg.load_from} was trained on {some(trained)}, and this data has {some(own)}. "
                "Resume with the same data, or start anew in another --work-dir."
            )
        return trained if trained and same else own
    count = len(trained) if trained else head_size(cfg.model)
    wordnet = all(re.fullmatch(r"n\d{8}", name) for name in own)
    if first.classes and len(own) == count and (not trained or (wordnet and own[0] not in trained)):
        say(f"{cfg.load_from} does not name these classes, so they count in sorted order.")
        return own
    return trained or list(map(str, range(count)))


def _check(found: Labelled, source: str, classes: list[str]) -> None:
    if found.classes:
        known, used = set(map(fold, classes)), [found.classes[n] for n in sorted(set(found.labels))]
        if len(set(map(fold, used))) < len(used):
            raise InputError(
                f"{source} has classes that differ in case or spacing only. Merge them."
            )
        if unknown := [name for name in used if fold(name) not in known]:
            raise InputError(
                f"{source} has {len(unknown)} classes that the model lacks ({some(unknown)}). The "
                f"model has {some(classes, 12)}. Correct the names, or remove them."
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


def check_data(
    cfg: Config, job: Job, trained: list[str] | None
) -> tuple[list[str], dict[str, Any]]:
    """Returns the classes and the data's facts. Both are empty for data that we cannot check."""
    loops = loops_of(cfg, job)
    sources = {n: _configured_source(cfg[f"{n}_dataloader"].dataset, n) for n in loops}
    for loop, source in sources.items():
        if source and all(sources.values()):
            _use(cfg, loop, source)
    datasets = {loop: cfg[f"{loop}_dataloader"].dataset for loop in loops}
    if any(dataset.type != _OURS for dataset in datasets.values()):
        say("The data is read by mmpretrain, unchecked. --data-root has it checked.")
        return [], {}
    found = {loop: read_source(d.source, d.role) for loop, d in datasets.items()}
    classes, facts = _choose_classes(cfg, job, found[loops[0]], trained), {}
    for loop, dataset in datasets.items():
        _check(found[loop], dataset.source, classes)
        dataset.classes = classes
        facts[loop] = dict(source=dataset.source, size=len(found[loop].labels))
        say(f"{loop}: {len(found[loop].labels)} images ({dataset.source})")
    size_head(cfg, len(classes))
    say(f"Classes ({len(classes)}): {some(classes, 12)}")
    return classes, facts
