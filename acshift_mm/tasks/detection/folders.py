"""Find the annotation files and the image folders under ``--data-root``."""

import re
from pathlib import Path

from ...data.image_files import files_in, visible_children
from ...data.image_formats import is_image, needs_plugin
from ...errors import InputError, format_list

_SPLITS = {
    "train": {"train", "training"},
    "val": {"val", "valid", "validation"},
    "test": {"test", "testing"},
}
_FILE_WORDS = {"instances", "instance", "annotations", "annotation", "coco", "result", "labels"}
_FILE_WORDS |= {"dataset"}.union(*_SPLITS.values())
_OTHER_TASKS = {"captions", "keypoints", "panoptic", "stuff", "info"}


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]+", text.lower()))


def _candidates(root: Path) -> list[Path]:
    folders = [root, *filter(Path.is_dir, visible_children(root))]
    folders += [inner for folder in folders[1:] for inner in folder.glob("[Aa]nnotations/")]
    files = [p for folder in folders for p in visible_children(folder)]
    words = [(path, _words(path.stem)) for path in files if path.suffix.lower() == ".json"]
    return [path for path, found in words if found & _FILE_WORDS and not found & _OTHER_TASKS]


def _split_of(path: Path, root: Path) -> str | None:
    for text in (path.stem, str(path.parent.relative_to(root))):
        splits = [split for split, words in _SPLITS.items() if words & _words(text)]
        if splits:
            return splits[0] if len(splits) == 1 else None
    return None


def find_annotations(root: Path, role: str, training: bool) -> Path:
    """Find the file to train on, or to score on: val, else test, else for ``test`` the only one."""
    if not root.is_dir():
        raise InputError(f"--data-root {root} is not a folder.")
    files = _candidates(root)
    for split in ("train",) if role == "train" else ("val", "test"):
        found = [path for path in files if _split_of(path, root) == split]
        if len(found) == 1:
            return found[0]
        if found:
            raise InputError(
                f"Several files could be {split}: {format_list(found)}. Add --{role}-ann FILE."
            )
    if len(files) == 1 and not training and _split_of(files[0], root) is None:
        return files[0]
    seen = f"It has {format_list(path.relative_to(root) for path in files)}. " if files else ""
    raise InputError(
        f"{root} has no {role} annotations, such as annotations/instances_{role}.json or "
        f"{role}/_annotations.coco.json. {seen}Name a COCO file with --{role}-ann FILE."
    )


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
