"""Find the image that each label file belongs to."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

from ....data.image_files import folded
from ....data.image_formats import IMAGE_SUFFIXES
from ....errors import InputError, format_list
from ....messages import say
from ..folders import split_named, words_of

# Words that say what a folder holds. Without them, images/train and labels/train are one place.
_KINDS = {"image", "img", "jpeg", "jpg", "jpegimage", "png", "photo", "picture", "label", "ann"}
_KINDS |= {"annotation", "xml", "txt", "yolo", "voc"}


class ImageIndex:
    """The images below ``root``, by their names with and without a suffix."""

    def __init__(self, root: Path, images: Sequence[Path]) -> None:
        self.root, self.place_of = root, cache(self._place_of)
        self._anywhere: dict[str, list[Path]] = defaultdict(list)
        self._placed: dict[tuple[tuple[str, ...], str], list[Path]] = defaultdict(list)
        for image in images:
            for name in {folded(image.stem), folded(image.name)}:
                self._anywhere[name].append(image)
                self._placed[self.place_of(image.parent), name].append(image)

    def _place_of(self, folder: Path) -> tuple[str, ...]:
        words = words_of(str(folder.relative_to(self.root)))
        return tuple(word for word in words if word.removesuffix("s") not in _KINDS)

    def beside(self, label: Path, name: str) -> list[Path]:
        """Return the images of this name in the label's folder, or else in its twin for images."""
        found = self._placed.get((self.place_of(label.parent), folded(name)), [])
        return [image for image in found if image.parent == label.parent] or found

    def elsewhere(self, label: Path, name: str) -> list[Path]:
        """Return the images of this name that are not in another split than the label."""
        own = self._split_of(label)
        found = self._anywhere.get(folded(name), [])
        return [image for image in found if not own or self._split_of(image) in (None, own)]

    def _split_of(self, path: Path) -> str | None:
        return split_named(" ".join(self.place_of(path.parent)))


def _one_of(found: list[Path], label: Path, stated: Callable[[Path], str]) -> Path:
    if len(found) > 1:
        name = folded(stated(label))
        if len(named := [image for image in found if folded(image.name) == name]) != 1:
            raise InputError(f"{label} could label any of {format_list(found)}. Keep one of them.")
        return named[0]
    return found[0]


def pair(
    index: ImageIndex,
    files: Sequence[Path],
    is_label: Callable[[Path], bool],
    stated: Callable[[Path], str],
) -> dict[Path, Path]:
    """Return each labelled image's label file. Refuse labels whose image is missing.

    Args:
        index: The images.
        files: Those with the format's suffix.
        is_label: Tells a label file from, say, a README. It is asked where no image has its name.
        stated: Gives the image's name as the file itself states it, or "".
    """
    pairs: dict[Path, Path] = {}
    apart = []

    def add(label: Path, found: list[Path]) -> None:
        other = pairs.setdefault(image := _one_of(found, label, stated), label)
        if other != label and not filecmp.cmp(other, label, shallow=False):
            raise InputError(f"{other} and {label} both label {image}. Keep one of them.")

    for label in files:
        if found := index.beside(label, label.stem):
            add(label, found)
        else:
            apart.append(label)
    settled, in_use = set(pairs), {label.parent for label in pairs.values()}
    missing: list[Path] = []
    spare: list[Path] = []
    for label in apart:
        found = index.elsewhere(label, label.stem)
        if not (found or is_label(label)):
            continue
        if not found and Path(name := stated(label)).suffix.lower() in IMAGE_SUFFIXES:
            found = index.beside(label, name) or index.elsewhere(label, name)
        if free := [image for image in found if image not in settled]:
            add(label, free)
        else:
            (spare if found and label.parent not in in_use else missing).append(label)
    if missing:
        raise InputError(
            f"{len(missing)} label files have no image of their name in {index.root}: "
            f"{format_list(missing, 3)}. Add the images, or remove these files."
        )
    if spare:
        say(f"{format_list(spare, 2)}: not read, as other files lie nearer to their images")
    return dict(sorted(pairs.items()))
