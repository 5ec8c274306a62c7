"""The data sets in an mmpretrain config, replaced by ours where we can read their files."""

from pathlib import Path

from mmengine.config import Config, ConfigDict
from mmpretrain.models import MultiLabelClsHead
from mmpretrain.registry import MODELS

from ...backbones.family import type_name
from ...config.job import Job
from ...config.pipelines import listed_classes, loader_in, loops_of
from ...config.plan import Plan
from ...data.image_loader import is_loading_step
from ...errors import InputError
from ...messages import say
from ...tree import Settings, dicts_in
from .dataset import LabelledImages, has_loading, read_dataset
from .sources import find_source, named_source

OURS = LabelledImages.__name__
_KEPT = ("pipeline", "indices", "test_mode", "serialize_data")
# These say which of the config's own data to take, so they mean nothing for other data.
_SELECTORS = ("ConcatDataset", "KFoldDataset")


def datasets_of(cfg: Config, loop: str) -> list[ConfigDict]:
    """Return the configs of a loop's data sets, below any wrappers."""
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
        _replace(inner, loop, find_source(job.data_root or Path(), role))


def hold_out(plan: Plan, datasets: list[ConfigDict]) -> None:
    """Split a ``--data-root`` that has no images for scoring."""
    root, scored = plan.job.data_root, datasets[-1]
    if not root or scored.role != "val" or scored.source != datasets[0].source:
        return
    if named_source(root, "val"):
        return
    paths = read_dataset(**scored).images
    if isinstance(paths, list) and (split := plan.hold_out(paths, paths)):
        for dataset in datasets:
            dataset.held_out = split.share
    elif named_source(root, "train"):
        raise InputError(f"{root} has no val images, only {scored.source} for training.")


def _files_of(dataset: Settings) -> tuple[Path | None, Path] | None:
    """Return a data set's list (if any) and folder, or None if only mmpretrain can read it."""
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
    """Replace all data sets with ours and return True. If one cannot be, change none."""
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


def is_multi_label(cfg: Config) -> bool:
    head = cfg.model.get("head")
    return bool(head) and issubclass(MODELS.get(type_name(head)) or object, MultiLabelClsHead)
