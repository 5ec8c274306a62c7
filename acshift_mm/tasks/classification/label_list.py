"""A list of images with their labels, checked against the files on disk."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ...data.class_names import name_key, union
from ...data.image_check import sample_of
from ...data.image_files import FolderIndex
from ...data.image_formats import IMAGE_SUFFIXES
from ...errors import InputError, format_list
from .label_table import Listed, read_table
from .labelled import Labelled, check_index

# A spreadsheet may add decimals. Three of them may as well be thousands.
_INDEX = re.compile(r"\+?(\d{1,99})([.,](0{1,2}|0{4,}))?|(\d(\.\d+)?e\+?\d\d?)")
_NUMBER = re.compile(r"[-+−(]?[\d.,' ]*\d\)?-?")
_NO_LABEL = re.compile(r"[-?]?|#?n/a|nan?|null|#[\w/]+[!?]")


def _folders(path: Path) -> list[Path]:
    """Return the folders where paths in ``meta/train.txt`` or ``train_labels.csv`` may start."""
    home = path.parent.parent if path.parent.name.lower() == "meta" else path.parent
    split = path.stem.lower().removesuffix("_labels")
    inside = {child.name.lower(): child for child in home.iterdir() if child.is_dir()}
    return [*(inside[name] for name in (split, "images") if name in inside), home]


def _locate(path: Path, rows: list[Listed], folders: list[Path]) -> Iterator[str]:
    names = [row.image.replace("\\", "/") for row in rows]
    base = max(folders, key=lambda f: sum(os.path.isfile(f / name) for name in names[:100]))
    index, missing, checked = FolderIndex(base), [], sample_of(len(rows))
    for number, (row, name) in enumerate(zip(rows, names, strict=True)):
        unchecked = number not in checked and not index.was_needed
        if not unchecked and not os.path.isfile(os.path.join(base, name)):
            matches = index.matches(name) or index.with_any_suffix(name)
            if len(matches) > 1:
                raise InputError(
                    f"{path}, line {row.line}: {name} could be any of {format_list(matches)}."
                )
            missing += [] if matches else [f"{name[:80] or 'no name'} (line {row.line})"]
            name = matches[0] if matches else name
        yield os.path.join(base, name)
    if missing:
        raise InputError(
            f"{path} lists {len(missing)} images that {base} lacks: {format_list(missing, 2)}."
        )


def _index(path: Path, row: Listed, count: int) -> int | None:
    """Return a row's class index, or None for a class name. Refuse a label that is neither."""
    place, label = f"{path}, line {row.line}", row.label.casefold()
    if match := _INDEX.fullmatch(label):
        check_index(index := float(match[1] or match[4]), count, place)
        if index.is_integer():
            return int(index)
    if "\n" in label:
        raise InputError(f"{place}: a quote above is left open.")
    if re.search(r"[\0-\x08\x0e-\x1f]", label):
        raise InputError(f"{place}: {row.label[:40]!r} holds a control character. Remove it.")
    if _NO_LABEL.fullmatch(label):
        raise InputError(f"{place}: {row.image} has no label. Give it one, or remove the line.")
    if match or _NUMBER.fullmatch(label):
        raise InputError(f"{place}: {row.label[:40]!r} is no class index: 0, 1, 2 and so on.")
    return None


def _labels(path: Path, rows: list[Listed]) -> tuple[list[int], list[str] | None]:
    firsts = {row.label: row for row in reversed(rows)}
    indices = {label: _index(path, row, len(rows)) for label, row in firsts.items()}
    named = [row for row in rows if indices[row.label] is None]
    if not named:
        return [indices[row.label] or 0 for row in rows], None
    if len(named) <= len(rows) / 3:  # Digits among letters are classes. This is a slip.
        raise InputError(
            f"{path}, line {named[0].line}: {named[0].label[:40]!r} is a name, and most labels are "
            "indices. Use one kind."
        )
    classes = sorted(union([[row.label for row in rows]]))
    numbers = {name_key(name): number for number, name in enumerate(classes)}
    numbers = {label: numbers[name_key(label)] for label in firsts}
    return [numbers[row.label] for row in rows], classes


def _look_alikes(classes: list[str]) -> list[str]:
    """List the groups of names that differ only in punctuation or in their letters' width."""
    groups = defaultdict(list)
    for name in classes:
        groups[re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())].append(name)
    return [" and ".join(map(repr, names)) for names in groups.values() if len(names) > 1]


def read_list(path: Path, image_dir: str | None = None) -> Labelled:
    """Read a list. Paths start at ``image_dir``, or at the nearby folder that has most of them."""
    folders = [Path(image_dir)] if image_dir else _folders(path)

    def is_image(cell: str) -> bool:
        suffix = os.path.splitext(cell := cell.strip())[1].lower()
        if suffix in IMAGE_SUFFIXES or not cell:
            return bool(cell)
        return any(os.path.isfile(os.path.join(f, cell.replace("\\", "/"))) for f in folders)

    rows = read_table(path, is_image)
    images, (labels, classes) = list(_locate(path, rows, folders)), _labels(path, rows)
    first: dict[str, int] = {}
    torn = [
        i for i, label in zip(images, labels, strict=True) if first.setdefault(i, label) != label
    ]
    notes = [f"Warning: {path} gives several labels to {format_list(torn, 2)}."] if torn else []
    if alike := _look_alikes(classes or []):
        notes.append(f"Warning: {path} has {format_list(alike)} as separate classes.")
    if repeats := len(images) - len(first):
        notes.append(f"{path} repeats {repeats} images, and each line counts.")
    return Labelled(images, labels, classes, notes)
