"""Check a config's labels, and hand mmdet what training and scoring read alike."""

from pathlib import Path

from mmengine.config import Config, ConfigDict

from ...backbones.family import type_name
from ...config.job import Job
from ...config.pipelines import listed_classes, loader_in, loading_steps, loops_of
from ...config.plan import Plan
from ...data.class_names import lacking, union
from ...errors import InputError, format_list
from ...messages import say
from ...tree import Settings, dicts_in
from .choices import fit_to_data
from .classes import check_classes, choose_classes, palette_for, settle_unchecked, size_heads
from .coco_file import CocoFile, collector_paused, write_joined
from .datasets import (
    built_in_classes,
    datasets_of,
    metrics_of,
    paths_of,
    reader_of,
    scores_apart,
    scores_masks,
    set_paths,
    trains_masks,
)
from .detection_caps import fit_caps
from .labels import Labels
from .masks import gives_masks, score_boxes_only, train_boxes_only
from .metric import DETECTIONS, CheckedCocoMetric
from .sources import read_labels
from .survey import Survey


def _ignore_exif(cfg: Config) -> None:
    for step in loading_steps(cfg):
        if (colour := step.get("color_type", "color")) in ("color", "grayscale"):
            step["color_type"] = f"{colour}_ignore_orientation"


def _check(cfg: Config, job: Job, loop: str, dataset: ConfigDict, labels: Labels) -> CocoFile:
    if loop == "train":
        masks = trains_masks(cfg)
    else:
        masks = scores_masks(cfg, loop)
        for step in dicts_in(dataset.get("pipeline")):
            if step.get("with_mask") and not masks:
                step.with_mask = False
    loader = loader_in([dataset, cfg[f"{loop}_dataloader"]])
    # Amodal data sets, such as CrowdHuman, mean their boxes to reach past the image.
    settings = dicts_in([cfg.model, cfg.get("train_dataloader")])
    amodal = any(False in (s.get("clip_object_border"), s.get("clip_border")) for s in settings)
    file = CocoFile(
        labels,
        masks=masks,
        ignore_exif=loader.ignores_exif,
        crowds_as_objects=job.crowds_as_objects,
        clips_boxes=not amodal,
        scored=loop != "train",
        skips_damaged=loop == "train" and loader.ignore_empty,
        raw_pixels=loader.raw,
    )
    for line in file.found.lines():
        say(line)
    return file


def _train_on_run_lengths(cfg: Config, files: list[CocoFile]) -> None:
    """Turn ``poly2mask`` on if there are run-length masks, which mmdet would otherwise skip."""
    steps = dicts_in([cfg.train_dataloader, cfg.get("custom_hooks")])
    as_polygons = [s for s in steps if s.get("with_mask") and not s.get("poly2mask", True)]
    if as_polygons and (file := next((f for f in files if f.has_run_lengths), None)):
        for step in as_polygons:
            step.poly2mask = True
        say(f"poly2mask = True, as {file.path} has run-length masks, which False would skip")


def _check_min_size(dataset: ConfigDict, file: CocoFile) -> None:
    least = (dataset.get("filter_cfg") or {}).get("min_size", 0)
    images = file.content["images"]
    small = [image["file_name"] for image in images if min(image["width"], image["height"]) < least]
    if len(small) == len(images):
        raise InputError(f"{file.path} has no image of {least} px. Lower filter_cfg.min_size.")
    if small:
        say(f"{file.path}: {format_list(small, 3)}: left out by filter_cfg.min_size={least}")


def _pair_metrics(cfg: Config, loop: str) -> list[tuple[ConfigDict, int]]:
    """Return each metric with the index of the data set that it scores."""
    metrics = metrics_of(cfg, loop)
    if scores_apart(cfg, loop):
        parts = enumerate(cfg[f"{loop}_evaluator"]["metrics"])
        return [(m, index) for index, part in parts for m in metrics if m is part]
    return [(metric, 0) for metric in metrics]


def _hand_over(cfg: Config, loop: str, files: list[CocoFile], metainfo: Settings) -> None:
    classes, folder = metainfo["classes"], Path(cfg.work_dir, "annotations")
    datasets, metrics = datasets_of(cfg, loop), _pair_metrics(cfg, loop)
    if len(files) > 1 and loop != "train" and not scores_apart(cfg, loop):
        # One metric reads one file, and image ids repeat between files.
        cfg[f"{loop}_dataloader"].dataset = datasets[0]
        datasets, paths = datasets_of(cfg, loop), [write_joined(files, classes, folder)]
        say(f"The {len(files)} {loop} files are scored as one, {paths[0]}")
    else:
        paths = [file.for_model(classes, folder) for file in files]
        for metric, index in metrics:
            own = files[index].path
            if metric.get("ann_file") and Path(metric.ann_file).resolve() != own.resolve():
                say(f"Scoring on {own}, which {loop}_dataloader reads, not {metric.ann_file}")
    for dataset, path, file in zip(datasets, paths, files, strict=False):
        set_paths(dataset, path, file.image_dir)
        # mmdet's ConcatDataset needs the same of each part.
        dataset.metainfo = metainfo
    for metric, index in metrics:
        # A saved config may name the folder of the run that saved it.
        saved = type_name(metric) == CheckedCocoMetric.__name__
        if saved and Path(metric.get("outfile_prefix") or "").name == DETECTIONS:
            del metric["outfile_prefix"]
        metric.update(type=f"mmdet.{CheckedCocoMetric.__name__}", ann_file=datasets[index].ann_file)


