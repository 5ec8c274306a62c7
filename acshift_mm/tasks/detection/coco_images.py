"""The ``images`` of a COCO file, checked against the files on disk."""

import os
from pathlib import Path

from ...data import image_check
from ...data.image_files import FolderIndex
from ...data.images import Header
from ...errors import format_list
from .findings import Entry, Findings, Id, Reading, as_id, as_number, is_plain_id


def _locate(images: list[Entry], root: Path, found: Findings) -> None:
    folder, missing = FolderIndex(root), []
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
        if taken.get(image["file_name"]) == name:
            found.note(
                name, "file_name listed twice, and read as two images with their own objects"
            )
        if (other := taken.setdefault(image["file_name"], name)) != name:
            raise found.error(f"images {other} and {name}", f"both lead to one file in {root}.")
    if missing:
        raise found.error(
            f"{len(missing)} of {len(images)} images",
            f"are not in {root}: {format_list(missing, 3)}. Add them, or name their folder with "
            "--train-images or --val-images.",
        )


def _check_size(image: Entry, header: Header | None, ignore_exif: bool, found: Findings) -> None:
    """Fill in an image's size, and refuse a stated one that differs: it would misplace boxes."""
    name, stated = image["file_name"], (image.get("width"), image.get("height"))
    if header is None:  # Training will skip it.
        header = Header((int(as_number(stated[0]) or 1), int(as_number(stated[1]) or 1)))
    size = header.stored if ignore_exif else header.upright
    if stated != size or type(stated[0]) is not int or type(stated[1]) is not int:
        numbers = tuple(as_number(side) for side in stated)
        if any(number and number != side for number, side in zip(numbers, size, strict=True)):
            cause = "It was resized or turned after labelling, so its boxes would be misplaced."
            if header.stored != header.upright and numbers == size[::-1]:
                add = "If it was labelled as stored, without that turn, add"
                remedy = "Leave out" if ignore_exif else add
                cause = f"Its EXIF tag turns it. {remedy} --ignore-exif."
            raise found.error(
                f"image {name}",
                f"is listed as {stated[0]!s:.20}×{stated[1]!s:.20} but is {size[0]}×{size[1]}. "
                + cause,
            )
        image["width"], image["height"] = size
        if stated != (None, None) or not found.origins:  # YOLO states none, and is copied anyway.
            found.repair(name, "size taken from the image")
    if header.orientation != 1 and not ignore_exif:
        found.note(name, "turned as the EXIF tag says (--ignore-exif reads them as stored)")


def check_images(
    images: list[Entry], root: Path, reading: Reading, found: Findings
) -> dict[Id, Entry]:
    """Repairs ``images`` in place, and returns them by the id that annotations refer to."""
    by_id: dict[Id, Entry] = {}
    for index, image in enumerate(images):
        key = as_id(image.get("id"))
        if key is None:
            raise found.error(f"images[{index}]", "has no id.")
        if key in by_id:
            names = f"{by_id[key].get('file_name')} and {image.get('file_name')}"
            raise found.error(f"images {names}", f"share the id {key}. Give each its own.")
        by_id[key] = image
    _locate(images, root, found)
    paths = [os.path.join(root, image["file_name"]) for image in images]
    headers = image_check.check_images(
        paths, reading.scored, reading.skips_damaged, reading.raw_pixels
    )
    numeric = all(map(is_plain_id, by_id))
    for number, ((key, image), header) in enumerate(zip(by_id.items(), headers, strict=True), 1):
        _check_size(image, header, reading.ignore_exif, found)
        if type(image["id"]) is not int or not numeric:
            found.repair(f"image {image['id']!r}", "id made a whole number")
            image["source_id"], image["id"] = image["id"], key if numeric else number
    return by_id
