"""The data sets and metrics in an mmdet config, and the flags that point them at other files."""

from pathlib import Path

from mmengine.config import Config, ConfigDict

from ...backbones.family import type_name
from ...backbones.shrunk import base_type
from ...config.job import Job
from ...config.pipelines import loops_of
from ...errors import InputError, format_list
from ...tree import Settings, dicts_in
from .folders import find_annotations, find_images
from .metric import CheckedCocoMetric

_BOXES_UNLESS_MASK_HEAD = ("FasterRCNN", "MaskRCNN", "CascadeRCNN", "RetinaNet", "FCOS")


def datasets_of(cfg: Config, loop: str) -> list[ConfigDict]:
    """Return the configs of a loop's data sets that read a file, below any wrappers."""
    return [node for node in dicts_in(cfg.get(f"{loop}_dataloader")) if "ann_file" in node]


def is_coco(datasets: list[ConfigDict]) -> bool:
    return bool(datasets) and all(type_name(dataset) == "CocoDataset" for dataset in datasets)


def metrics_of(cfg: Config, loop: str) -> list[ConfigDict]:
    nodes = dicts_in(cfg.get(f"{loop}_evaluator"))
    return [n for n in nodes if type_name(n) in ("CocoMetric", CheckedCocoMetric.__name__)]


def scores_masks(cfg: Config, loop: str) -> bool:
    return any("segm" in metric.get("metric", ()) for metric in metrics_of(cfg, loop))


def trains_masks(cfg: Config) -> bool:
    return any(node.get("with_mask") for node in dicts_in(cfg.get("train_dataloader")))


def paths_of(dataset: ConfigDict) -> tuple[Path, Path]:
    """Return a data set's annotation file and image folder."""
    root = Path(dataset.get("data_root") or "")
    return root / dataset.ann_file, root / (dataset.get("data_prefix") or {}).get("img", "")


def set_paths(dataset: ConfigDict, annotations: Path, images: Path) -> None:
    root = Path(dataset.get("data_root") or "")
    prefixes = {k: str(root / v) for k, v in (dataset.get("data_prefix") or {}).items()}
    prefixes["img"] = str(images.absolute())
    dataset.data_root, dataset.data_prefix = None, prefixes
    dataset.ann_file = str(annotations.absolute())


def files_for(job: Job, role: str, configured: Path) -> tuple[Path, Path]:
    """Return the annotation file and image folder that the flags give for train or val."""
    annotations, images = getattr(job, f"{role}_ann"), getattr(job, f"{role}_images")
    if job.data_root:
        annotations, images = (
            path if path is None or path.exists() else job.data_root / path
            for path in (annotations, images)
        )
        annotations = annotations or find_annotations(job.data_root, role, job.training)
    if not (annotations := annotations or configured).is_file():
        raise InputError(f"There is no annotation file at {annotations}.")
    return annotations, images or find_images(annotations, job.data_root)


def point_at_data(cfg: Config, job: Job) -> None:
    """Apply ``--data-root`` and the flags that name single files and folders."""
    for loop in loops_of(cfg, job):
        role = "train" if loop == "train" else "val"
        if not (job.data_root or getattr(job, f"{role}_ann") or getattr(job, f"{role}_images")):
            continue
        datasets = datasets_of(cfg, loop)
        if len(datasets) != 1 or not is_coco(datasets):
            raise InputError(
                f"The data flags need one CocoDataset in {loop}_dataloader, and the config has "
                f"{format_list(map(type_name, datasets)) or 'none'}. Set the paths in the config."
            )
        set_paths(datasets[0], *files_for(job, role, paths_of(datasets[0])[0]))
        for metric in metrics_of(cfg, loop):
            metric.ann_file = datasets[0].ann_file


def gives_masks(model: Settings) -> bool:
    """Return whether a detector's config predicts masks. Unknown detectors are assumed to."""
    known = type_name(dict(type=base_type(model))) in _BOXES_UNLESS_MASK_HEAD
    return not known or any(part.get("mask_head") for part in dicts_in(model))
