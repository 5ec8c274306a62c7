"""Point a config's data loaders at checked COCO files, with classes matched by name."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset
from mmengine.config import Config, ConfigDict

from ...backbones.family import type_name
from ...config.job import Job
from ...config.loading import dicts_in
from ...config.plan import Plan
from ...data.class_names import name_key
from ...errors import InputError, format_list
from ...messages import say
from .coco_file import CocoFile
from .folders import find_annotations, find_images
from .metric import DETECTIONS, CheckedCocoMetric

_CHECKED_METRIC = CheckedCocoMetric.__name__


def _datasets(cfg: Config, loop: str) -> list[ConfigDict]:
    """The data sets that read a file, below any wrappers."""
    return [node for node in dicts_in(cfg.get(f"{loop}_dataloader")) if "ann_file" in node]


def _is_coco(datasets: list[ConfigDict]) -> bool:
    return bool(datasets) and all(type_name(dataset) == "CocoDataset" for dataset in datasets)


def _metrics(cfg: Config, loop: str) -> list[ConfigDict]:
    nodes = dicts_in(cfg.get(f"{loop}_evaluator"))
    return [node for node in nodes if type_name(node) in ("CocoMetric", _CHECKED_METRIC)]


def trains_masks(cfg: Config) -> bool:
    return any(node.get("with_mask") for node in dicts_in(cfg.get("train_dataloader")))


def _scored_loop(job: Job) -> str:
    return "val" if job.training else "test"


def _loops(cfg: Config, job: Job) -> list[str]:
    loops = ["train", "val"] if job.training else ["test"]
    return [loop for loop in loops if cfg.get(f"{loop}_dataloader")]


def point_at_data(cfg: Config, job: Job) -> None:
    """Apply ``--data-root`` and the flags that name single files and folders."""
    for loop in _loops(cfg, job):
        role = "train" if loop == "train" else "val"
        annotations, images = getattr(job, f"{role}_ann"), getattr(job, f"{role}_images")
        if not (job.data_root or annotations or images):
            continue
        datasets = _datasets(cfg, loop)
        if len(datasets) != 1 or not _is_coco(datasets):
            raise InputError(
                f"The data flags need one CocoDataset in {loop}_dataloader, and the config has "
                f"{format_list(map(type_name, datasets)) or 'none'}. Set the paths in the config."
            )
        if job.data_root:
            annotations, images = (
                path if path is None or path.exists() else job.data_root / path
                for path in (annotations, images)
            )
            annotations = annotations or find_annotations(job.data_root, role, job.training)
        annotations = annotations or _paths(datasets[0])[0]
        if not annotations.is_file():
            raise InputError(f"There is no annotation file at {annotations}.")
        _set_paths(datasets[0], annotations, images or find_images(annotations, job.data_root))
        for metric in _metrics(cfg, loop):
            metric.ann_file = datasets[0].ann_file


def _paths(dataset: ConfigDict) -> tuple[Path, Path]:
    root = Path(dataset.get("data_root") or "")
    return root / dataset.ann_file, root / (dataset.get("data_prefix") or {}).get("img", "")


def _set_paths(dataset: ConfigDict, annotations: Path, images: Path) -> None:
    root = Path(dataset.get("data_root") or "")
    prefixes = {k: str(root / v) for k, v in (dataset.get("data_prefix") or {}).items()}
    prefixes["img"] = str(images.absolute())
    dataset.data_root, dataset.data_prefix = None, prefixes
    dataset.ann_file = str(annotations.absolute())


def _read(cfg: Config, job: Job, loop: str, dataset: ConfigDict) -> CocoFile:
    annotations, images = _paths(dataset)
    if not annotations.is_file():
        raise InputError(
            f"There is no {annotations}. Put COCO 2017 (https://cocodataset.org/#download) in "
            "data/coco as annotations/, train2017/ and val2017/, or name your own data with "
            "--data-root DIR, or try --demo, which needs none."
        )
    loaders = [
        n for n in dicts_in(cfg[f"{loop}_dataloader"]) if type_name(n) == "LoadImageFromFile"
    ]
    if job.ignore_exif:
        for loader in loaders:
            loader.color_type = "color_ignore_orientation"
    ignore_exif = any("ignore_orientation" in loader.get("color_type", "") for loader in loaders)
    if loop == "train":
        masks = trains_masks(cfg)
    else:
        masks = any("segm" in metric.get("metric", ()) for metric in _metrics(cfg, loop))
        for step in dicts_in(dataset.get("pipeline")):
            if step.get("with_mask") and not masks:
                step.with_mask = False
    file = CocoFile(annotations, images, masks, ignore_exif)
    for line in file.found.lines():
        say(line)
    return file


def _configured_classes(dataset: ConfigDict) -> list[str] | None:
    classes = (dataset.get("metainfo") or {}).get("classes")
    return [classes] if isinstance(classes, str) else list(classes) if classes else None


def _lacking(names: Sequence[str], known: Sequence[str]) -> list[str]:
    keys = set(map(name_key, known))
    return [name for name in names if name_key(name) not in keys]


def _check_classes(file: CocoFile, classes: list[str], chosen: bool, training_file: bool) -> None:
    """``chosen`` says that the config lists its classes, and so may mean to leave some out."""
    absent = _lacking(classes, file.classes)
    if absent and training_file:
        raise InputError(
            f"metainfo.classes names {format_list(absent)}, which {file.path} lacks. The file has "
            f"{format_list(file.classes, 12)}. Correct the names, or use --data-root to take the "
            "file's."
        )
    unknown = _lacking(file.labelled_classes, classes)
    if unknown and (absent or not chosen):
        raise InputError(
            f"{file.path} names {len(unknown)} classes that the model lacks "
            f"({format_list(unknown)}). The model has {format_list(classes, 12)}. Correct the "
            "names, or list the classes to use in metainfo.classes."
        )
    if unknown:
        say(
            f"{file.path}: {format_list(unknown)}: left out, as metainfo.classes does not name them"
        )


def size_heads(model: ConfigDict, count: int) -> None:
    for head in dicts_in(model, skip=("backbone", "rpn_head")):
        if "num_classes" in head:
            head.num_classes = count
        if "num_things_classes" in head and not head.get("num_stuff_classes"):
            head.num_things_classes = count
            if weights := head.get("loss_cls", {}).get("class_weight"):
                head.loss_cls.class_weight = [weights[0]] * count + [weights[-1]]


def _choose_classes(plan: Plan, first: CocoFile, configured: list[str] | None) -> list[str]:
    """Where they are a loaded checkpoint's, they keep its heads' order."""
    job, trained = plan.job, plan.trained_classes
    if not job.training:
        return trained or configured or list(CocoDataset.METAINFO["classes"])
    from_file = job.data_root or job.train_ann or not configured
    classes = first.classes if from_file or not configured else configured
    if trained and not _lacking(classes, trained) and not _lacking(trained, classes):
        return trained
    if trained and plan.checkpoint and plan.resuming:
        raise InputError(
            f"{plan.checkpoint.source} was trained on {format_list(trained)}, and this data has "
            f"{format_list(classes)}. Resume with the same data, or start anew in another "
            "--work-dir."
        )
    return classes


def check_data(plan: Plan) -> tuple[list[str], dict[str, Any]]:
    """Check the files, settle the classes and size the heads. Returns classes and data facts."""
    cfg, job, trained = plan.cfg, plan.job, plan.trained_classes
    pairs = [(loop, dataset) for loop in _loops(cfg, job) for dataset in _datasets(cfg, loop)]
    scored = _scored_loop(job)
    metrics = _metrics(cfg, scored)
    if (
        not _is_coco([dataset for _, dataset in pairs])
        or len(_datasets(cfg, scored)) > 1
        or any(metric.get("format_only") for metric in metrics)
    ):
        say("The data is not checked: that needs CocoDataset, and one labelled file to score on.")
        return trained or [], {loop: dict(annotations=str(_paths(d)[0])) for loop, d in pairs}

    for metric in metrics:
        images_from = _paths(_datasets(cfg, scored)[0])[0]
        if metric.get("ann_file") and Path(metric.ann_file).resolve() != images_from.resolve():
            say(f"Scoring on {images_from}, which {scored}_dataloader reads, not {metric.ann_file}")
    files = [_read(cfg, job, loop, dataset) for loop, dataset in pairs]
    configured = _configured_classes(pairs[0][1])
    classes = _choose_classes(plan, files[0], configured)
    chosen = bool(configured) and not _lacking(classes, configured or [])
    facts = {}
    for (loop, dataset), file in zip(pairs, files, strict=True):
        _check_classes(file, classes, chosen, loop == "train")
        path = file.for_model(classes, Path(cfg.work_dir, "annotations"), loop == "train")
        _set_paths(dataset, path, file.image_dir)
        dataset.metainfo = {**(dataset.get("metainfo") or {}), "classes": tuple(classes)}
        if len(dataset.metainfo.get("palette") or classes) < len(classes):
            del dataset.metainfo["palette"]
        count = len(file.content["images"])
        facts[loop] = dict(annotations=str(file.path), images=str(file.image_dir), size=count)
        say(f"{loop}: {count} images, {len(file.content['annotations'])} objects ({file.path})")
        for metric in _metrics(cfg, loop):
            # A saved config may name the folder of the run that saved it.
            saved = type_name(metric) == _CHECKED_METRIC
            if saved and Path(metric.get("outfile_prefix") or "").name == DETECTIONS:
                del metric["outfile_prefix"]
            metric.update(type=f"mmdet.{_CHECKED_METRIC}", ann_file=dataset.ann_file)
    if len(files) > 1 and (shared := files[0].image_paths() & files[-1].image_paths()):
        say(f"Warning: {len(shared)} images are both trained and scored on, so AP will flatter.")
    if job.training or trained:
        size_heads(cfg.model, len(classes))
    say(f"Classes ({len(classes)}): {format_list(classes, 12)}")
    return classes, facts
