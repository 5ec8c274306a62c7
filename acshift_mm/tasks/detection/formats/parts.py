"""Find which images of a VOC or YOLO folder are for training, and which for scoring."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path, PureWindowsPath

from ....data.image_files import FolderIndex
from ....errors import InputError, format_list
from ....files import read_text
from ..folders import split_named

# Images by "train", "trainval", "val" or "test", and by "" where nothing names their split.
Parts = dict[str, list[Path]]


def locate(entry: str, base: Path) -> Path | None:
    """Return the place in ``base`` of a path that may have been written on another machine."""
    names = [name for name in PureWindowsPath(entry).parts if name.strip(".\\")]
    endings = (base.joinpath(*names[start:]) for start in range(len(names) or 1))
    return next((path for path in endings if os.path.exists(path)), None)


class Selector:
    """Gives the images that a folder holds or that a list names."""

    def __init__(self, root: Path, images: Collection[Path], labelled: Collection[Path]) -> None:
        self.root, self.images, self.labelled = root, images, labelled
        self._index = cache(FolderIndex)

    def __call__(self, places: Iterable[Path]) -> list[Path]:
        found: list[Path] = []
        for place in places:
            start = os.path.join(place, "")
            below = (image for image in self.images if str(image).startswith(start))
            found += below if place.is_dir() else self._listed(place)
        return sorted(set(found))

    def _listed(self, path: Path) -> list[Path]:
        # VOC's lists name images of their own year's folder.
        homes = (p.parent for p in path.parents if p.name.lower() == "imagesets")
        home = next((home for home in homes if home.is_relative_to(self.root)), self.root)
        found = []
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if (name := line.strip(' \t,;"')) and not name.startswith("#"):
                if len(fitting := self._named(name, self._index(home))) != 1:
                    fault = f"could be {format_list(fitting)}" if fitting else f"is not in {home}"
                    raise InputError(f"{path} line {number}: the image {name!r:.80} {fault}.")
                found += fitting
        return found

    def _named(self, name: str, index: FolderIndex) -> list[Path]:
        short = PureWindowsPath(name).name
        for search, text in (
            (index.matches, name),
            (index.with_any_suffix, name),
            (index.matches, short),
        ):
            if found := [p for each in search(text) if (p := index.root / each) in self.images]:
                return [image for image in found if image in self.labelled] or found
        return []


def lists_in(texts: Iterable[Path]) -> dict[str, list[Path]]:
    """Return the lists that are named for a split: in ImageSets/Main, or else outside ImageSets."""
    main: dict[str, list[Path]] = {}
    others: dict[str, list[Path]] = {}
    for path in texts:
        stem = re.sub(r"^autosplit_|\d+$", "", path.stem.lower())
        if split := "trainval" if stem == "trainval" else split_named(stem, exactly=True):
            if path.parent.name.lower() == "main":
                main.setdefault(split, []).append(path)
            elif path.parent.parent.name.lower() != "imagesets":
                others.setdefault(split, []).append(path)
    return main or others


def by_folder(root: Path, files: Mapping[Path, Path]) -> Parts:
    """Sort images by the folders of their ``files``: the first that is named for a split.

    Folders that all files share come last.
    """
    folders = {
        folder: folder.relative_to(root).parts for folder in {f.parent for f in files.values()}
    }
    shared = len(os.path.commonprefix(list(folders.values())))
    splits = {
        folder: next(filter(None, map(split_named, names[shared:] + names[:shared][::-1])), "")
        for folder, names in folders.items()
    }
    parts: Parts = {}
    for image, file in files.items():
        parts.setdefault(splits[file.parent], []).append(image)
    return parts


def train_and_val(parts: Parts, everything: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the images to train on and to score on: val, else test, else none."""
    val, train = parts.get("val") or parts.get("test") or [], parts.get("train")
    if val == train:  # As people write it into data.yaml when they have no split.
        val = parts.get("test", []) if parts.get("test") != train else []
    if not train:
        scored = {*val, *parts.get("test", ())}
        train = [image for image in parts.get("trainval") or everything if image not in scored]
    return train if val else sorted({*train, *parts.get("", ())}), val
