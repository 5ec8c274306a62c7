"""Find a data set under ``--data-root``, and tell its layout."""

from dataclasses import replace
from pathlib import Path

from ...data.image_files import visible_children
from ...data.image_formats import is_image
from ...errors import InputError, format_list
from .crops import Splits
from .cuhk03 import MAT_NAME, read_mat
from .identities import read_folders
from .msmt17 import QUERY_LIST, read_lists
from .splitting import numbered_apart

_TRAIN = ("bounding_box_train", "image_train", "train", "training")
_QUERY = ("query", "image_query")
_GALLERY = ("bounding_box_test", "image_test", "gallery", "test")
# Without queries, the first of these is scored.
_SCORED = ("val", "valid", "validation", *_GALLERY)
SPLIT_FOLDERS = (*_TRAIN, *_QUERY, *_SCORED)
_VARIANTS = ("detected", "labeled")


def _children(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in visible_children(folder)}


def _subfolders(folder: Path) -> dict[str, Path]:
    return {name: path for name, path in _children(folder).items() if path.is_dir()}


def _search(folder: Path, depth: int) -> list[Path]:
    """Find the folders that hold queries, and the ``cuhk-03.mat`` files."""
    children = _children(folder)
    if children.keys() & {*_QUERY, QUERY_LIST}:
        return [folder]
    found = [children[MAT_NAME]] if MAT_NAME in children else []
    below = [path for path in children.values() if depth and path.is_dir()]
    return found + [path for child in below for path in _search(child, depth - 1)]


def _first(folders: dict[str, Path], names: tuple[str, ...]) -> Path | None:
    return next((folders[name] for name in names if name in folders), None)


def _read_split(root: Path, names: list[tuple[str, ...]], training: bool) -> Splits:
    """Read the train, query and gallery folders, each under one of its ``names``."""
    folders = _subfolders(root)
    splits = read_folders(root, [_first(folders, each) for each in names])
    for each, crops in zip(names, (splits.train, splits.query, splits.gallery), strict=True):
        if each and not crops and (training or each != _TRAIN):
            raise InputError(f"{root} has no images in a folder {' or '.join(each)}.")
    return splits


def _read_without_queries(root: Path, training: bool, depth: int = 2) -> Splits:
    """Read a train and a test folder, or else all images as training images."""
    folders = _subfolders(root)
    if len(folders) == 1 and depth and not any(map(is_image, filter(Path.is_file, root.iterdir()))):
        return _read_without_queries(next(iter(folders.values())), training, depth - 1)
    others = [path for name, path in folders.items() if name not in (*_TRAIN, *_SCORED)]
    if not (_first(folders, _TRAIN) or (folders and not others)):
        return read_folders(root, [root, None, None])
    if others:
        raise InputError(
            f"{others[0]} is beside a folder of training images, and is no split that we know. "
            "Name it query, gallery or val, or move it."
        )
    splits = _read_split(root, [_TRAIN, (), _SCORED], training)
    return replace(splits, query=splits.gallery)


def _choose(root: Path, found: list[Path], variant: str) -> Path:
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
    return fitting[0]


def _read(root: Path, variant: str, training: bool) -> Splits:
    if not (found := [root] if root.is_file() else _search(root, depth=2)):
        return _read_without_queries(root, training)
    if (path := _choose(root, found, variant)).is_file():
        return read_mat(path, variant)
    if QUERY_LIST in (children := _children(path)) and not children.keys() & set(_QUERY):
        return read_lists(path, children, training)
    return _read_split(path, [_TRAIN, _QUERY, _GALLERY], training)


def read_splits(root: Path, variant: str, training: bool) -> Splits:
    """Read the data set at ``root``. Where it has no split, all its images are in ``train``."""
    if root.exists() and ((splits := _read(root, variant, training)).train or splits.query):
        return numbered_apart(splits)
    raise InputError(
        f"There is no re-ID data in {root}. Give --data-root a folder with one folder of images "
        "for each person, or CUHK03, Market-1501, MSMT17 or VeRi, or try --demo, which needs none."
    )
