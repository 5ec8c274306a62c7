"""Labelled images as people keep them: class folders, lists, CIFAR's batches and NumPy archives."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from mmpretrain import datasets

from ...data.image_files import Skipped, images_in, visible_children
from ...data.image_formats import is_image
from ...errors import InputError, format_list
from ...messages import say
from .label_list import read_list
from .labelled import Labelled, check_index

_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test", "testing")}
_CIFAR = {"cifar-10-batches-py": "CIFAR10", "cifar-100-python": "CIFAR100"}
_FORMS = ("meta/{}.txt", "{}.txt", "{}.npz")
_TABLES = ("meta/{}", "{}", "{}_labels", "{}/labels")


def _read_folders(folder: Path, extensions: tuple[str, ...]) -> Labelled:
    found, loose, skipped = {}, [], Skipped()
    endings = tuple(extension.lower() for extension in extensions) or ""
    for child in visible_children(folder):
        if child.is_dir():
            images = [p for p in images_in(child, skipped) if p.name.lower().endswith(endings)]
            found[child.name] = images
        elif is_image(child):
            loose.append(child)
        else:
            skipped.add(child)
    notes = skipped.lines()
    if empty := [name for name, images in found.items() if not images]:
        notes.append(f"{folder}: {format_list(empty)}: no class, as the folder has no images.")
    if not (found := {name: images for name, images in found.items() if images}):
        raise InputError(f"{folder} has no class folders with images, such as {folder}/cat/1.jpg.")
    if loose:
        raise InputError(f"{format_list(loose, 2)}: not in a class folder. Move or remove that.")
    labels = [label for label, images in enumerate(found.values()) for _ in images]
    paths = [str(path) for images in found.values() for path in images]
    return Labelled(paths, labels, list(found), notes)


def _read_archive(path: Path) -> Labelled:
    try:
        with np.load(path) as file:
            images, labels = file["images"], file["labels"].ravel().astype(float)
            classes = list(map(str, file["classes"])) if "classes" in file else None
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        raise InputError(f"{path} is no archive of images and labels: {error}") from error
    if images.dtype != np.uint8 or images.shape[3:] != (3,) or len(images) != len(labels):
        raise InputError(
            f"{path} has {len(labels)} labels and {images.dtype} images of {images.shape}, not "
            "uint8 of (labels, height, width, 3)."
        )
    whole = len(labels) and (labels == labels.round()).all() and labels.min() >= 0
    if not whole or (classes and labels.max() >= len(classes)):
        raise InputError(
            f"The labels in {path} must be whole numbers that count its classes from 0."
        )
    check_index(labels.max(), len(labels), str(path))
    return Labelled(images, labels.astype(int).tolist(), classes)


def _read_cifar(folder: Path, role: str) -> Labelled:
    kind, split = getattr(datasets, _CIFAR[folder.name]), "train" if role == "train" else "test"
    try:  # mmpretrain unpickles the batches only if their checksums are CIFAR's.
        dataset = kind(str(folder.parent), split, download=False, lazy_init=True)
        items = dataset.load_data_list()
    except RuntimeError as error:
        raise InputError(f"{folder} is incomplete or damaged. Download CIFAR again.") from error
    images = np.stack([item["img"] for item in items])
    return Labelled(images, [item["gt_label"] for item in items], list(dataset.CLASSES))


@lru_cache(maxsize=16)
def read_source(
    source: str, role: str, image_dir: str | None = None, extensions: tuple[str, ...] = ()
) -> Labelled:
    """Read labelled images. List paths start at ``image_dir``; ``extensions`` filters folders."""
    path = Path(source)
    if path.is_dir():
        return _read_cifar(path, role) if path.name in _CIFAR else _read_folders(path, extensions)
    if not path.is_file():
        raise InputError(f"There is no {path}. Name your data with --data-root DIR.")
    return _read_archive(path) if path.suffix.lower() == ".npz" else read_list(path, image_dir)


def _table_or_folder(table: Path, folder: Path) -> Path:
    """Return the table, or the folder if it has class folders and the table adds nothing."""
    if not any(path.is_dir() for path in visible_children(folder)):
        return table
    try:
        listed = read_list(table)
    except InputError as error:
        say(f"Warning: the classes are the folders in {folder}, as this table fails: {error}")
        return folder
    homes = [Path(image).parent for image in listed.images]
    pairs = set(zip(homes, listed.labels, strict=True))
    by_class = len(pairs) == len(set(homes)) == len(set(listed.labels))
    if by_class and {home.parent for home in homes} == {folder}:
        say(f"The classes are the folders in {folder}, with which {table} agrees.")
        return folder
    return table


def _find_split(children: dict[str, Path], name: str) -> Path | None:
    if found := next((children[n] for f in _FORMS if (n := f.format(name)) in children), None):
        return found
    tables = (f"{form.format(name)}.{suffix}" for form in _TABLES for suffix in ("csv", "tsv"))
    table, folder = next(filter(None, map(children.get, tables)), None), children.get(name)
    return _table_or_folder(table, folder) if table and folder else table or folder


def _children(root: Path, role: str) -> dict[str, Path]:
    if not root.is_dir():
        raise InputError(f"--data-root {root} is not a folder.")
    children = {path.name.lower(): path for path in visible_children(root)}
    for name in ("meta", *_NAMES[role]):
        if name in children and children[name].is_dir():
            children |= {f"{name}/{path.name.lower()}": path for path in children[name].iterdir()}
    return children


def named_source(root: Path, role: str) -> Path | None:
    """Return the data that is named for training, or for scoring: val, or else test."""
    children = _children(root, role)
    found = root if root.name in _CIFAR else next(filter(None, map(children.get, _CIFAR)), None)
    for name in _NAMES[role]:
        found = found or _find_split(children, name)
    return found


def find_source(root: Path, role: str) -> Path:
    """Return the data for a role. Without a split, both roles have the same."""
    if found := named_source(root, role) or (role == "val" and named_source(root, "train")):
        return found
    if role == "train" and named_source(root, "val"):
        raise InputError(
            f"{root} has no train images: no class folders in train/, no list in meta/train.txt, "
            "train.txt or train.csv, and no train.npz."
        )
    children = _children(root, role)
    table = children.get("labels.csv") or children.get("labels.tsv")
    return children.get("labels.txt") or (_table_or_folder(table, root) if table else root)
