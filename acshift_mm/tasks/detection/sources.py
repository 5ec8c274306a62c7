"""Read the labels that a run's data sets name, in any format, and split those without a split."""

from collections.abc import Sequence
from pathlib import Path

from mmdet.datasets import XMLDataset
from mmengine.config import ConfigDict

from ...config.job import Job
from ...config.pipelines import listed_classes
from ...config.plan import Plan
from ...data.class_names import lacking
from ...data.image_files import FolderIndex
from ...data.split import DEFAULT_SHARE, Split
from ...errors import InputError
from ...files import read_text
from .coco_file import CocoFile
from .datasets import files_for, is_selection, named_path, paths_of, reader_of
from .folders import find_annotations, split_named
from .formats.coco import read_coco
from .formats.folder import LabelFolder, is_label_folder
from .formats.voc import read_voc
from .labels import Labels


def _read_xml_dataset(dataset: ConfigDict, ids: Path) -> Labels:
    """Read the files that mmdet's ``XMLDataset`` would."""
    prefix = (dataset.get("data_prefix") or {}).get("sub_data_root")
    home = Path() if prefix is None else Path(dataset.get("data_root") or "", prefix)
    images = FolderIndex(home / dataset.get("img_subdir", "JPEGImages"))
    labels, files = Labels(ids, images.root), {}
    for name in filter(None, map(str.strip, read_text(ids).splitlines())):
        if not (xml := home / dataset.get("ann_subdir", "Annotations") / f"{name}.xml").is_file():
            raise InputError(f"{ids} lists {name!r:.80}, and there is no {xml}.")
        if not (image := images.root / f"{name}.jpg").is_file():
            image = images.root / next(iter(images.with_any_suffix(name)), image.name)
        files[image] = xml
    read_voc(labels, files, from_1=True)
    least = (dataset.get("filter_cfg") or {}).get("bbox_min_size") or 0
    for annotation in labels.content["annotations"]:
        annotation["iscrowd"] |= min(annotation["bbox"][2:]) < least
    # A class of the config may have no object. Beside an unknown name, it is likely misspelt.
    listed = listed_classes(dataset) or []
    if not lacking((category["name"] for category in labels.content["categories"]), listed):
        for name in listed:
            labels.add_class(name)
    return labels


def _open_folder(job: Job, path: Path) -> LabelFolder:
    named = {role: named_path(job, f"{role}_ann") for role in ("train", "val")}
    chosen = {role: p.resolve() for role, p in named.items() if p and is_selection(p)}
    return LabelFolder(path.resolve(), chosen)


def _hold_out(
    plan: Plan, whole: Labels, loops: Sequence[str], says_train: bool
) -> dict[str, Labels]:
    if split := plan.hold_out(whole.image_paths(), whole.image_paths(labelled=True)):
        return {loop: whole.only(set(split.side(loop != "train"))) for loop in loops}
    if says_train:
        raise InputError(
            f"{whole.path} has only images for training. Name others with --val-ann, or score "
            "these with --split 1."
        )
    return dict.fromkeys(loops, whole)


def _read_folder(
    plan: Plan, path: Path, loops: list[str], listed: Sequence[str]
) -> dict[str, Labels]:
    folder, assumed = _open_folder(plan.job, path), plan.trained_classes or listed
    if plan.job.training and not plan.resuming:
        assumed = () if plan.job.data_root else listed
    if not folder.val and loops not in (["train"], ["val"]):
        return _hold_out(plan, folder.read(folder.train, assumed), loops, folder.says_train)
    parts = {
        loop: folder.train if loop == "train" else folder.val or folder.train for loop in loops
    }
    if not all(parts.values()):
        raise InputError(f"{path} has images for validation, and none for training.")
    # Read as one, so that the parts have the same classes.
    whole = folder.read(sorted({image for part in parts.values() for image in part}), assumed)
    return {loop: whole.only(set(map(str, part))) for loop, part in parts.items()}


def _lacks_split(job: Job, path: Path) -> bool:
    """Tell whether ``--data-root`` has only this COCO file, both to train and to score on."""
    if not job.data_root or job.val_ann or find_annotations(job.data_root, "val", "test"):
        return False
    return path == files_for(job, "val", Path())[0].absolute()


def _read(plan: Plan, dataset: ConfigDict, loops: list[str]) -> dict[str, Labels]:
    """Return the labels for those ``loops`` that can share one reading of the data set's files."""
    path, images = paths_of(dataset)
    if is_label_folder(path):
        return _read_folder(plan, path, loops, listed_classes(dataset) or ())
    if not path.is_file():
        raise InputError(
            f"There is no {path}. Put the config's data there (COCO 2017 is at "
            "https://cocodataset.org/#download), or name your own with --data-root DIR, or try "
            "--demo, which needs none."
        )
    if reader_of(dataset) is XMLDataset:
        return {loops[0]: _read_xml_dataset(dataset, path)}
    labels = read_coco(path, images)
    if loops != ["train"] and _lacks_split(plan.job, path):
        says_train = "train" in (split_named(path.stem), split_named(path.parent.name))
        return _hold_out(plan, labels, loops, says_train)
    return {loops[0]: labels}


def read_labels(plan: Plan, datasets: dict[str, list[ConfigDict]]) -> dict[str, list[Labels]]:
    """Return the labels of each loop's data sets."""
    read: dict[str, list[Labels]] = {loop: [] for loop in datasets}
    for loop, parts in datasets.items():
        for dataset in parts[len(read[loop]) :]:
            path, val = paths_of(dataset)[0], datasets.get("val", [])
            shares = (
                loop == "train" and not read.get("val") and [paths_of(d)[0] for d in val] == [path]
            )
            for name, labels in _read(plan, dataset, [loop, "val"] if shares else [loop]).items():
                read[name].append(labels)
    return read


def training_paths(job: Job) -> list[str]:
    """Return the paths of the images in ``--data-root`` that a training would learn from."""
    path, images = files_for(job, "train", Path())
    if is_label_folder(path):
        folder = _open_folder(job, path)
        paths, has_split = list(map(str, folder.train)), bool(folder.val)
    else:
        reading = dict(ignore_exif=job.ignore_exif, crowds_as_objects=job.crowds_as_objects)
        CocoFile(labels := read_coco(path, images), masks=False, scored=False, **reading)
        paths, has_split = labels.image_paths(), not _lacks_split(job, path.absolute())
    return paths if has_split else Split(job.split or DEFAULT_SHARE, paths).side(False) or paths
