"""The data sets and metrics in an mmdet config, and the flags that point them at other files."""

from pathlib import Path

from mmdet.datasets import CocoDataset, XMLDataset
from mmdet.registry import DATASETS
from mmengine.config import Config, ConfigDict

from ...backbones.family import type_name
from ...config.job import Job
from ...config.pipelines import loops_of
from ...errors import InputError, format_list
from ...messages import say
from ...tree import Settings, dicts_in
from .folders import find_annotations, find_images
from .formats.folder import is_label_folder
from .metric import CheckedCocoMetric


def datasets_of(cfg: Config, loop: str) -> list[ConfigDict]:
    """Return the configs of a loop's data sets that read a file, below any wrappers."""
    return [node for node in dicts_in(cfg.get(f"{loop}_dataloader")) if "ann_file" in node]


def reader_of(dataset: Settings) -> type | None:
    """Return ``CocoDataset`` or ``XMLDataset`` if the data set reads its files as that one does."""
    kind = DATASETS.get(dataset["type"]) if isinstance(dataset.get("type"), str) else None
    for base in (CocoDataset, XMLDataset):
        methods = ("load_data_list", "parse_data_info", "_parse_instance_info", "COCOAPI")
        if all(getattr(kind, name, None) is getattr(base, name, None) for name in methods):
            return base
    return None


def built_in_classes(dataset: Settings) -> list[str]:
    """Return the classes of a data set's own type, such as ``VOCDataset``'s twenty."""
    kind = DATASETS.get(dataset["type"])
    own = kind.METAINFO is not CocoDataset.METAINFO
    return list(kind.METAINFO.get("classes", ())) if own else []


def metrics_of(cfg: Config, loop: str) -> list[ConfigDict]:
    nodes = dicts_in(cfg.get(f"{loop}_evaluator"))
    return [n for n in nodes if type_name(n) in ("CocoMetric", CheckedCocoMetric.__name__)]


def scores_apart(cfg: Config, loop: str) -> bool:
    """Tell whether each of a loop's data sets has a metric of its own."""
    evaluator = cfg.get(f"{loop}_evaluator")
    return isinstance(evaluator, dict) and type_name(evaluator) == "MultiDatasetsEvaluator"


def scores_masks(cfg: Config, loop: str) -> bool:
    return any("segm" in metric.get("metric", ()) for metric in metrics_of(cfg, loop))


def trains_masks(cfg: Config) -> bool:
    return any(node.get("with_mask") for node in dicts_in(cfg.get("train_dataloader")))


def paths_of(dataset: ConfigDict) -> tuple[Path, Path]:
    """Return a data set's annotation file and image folder."""
    root = Path(dataset.get("data_root") or "")
    return root / dataset.ann_file, root / (dataset.get("data_prefix") or {}).get("img", "")


def set_paths(dataset: ConfigDict, annotations: Path, images: Path) -> None:
    if reader_of(dataset) is XMLDataset:
        dataset.update(type="CocoDataset", data_prefix={})
        for key in ("img_subdir", "ann_subdir"):
            dataset.pop(key, None)
    root = Path(dataset.get("data_root") or "")
    prefixes = {k: str(root / v) for k, v in (dataset.get("data_prefix") or {}).items()}
    prefixes["img"] = str(images.absolute())
    dataset.data_root, dataset.data_prefix = None, prefixes
    dataset.ann_file = str(annotations.absolute())


def named_path(job: Job, flag: str) -> Path | None:
    """Return the path that a flag names, which may start at ``--data-root``."""
    path = getattr(job, flag)
    return job.data_root / path if path and job.data_root and not path.exists() else path


def is_selection(path: Path | None) -> bool:
    """Tell a list of images or a subfolder, which select VOC or YOLO data, from a COCO file."""
    return bool(path and (path.is_dir() or (path.is_file() and path.suffix.lower() == ".txt")))


def _in_root(job: Job, root: Path, role: str) -> Path:
    """Return the COCO file for a role, which without a split is the training's, or the root."""
    if not is_label_folder(root):
        raise InputError(f"--data-root {root} is not a folder.")
    if role == "val" and (found := find_annotations(root, "val", "test")):
        return found
    if (named := named_path(job, "train_ann")) and not is_selection(named):
        return named
    if not (found := find_annotations(root, "train", None)) and find_annotations(
        root, "val", "test"
    ):
        raise InputError(f"{root} has no COCO file for training. Name one with --train-ann FILE.")
    return found or root


def files_for(job: Job, role: str, configured: Path) -> tuple[Path, Path]:
    """Return the labels' file or folder, and the images' folder, that the flags give for a role."""
    annotations, images = named_path(job, f"{role}_ann"), named_path(job, f"{role}_images")
    if is_selection(annotations):
        if not job.data_root:
            raise InputError(
                f"--{role}-ann {annotations} selects images of a --data-root. Add that."
            )
        annotations = job.data_root
    elif job.data_root and not annotations:
        annotations = _in_root(job, job.data_root, role)
    if is_label_folder(annotations := annotations or configured):
        if images:
            raise InputError(
                f"--{role}-images applies to COCO files. For VOC or YOLO labels, give --data-root "
                "a folder that holds both them and the images."
            )
        return annotations, annotations
    if not annotations.is_file():
        raise InputError(f"There is no annotation file at {annotations}.")
    if role == "val" and not job.val_ann and annotations == named_path(job, "train_ann"):
        images = images or named_path(job, "train_images")
    return annotations, images or find_images(annotations, job.data_root)


def _one_dataset(cfg: Config, loop: str) -> ConfigDict:
    """Return the data set that the flags replace. Of a ``ConcatDataset``, the first part stays."""
    for holder in list(dicts_in(cfg[f"{loop}_dataloader"])):
        if type_name(holder.get("dataset") or {}) == "ConcatDataset":
            say(f"The data flags take the place of the ConcatDataset in {loop}_dataloader.")
            holder.dataset = holder.dataset.datasets[0]
    datasets = datasets_of(cfg, loop)
    if len(datasets) != 1 or not reader_of(datasets[0]) or scores_apart(cfg, loop):
        raise InputError(
            f"The data flags need one CocoDataset or XMLDataset in {loop}_dataloader, and the "
            f"config has {format_list(map(type_name, datasets)) or 'none'}. Set the paths in the "
            "config."
        )
    return datasets[0]


def point_at_data(cfg: Config, job: Job) -> None:
    """Apply ``--data-root`` and the flags that name single files and folders."""
    for loop in loops_of(cfg, job):
        role = "train" if loop == "train" else "val"
        if job.data_root or getattr(job, f"{role}_ann") or getattr(job, f"{role}_images"):
            dataset = _one_dataset(cfg, loop)
            set_paths(dataset, *files_for(job, role, paths_of(dataset)[0]))
            for metric in metrics_of(cfg, loop):
                metric.ann_file = dataset.ann_file
