"""Find the COCO files and the image folders under ``--data-root``."""

import re
from pathlib import Path

from ...data.image_files import files_in, visible_children
from ...data.image_formats import is_image, needs_plugin
from ...errors import InputError, format_list
from .coco_file import is_repaired_copy

_SPLITS = {
    "train": {"train", "training"},
    "val": {"val", "valid", "validation"},
    "test": {"test", "testing"},
}
_FILE_WORDS = {"instances", "instance", "annotations", "annotation", "coco", "result", "labels"}
_FILE_WORDS |= {"dataset"}.union(*_SPLITS.values())
_OTHER_TASKS = {"captions", "keypoints", "panoptic", "stuff", "info"}


def words_of(text: str) -> list[str]:
    """Split a name into its numbers and its words in lower case, also where it is in CamelCase."""
    return re.findall(r"\d+|[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


def split_named(text: str, exactly: bool = False) -> str | None:
    """Return "train", "val" or "test" if a name mentions only that one, or is ``exactly`` it."""
    words = {text.lower()} if exactly else set(words_of(text))
    splits = [split for split, names in _SPLITS.items() if names & words]
    return splits[0] if len(splits) == 1 else None


def _candidates(root: Path) -> list[Path]:
    folders = [root, *filter(Path.is_dir, visible_children(root))]
    folders += [inner for folder in folders[1:] for inner in folder.glob("[Aa]nnotations/")]
    files = [p for folder in folders for p in visible_children(folder)]
    files = [p for p in files if p.suffix.lower() == ".json" and not is_repaired_copy(p)]
    words = [(path, set(words_of(path.stem))) for path in files]
    return [path for path, found in words if found & _FILE_WORDS and not found & _OTHER_TASKS]


def find_annotations(root: Path, *splits: str | None) -> Path | None:
    """Return the COCO file of the first of ``splits`` that has one. None stands for no split."""
    files = {
        path: split_named(path.stem) or split_named(str(path.parent.relative_to(root)))
        for path in (_candidates(root) if root.is_dir() else ())
    }
    for split in splits:
        if len(found := [path for path, own in files.items() if own == split]) > 1:
            raise InputError(
                f"Several files could be {split or 'the labels'}: {format_list(found)}. Name them "
                "with --train-ann FILE and --val-ann FILE."
            )
        if found:
            return found[0]
    return None


def _descend(folder: Path, *names: str) -> Path | None:
    for name in names:
        found = [
            p for p in visible_children(folder) if p.name.lower() == name.lower() and p.is_dir()
        ]
        if not found:
            return None
        folder = found[0]
    return folder


def find_images(annotations: Path, root: Path | None) -> Path:
    """Return the nearest folder that holds images, where the entries' own paths start."""
    home = annotations.parent
    if home.name.lower() == "annotations":
        home = home.parent
    split = re.sub(r"(?i)^(instances?|annotations?)[_-]", "", annotations.stem)
    routes = [(split, "images"), (split,), ("images", split), ("images",), ("JPEGImages",), ()]
    for base in filter(None, (home, root)):
        for folder in filter(None, (_descend(base, *route) for route in routes)):
            if any(is_image(path) or needs_plugin(path) for path in files_in(folder)):
                return folder
    return home
