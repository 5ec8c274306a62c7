"""The ``images`` of a COCO file, checked against the files on disk."""

import os
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from PIL import Image

from ...errors import format_list
from .findings import Findings, as_id, as_number

_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)


def _parts(name: str) -> tuple[str, ...]:
    folded = unicodedata.normalize("NFC", name).casefold().replace("\\", "/")
    return tuple(part for part in folded.split("/") if part not in ("", ".", ".."))


class _Folder:
    """Finds a file whose name was written on another machine."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def by_ending(self) -> tuple[dict[Any, list[str]], dict[Any, list[str]]]:
        """The files by their whole path below the root, and by each ending of it."""
        whole, endings = defaultdict(list), defaultdict(list)
        for folder, _, names in os.walk(self.root, followlinks=True):
            below = Path(folder).relative_to(self.root)
            for name in names:
                path = (below / name).as_posix()
                parts = _parts(path)
                whole[parts].append(path)
                for start in range(len(parts)):
                    endings[parts[start:]].append(path)
        return whole, endings

    def matches(self, name: str) -> list[str]:
        """One path must end in the other, so ``val/1.jpg`` never finds ``train/1.jpg``."""
        whole, endings = self.by_ending
        for parts in (_parts(name), _parts(unquote(name))):
            for start in range(len(parts)):
                if parts[start:] in whole:
                    return whole[parts[start:]]
            if parts in endings:
                return endings[parts]
        return []


def _locate(images: list[dict[str, Any]], root: Path, found: Findings) -> None:
    folder, missing = _Folder(root), []
    taken: dict[str, str] = {}
    for image in images:
        name = image.get("file_name")
        if not isinstance(name, str) or not name:
            raise found.error(f"image {image['id']}", "has no file_name.")
        if not os.path.isfile(os.path.join(root, name)):
            matches = folder.matches(name)
            if len(matches) > 1:
                raise found.error(
                    f"image {name}", f"could be any of {format_list(matches)} in {root}."
                )
            if not matches:
                missing.append(name)
                continue
            image["file_name"] = matches[0]
            found.repair(name, f"found under another spelling of the path in {root}")
        if (other := taken.setdefault(image["file_name"], name)) != name:
            raise found.error(f"images {other} and {name}", f"both lead to one file in {root}.")
    if missing:
        raise found.error(
            f"{len(missing)} of {len(images)} images",
            f"are not in {root}: {format_list(missing, 3)}. Add them, or name their folder with "
            "--train-images or --val-images.",
        )


def _check_size(image: dict[str, Any], root: Path, ignore_exif: bool, found: Findings) -> None:
    """Reads the header only. Boxes belong to the picture whose size the entry states."""
    name = image["file_name"]
    try:
        with Image.open(os.path.join(root, name)) as file:
            stored = file.size
            has_exif = "exif" in file.info or file.format == "TIFF"
            orientation = file.getexif().get(_ORIENTATION, 1) if has_exif else 1
    except (OSError, Image.DecompressionBombError) as error:
        raise found.error(f"image {name}", f"cannot be read: {error}") from error
    turned = orientation in _QUARTER_TURNS
    size = stored[::-1] if turned and not ignore_exif else stored
    stated = (image.get("width"), image.get("height"))
    if stated != size or type(stated[0]) is not int or type(stated[1]) is not int:
        numbers = tuple(as_number(side) for side in stated)
        if all(numbers) and numbers != size:
            cause = "It was resized or turned after labelling, so its boxes would be misplaced."
            if turned and numbers == size[::-1]:
                cause = "Its EXIF tag turns it. " + (
                    "Leave out --ignore-exif."
                    if ignore_exif
                    else "If it was labelled as stored, without that turn, add --ignore-exif."
                )
            raise found.error(
                f"image {name}",
                f"is listed as {stated[0]}×{stated[1]} but is {size[0]}×{size[1]}. {cause}",
            )
        image["width"], image["height"] = size
        found.repair(name, "size taken from the image")
    if orientation in range(2, 9) and not ignore_exif:
        found.note(name, "turned as the EXIF tag says (--ignore-exif reads them as stored)")


def check_images(
    images: list[dict[str, Any]], root: Path, ignore_exif: bool, found: Findings
) -> dict[Any, dict[str, Any]]:
    """Repairs ``images`` in place, and returns them by the id that annotations refer to."""
    by_id: dict[Any, dict[str, Any]] = {}
    for index, image in enumerate(images):
        key = as_id(image.get("id"))
        if key is None:
            raise found.error(f"images[{index}]", "has no id.")
        if key in by_id:
            names = f"{by_id[key].get('file_name')} and {image.get('file_name')}"
            raise found.error(f"images {names}", f"share the id {key}. Give each its own.")
        by_id[key] = image
    _locate(images, root, found)
    numeric = all(type(key) is int for key in by_id)
    for number, (key, image) in enumerate(by_id.items(), 1):
        _check_size(image, root, ignore_exif, found)
        if type(image["id"]) is not int or not numeric:
            found.repair(f"image {image['id']!r}", "id made a whole number")
            image["source_id"], image["id"] = image["id"], key if numeric else number
    return by_id
