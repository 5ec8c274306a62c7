"""Labelled images as people keep them: class folders, lists, CIFAR's batches and NumPy archives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ...data.images import images_in, visible_children
from ...errors import InputError, format_list

_NAMES = {"train": ("train", "training"), "val": ("val", "valid", "validation", "test", "testing")}
_CIFAR = {"cifar-10-batches-py": "CIFAR10", "cifar-100-python": "CIFAR100"}
_LINE = re.compile(r"(.+?)[\s,;]+(\d+)[\s,;]*")


@dataclass(frozen=True)
class Labelled:
    """``images`` are paths or RGB arrays. Without ``classes``, the labels are bare numbers."""

    images: Any
    labels: list[int]
    classes: list[str] | None


def _read_folders(folder: Path) -> Labelled:
    found = {path.name: images_in(path) for path in visible_children(folder) if path.is_dir()}
    found = {name: images for name, images in found.items() if images}
    if not found:
        raise InputError(f"{folder} has no class folders with images, such as {folder}/cat/1.jpg.")
    if loose := [path for path in images_in(folder) if path.parent == folder]:
        raise InputError(f"{format_list(loose, 2)}: not in a class folder. Move or remove that.")
    labels = [label for label, images in enumerate(found.values()) for _ in images]
    return Labelled(
        [str(path) for images in found.values() for path in images], labels, list(found)
    )


def _read_list(path: Path) -> Labelled:
    """Lines of ``PATH INDEX``. The paths start at the first folder that has the first of them."""
    names, labels = [], []
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error
    for number, line in enumerate(lines, 1):
        if match := _LINE.fullmatch(line.strip()):
            names.append(match[1].strip('"').replace("\\", "/"))
            labels.append(int(match[2]))
        elif line.strip(" \t,;"):
            raise InputError(f"{path}, line {number}: {line[:60]!r} is not 'PATH CLASS_INDEX'.")
    if not names:
        raise InputError(f"{path} lists no images.")
    home = path.parent.parent if path.parent.name.lower() == "meta" else path.parent
    bases = (home / path.stem, home / "images", home)
    base = next((base for base in bases if (base / names[0]).is_file()), home)
    if missing := [name for name in names if not (base / name).is_file()]:
        raise InputError(
            f"{path} lists {len(missing)} images that {base} lacks: {format_list(missing, 2)}."
        )
    return Labelled([str(base / name) for name in names], labels, None)


def _read_archive(path: Path) -> Labelled:
    try:
        with np.load(path) as file:
            images, labels = file["images"], file["labels"].ravel().astype(int).tolist()
            classes = list(map(str, file["classes"])) if "classes" in file else None
    except Exception as error:  # A damaged file can fail at any depth of the reader.
        raise InputError(f"{path} is no archive of images and labels: {error}") from error
    if images.dtype != np.uint8 or images.shape[3:] != (3,) or len(images) != len(labels):
        raise InputError(
            f"{path} has {len(labels)} labels and {images.dtype} images of {images.shape}, not "
            "uint8 of (labels, height, width, 3)."
        )
    if not labels or min(labels) < 0 or (classes and max(labels) >= len(classes)):
        raise InputError(f"The labels in {path} must count its classes from 0.")
    return Labelled(images, labels, classes)


def _read_cifar(folder: Path, role: str) -> Labelled:
    from mmpretrain import datasets

    kind, split = getattr(datasets, _CIFAR[folder.name]), "train" if role == "train" else "test"
    try:  # mmpretrain unpickles the batches only if their checksums are CIFAR's.
        dataset = kind(str(folder.parent), split, download=False, lazy_init=True)
        items = dataset.load_data_list()
    except RuntimeError as error:
        raise InputError(f"{folder} is incomplete or damaged. Download CIFAR again.") from error
    images = np.stack([item["img"] for item in items])
    return Labelled(images, [item["gt_label"] for item in items], list(dataset.CLASSES))


@lru_cache(maxsize=2)
def read_source(source: str, role: str) -> Labelled:
    path = Path(source)
    if path.is_dir():
        return _read_cifar(path, role) if path.name in _CIFAR else _read_folders(path)
    return _read_archive(path) if path.suffix.lower() == ".npz" else _read_list(path)


def find_source(root: Path, role: str, training: bool) -> Path:
    """What to train on, or to score on: val, or else test, or for ``test`` the folder itself."""
    if not root.is_dir():
        raise InputError(f"--data-root {root} is not a folder.")
    children = {path.name.lower(): path for path in visible_children(root)}
    if meta := children.get("meta"):
        children |= {f"meta/{path.name.lower()}": path for path in visible_children(meta)}
    wanted: Sequence[str] = [
        *_CIFAR,
        *(
            form.format(n)
            for n in _NAMES[role]
            for form in ("meta/{}.txt", "{}.txt", "{}.npz", "{}")
        ),
        *([] if training else ["labels.txt"]),
    ]
    if found := next((children[name] for name in wanted if name in children), None):
        return found
    if root.name in _CIFAR or not (training or "train" in children):
        return root
    raise InputError(
        f"{root} has no {role} images: no class folders in {role}/, no list in meta/{role}.txt or "
        f"{role}.txt, no {role}.npz and no CIFAR batches."
    )
