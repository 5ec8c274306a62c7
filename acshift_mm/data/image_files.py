"""Find image files, as users name them and keep them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from ..errors import InputError, format_list
from ..messages import say
from .image_formats import is_image, needs_plugin

# What archives, file managers and network drives add.
_HIDDEN = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_Parts = tuple[str, ...]


def visible_children(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith(_HIDDEN))


def files_in(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the visible files at any depth, sorted. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(_HIDDEN):
            continue
        if entry.is_dir():
            yield from files_in(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


@dataclass
class Skipped:
    """The files that a search has passed over, by what would make them readable, if anything."""

    files: dict[str | None, list[Path]] = field(default_factory=dict)

    def add(self, path: Path) -> str | None:
        self.files.setdefault(cure := needs_plugin(path), []).append(path)
        return cure

    def lines(self) -> list[str]:
        return [
            f"Skipped {len(paths)} {'file' if len(paths) == 1 else 'files'} "
            f"({format_list(paths, 3)}): {cure or 'not of an image format'}."
            for cure, paths in self.files.items()
        ]


def images_in(folder: Path, skipped: Skipped | None = None) -> list[Path]:
    """Return the images at any depth. Other files go to ``skipped``, or else are reported."""
    others, images, cures = skipped or Skipped(), [], set()
    for path in files_in(folder):
        if is_image(path):
            images.append(path)
        elif cure := others.add(path):
            cures.add(cure)
    if cures and not images:
        raise InputError(f"No image in {folder} can be read: {'; '.join(sorted(cures))}.")
    for line in () if skipped else others.lines():
        say(line)
    return images


def list_images(paths: Iterable[Path]) -> list[Path]:
    """Return the files among ``paths`` and the images in the folders, each once."""
    images = []
    for path in paths:
        if not (found := images_in(path) if path.is_dir() else [path] * path.is_file()):
            raise InputError(f"There is no image at {path}.")
        images += found
    return list(dict.fromkeys(images))


def folded(name: str) -> str:
    """Return a file's name in a form that is equal in any letter case and on any system."""
    return unicodedata.normalize("NFC", name).casefold()


def _parts(name: str) -> _Parts:
    parts = folded(name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


class FolderIndex:
    """An index for finding a file whose name was written on another machine, or has no suffix."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def _by_ending(self) -> tuple[dict[_Parts, list[str]], dict[_Parts, list[str]]]:
        """Index the files by their whole path below the root, and by each ending of it."""
        whole, endings = defaultdict(list), defaultdict(list)
        for file in files_in(self.root) if self.root.is_dir() else ():
            parts = _parts(path := file.relative_to(self.root).as_posix())
            whole[parts].append(path)
            for start in range(len(parts)):
                endings[parts[start:]].append(path)
        return whole, endings

    @cached_property
    def _by_stem(self) -> dict[_Parts, list[str]]:
        found: dict[_Parts, list[str]] = defaultdict(list)
        for parts, paths in self._by_ending[1].items():
            found[(*parts[:-1], parts[-1].rpartition(".")[0])] += paths
        return found

    @property
    def was_needed(self) -> bool:
        return "_by_ending" in vars(self)

    def matches(self, name: str) -> list[str]:
        """Return paths that end in ``name`` or the reverse: ``val/1`` never finds ``train/1``."""
        whole, endings = self._by_ending
        for parts in (_parts(name), _parts(unquote(name))):
            for start in range(len(parts)):
                if parts[start:] in whole:
                    return whole[parts[start:]]
            if parts in endings:
                return endings[parts]
        return []

    def with_any_suffix(self, stem: str) -> list[str]:
        return [path for path in self._by_stem.get(_parts(stem), []) if is_image(self.root / path)]