def _load_truth(cfg: Config, loop: str) -> None:
    """Load the labels last, in the image's own pixels, for a metric such as ``VOCMetric``.

    It takes them from the pipeline, where COCO's metric reads the file.
    """
    named = [n for n in dicts_in(cfg.get(f"{loop}_evaluator")) if type_name(n).endswith("Metric")]
    for dataset in datasets_of(cfg, loop) if len(named) > len(metrics_of(cfg, loop)) else ():
        steps = dataset.get("pipeline") or []
        own = [step for step in steps if type_name(step) == "LoadAnnotations"]
        steps = [step for step in steps if step not in own]
        dataset.pipeline = [*steps[:-1], *(own or [dict(type="LoadAnnotations")]), *steps[-1:]]


def _settle_masks(plan: Plan, labels: dict[str, list[Labels]]) -> None:
    for loop, parts in labels.items():
        has_masks = all(part.has_masks for part in parts)
        if loop == "train":
            if not has_masks:
                train_boxes_only(plan.cfg)
        elif not has_masks or (plan.job.training and not gives_masks(plan.cfg.model)):
            score_boxes_only(plan.cfg, loop)


def _metainfo(dataset: ConfigDict, classes: list[str]) -> Settings:
    metainfo = {**(dataset.get("metainfo") or {}), "classes": tuple(classes)}
    palette = palette_for(classes, metainfo.pop("palette", None), listed_classes(dataset))
    return metainfo | (dict(palette=palette) if palette else {})


def _facts(plan: Plan, loop: str, files: list[CocoFile]) -> Settings:
    for file in files:
        images, objects = (len(file.content[part]) for part in ("images", "annotations"))
        say(f"{loop}: {images} images, {objects} objects ({file.path})")
    size = sum(len(file.content["images"]) for file in files)
    facts: Settings = dict(
        annotations=str(files[0].path), images=str(files[0].image_dir), size=size
    )
    if len(files) > 1:
        facts["parts"] = [str(file.path) for file in files]
    if warnings := fit_caps(plan, loop, files):
        facts["warnings"] = warnings
        say("\n".join(f"Warning: {warning}" for warning in warnings))
    return facts


@collector_paused()
def check_data(plan: Plan) -> Settings:
    """Check the files, settle ``plan.classes`` and size the heads. Return the data's facts."""
    cfg, job, trained = plan.cfg, plan.job, plan.trained_classes
    datasets = {loop: datasets_of(cfg, loop) for loop in loops_of(cfg, job)}
    if job.ignore_exif:
        _ignore_exif(cfg)
    only_dumps = any(m.get("format_only") for loop in datasets for m in metrics_of(cfg, loop))
    if only_dumps or not all(parts and all(map(reader_of, parts)) for parts in datasets.values()):
        if job.crowds_as_objects:
            raise InputError("--crowds-as-objects needs labelled data in a CocoDataset.")
        if job.training and plan.left_open:
            raise InputError(
                f'{format_list(plan.left_open, 3)} can be "auto" only with COCO, VOC or YOLO '
                "labels to train and score on. Give these settings values."
            )
        say("The labels are not checked: that needs COCO or VOC files, with labels to score on.")
        named = {loop: paths_of(parts[-1])[0] for loop, parts in datasets.items() if parts}
        plan.classes = settle_unchecked(plan)
        return {loop: dict(annotations=str(path)) for loop, path in named.items()}

    for dataset in (dataset for parts in datasets.values() for dataset in parts):
        if not listed_classes(dataset) and (built_in := built_in_classes(dataset)):
            dataset.metainfo = dict(dataset.get("metainfo") or {}, classes=built_in)
    _settle_masks(plan, labels := read_labels(plan, datasets))
    files = {
        loop: [_check(cfg, job, loop, *pair) for pair in zip(parts, labels[loop], strict=True)]
        for loop, parts in datasets.items()
    }
    first = next(iter(datasets.values()))
    configured = union(listed_classes(dataset) or () for dataset in first)
    if configured and not all(map(listed_classes, first)) and job.training:
        pairs = zip(first, files["train"], strict=True)
        configured = union(listed_classes(dataset) or file.classes for dataset, file in pairs)
    classes = choose_classes(plan, files.get("train", []), configured)
    if job.training:
        if bare := lacking(classes, union(file.labelled_classes for file in files["train"])):
            say(f"Note: no training image has an object of {format_list(bare)}.")
        _train_on_run_lengths(cfg, files["train"])
        for dataset, file in zip(first, files["train"], strict=True):
            _check_min_size(dataset, file)
        if plan.left_open:
            fit_to_data(cfg, Survey.of(files["train"], classes))
    facts = {}
    for loop, parts in files.items():
        check_classes(parts, classes, configured)
        _hand_over(cfg, loop, parts, _metainfo(datasets[loop][0], classes))
        _load_truth(cfg, loop)
        facts[loop] = _facts(plan, loop, parts)
    if job.training or trained:
        size_heads(cfg.model, len(classes))
    say(f"Classes ({len(classes)}): {format_list(classes, 12)}")
    plan.classes = classes
    return facts
