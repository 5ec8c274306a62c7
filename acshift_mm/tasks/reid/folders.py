"""Find a data set under ``--data-root``, and read folders in Market-1501's layout."""

import re
from pathlib import Path

from ...data.image_files import images_in, visible_children
from ...errors import InputError, format_list
from ...messages import say
from .crops import JUNK, Crop, Splits
from .cuhk03 import MAT_NAME, read_mat

_FOLDERS = (("bounding_box_train", "train"), ("query",), ("bounding_box_test", "gallery"))
_NAME = re.compile(r"(-1|\d{1,18})_c(\d{1,18})(?!\d)", re.IGNORECASE)
_VARIANTS = ("detected", "labeled")


def _children(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in visible_children(folder)}


def _search(folder: Path, depth: int) -> list[Path]:
    """Find the folders that hold a ``query`` folder, and the ``cuhk-03.mat`` files."""
    children = _children(folder)
    if "query" in children:
        return [folder]
    found = [children[MAT_NAME]] if MAT_NAME in children else []
    below = [path for path in children.values() if depth and path.is_dir()]
    return found + [path for child in below for path in _search(child, depth - 1)]


def named_crop(path: Path) -> Crop | None:
    """Return a crop with the identity and camera that the file's name gives, or None."""
    match = _NAME.match(path.name)
    return Crop(str(path), int(match[1]), int(match[2])) if match else None


def _crops(folder: Path) -> list[Crop]:
    crops = []
    for path in images_in(folder):
        if not (crop := named_crop(path)):
            raise InputError(
                f"{path} is not named IDENTITY_cCAMERA…, as 0002_c1_7.jpg is. Rename or remove it."
            )
        crops.append(crop)
    kept = [crop for crop in crops if crop.identity != JUNK]
    if len(kept) < len(crops):
        say(f"{folder}: {len(crops) - len(kept)} junk images, of identity -1, are left out.")
    return kept


def _read_folders(root: Path, training: bool) -> Splits:
    children, splits = _children(root), []
    for names in _FOLDERS:
        folder = next((children[name] for name in names if name in children), None)
        splits.append(_crops(folder) if folder else [])
        if not splits[-1] and (training or "train" not in names):
            raise InputError(f"{root} has no images in a folder {' or '.join(names)}.")
    return Splits(root, splits[0], splits[1], splits[2])


def read_splits(root: Path, variant: str, training: bool) -> Splits:
    found = [root] if root.is_file() else _search(root, depth=2) if root.is_dir() else []
    if not found:
        raise InputError(
            f"There is no re-ID data in {root}. Give --data-root a folder with bounding_box_train, "
            f"query and bounding_box_test (cuhk03-np, Market-1501) or with {MAT_NAME}, or try "
            "--demo, which needs none."
        )
    other = _VARIANTS[variant == "detected"]
    fitting = [path for path in found if path == root or path.name.lower() != other]
    if not fitting:
        raise InputError(
            f"{root} has the {other} images only. Add --cfg-options data.variant={other}"
        )
    if len(fitting) > 1:
        raise InputError(
            f"{root} holds several data sets: {format_list(fitting)}. Name one of them."
        )
    (path,) = fitting
    return read_mat(path, variant) if path.is_file() else _read_folders(path, training)
