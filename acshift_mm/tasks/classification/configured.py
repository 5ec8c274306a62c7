"""The data sets in an mmpretrain config, replaced by ours where we can read their files."""

from pathlib import Path

from mmengine.config import Config, ConfigDict

from ...backbones.family import type_name
from ...checkpoint.read import Checkpoint, Settings
from ...config.job import Job
from ...config.loading import dicts_in
from ...config.pipelines import listed_classes, loader_in, loops_of
from ...data.class_names import lacking, name_key
from ...data.image_files import visible_children
from ...data.image_loader import is_loading_step
from ...errors import InputError
from ...messages import say
from .dataset import LabelledImages, has_loading
from .sources import find_source

OURS = LabelledImages.__name__
_KEPT = ("pipeline", "indices", "test_mode", "serialize_data")
# These say which of the config's own data to take, so they mean nothing for other data.
_SELECTORS = ("ConcatDataset", "KFoldDataset")


def datasets_of(cfg: Config, loop: str) -> list[ConfigDict]:
    """Below any wrappers."""
    nodes = dicts_in(cfg[f"{loop}_dataloader"].dataset, skip=("pipeline",))
    return [node for node in nodes if "type" in node and not {"dataset", "datasets"} & set(node)]


def _replace(dataset: ConfigDict, loop: str, source: Path, **arguments: object) -> None:
    kept: Settings = dict(pipeline=[]) | {key: dataset[key] for key in _KEPT if key in dataset}
    dataset.clear()
    role = "train" if loop == "train" else "val"
    dataset.update(type=OURS, source=str(source.absolute()), role=role, **kept)
    dataset.update({name: value for name, value in arguments.items() if value})


def point_at_data(cfg: Config, job: Job) -> None:
    for loop in loops_of(cfg, job) if job.data_root else ():
        role = "train" if loop == "train" else "val"
        holder = cfg[f"{loop}_dataloader"]
        while {"dataset", "datasets"} & set(inner := holder.dataset):
            if type_name(inner) in _SELECTORS:
                say(f"--data-root takes the place of the {type_name(inner)} in {loop}_dataloader.")
                holder.dataset = inner.get("dataset") or inner.datasets[0]
            else:
                holder = inner
        _replace(inner, loop, find_source(job.data_root or Path(), role, job.training))


def _files_of(dataset: Settings) -> tuple[Path | None, Path] | None:
    """Its list, if it has one, and its folder. None for data that only mmpretrain can read."""
    split, prefix = dataset.get("split") or "", dataset.get("data_prefix")
    unlabelled = split == "test" or not dataset.get("with_label", True)
    if type_name(dataset) not in ("CustomDataset", "ImageNet") or unlabelled:
        return None
    steps = dataset.get("pipeline") or []
    described = dataset.get("ann_file") or dataset.get("extensions")
    described = described or listed_classes(dataset, required=False)
    # The pipeline may have a reader of its own, for files that are no images.
    if not any(map(is_loading_step, steps)) and (described or has_loading(steps)):
        return None
    root, folder = dataset.get("data_root") or "", prefix or split
    folder = folder.get("img_path") or "" if isinstance(folder, dict) else folder
    if "://" in f"{root}{folder}" or loader_in(dataset).remote:
        return None
    home, listed = Path(root).expanduser(), Path(dataset.get("ann_file") or "").expanduser()
    if not listed.name and split and (home / "meta" / f"{split}.txt").exists():
        listed = Path("meta", f"{split}.txt")
    return home / listed if listed.name else None, home / Path(folder).expanduser()


def take_over(cfg: Config, loops: list[str]) -> bool:
    """Whether all data sets are now ours. If one cannot be, all stay as they are."""
    pairs = [(loop, d) for loop in loops for d in datasets_of(cfg, loop) if type_name(d) != OURS]
    found = [files for _, dataset in pairs if (files := _files_of(dataset))]
    if len(found) < len(pairs):
        return False
    for (loop, dataset), (listed, folder) in zip(pairs, found, strict=True):
        if not (source := listed or folder).exists():
            raise InputError(
                f"There is no {source}. Put the {loop} data there, or name your own data with "
                "--data-root DIR, or try --demo, which needs none."
            )
        arguments = dict(
            classes=listed_classes(dataset), image_dir=listed and str(folder.absolute())
        )
        _replace(dataset, loop, source, extensions=dataset.get("extensions"), **arguments)
    return True


def trained_classes(checkpoint: Checkpoint | None) -> list[str] | None:
    """In the order of the classifier's rows.

    A checkpoint from mmpretrain's own ``CustomDataset`` records the config's order of the classes,
    although the labels followed the sorted folders.
    """
    if not checkpoint or not (recorded := checkpoint.classes):
        return None
    loader = checkpoint.record.get("config", {}).get("train_dataloader")
    for files in filter(None, map(_files_of, (n for n in dicts_in(loader) if "type" in n))):
        if files[0] is None and files[1].is_dir():
            folders = [path.name for path in visible_children(files[1]) if path.is_dir()]
            names = {name_key(name): name for name in recorded}
            if len(folders) == len(recorded) and not lacking(folders, recorded):
                return [names[name_key(folder)] for folder in folders]
    return recorded
