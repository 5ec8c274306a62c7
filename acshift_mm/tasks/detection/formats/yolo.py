"""Read YOLO's text files, one for each image, with a row for each box or polygon."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ....data.class_names import name_key
from ....data.limits import MAX_CLASSES
from ....errors import InputError
from ....files import read_text
from ....messages import progress, say
from ..findings import as_number
from ..labels import Labels

_SEPARATOR = re.compile(r"\s*[;|]\s*|,?\s+")
# Tools let a shape reach a little past the image. Further out, the numbers are no fractions.
_FURTHEST = 2


def _fields(line: str) -> list[str]:
    """Split a row. A comma separates fields unless something else does, and is then decimal."""
    fields = _SEPARATOR.split(line.replace('"', "").strip(" \t,;|"))
    if len(fields) < 5:
        return [field for field in re.split(r"\s*,\s*|\s+", " ".join(fields)) if field]
    return [field.replace(",", ".") for field in fields]


def is_yolo(path: Path) -> bool:
    """Tell whether a text file starts with a row of five or more numbers."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        fields = _fields(file.read(200).strip().partition("\n")[0])[:5]
    return len(fields) == 5 and None not in map(as_number, fields)


def _row(line: str, origin: str, has_keypoints: bool) -> tuple[int, list[float]]:
    """Return a row's class index, and its box or its polygon's points."""
    fields = _fields(line)
    numbers = [number for field in fields if (number := as_number(field)) is not None]
    if len(numbers) < len(fields) or len(numbers) < 5:
        raise InputError(
            f"{origin} is {line.strip()!r:.60}. Expected numbers: the class index, then the "
            "centre's x and y, the width and the height, or else a polygon's points."
        )
    index, *shape = numbers
    if len(shape) == 5 or has_keypoints:  # A fifth is a confidence, or CVAT's track id.
        shape = shape[:4]
    if not (index.is_integer() and 0 <= index < MAX_CLASSES):
        raise InputError(f"{origin} has the class {fields[0]:.20}, not 0 to {MAX_CLASSES - 1:,}.")
    if len(shape) % 2:
        raise InputError(f"{origin} has a polygon with an x that lacks its y.")
    if max(map(abs, shape)) > _FURTHEST or (len(shape) == 4 and min(shape[2:]) < 0):
        raise InputError(
            f"{origin} has {' '.join(fields[1:5]):.60}. YOLO's coordinates are fractions of the "
            "image's sides, from 0 to 1."
        )
    return int(index), shape


def _add_shape(labels: Labels, origin: str, category: int, shape: list[float]) -> None:
    if len(shape) == 4:
        x, y, width, height = shape
        labels.add_object(origin, category, [x - width / 2, y - height / 2, width, height])
    else:
        xs, ys = shape[::2], shape[1::2]
        box = [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]
        labels.add_object(origin, category, box, segmentation=[shape])


def _drop_some_masks(labels: Labels) -> None:
    """Keep only the boxes where some rows are boxes and some polygons, as Roboflow mixes them."""
    annotations = labels.content["annotations"]
    boxes = [annotation["id"] for annotation in annotations if "segmentation" not in annotation]
    if 0 < len(boxes) < len(annotations):
        say(
            f"{len(boxes)} of {len(annotations)} objects have no polygon, such as "
            f"{labels.origins[boxes[0]]}, so all are read as boxes."
        )
        for annotation in annotations:
            annotation.pop("segmentation", None)


def read_yolo(
    labels: Labels,
    files: Mapping[Path, Path | None],
    names_for: Callable[[Path], Sequence[str]],
    has_keypoints: bool,
) -> None:
    """Add each image with its file's objects. ``names_for`` gives a folder's classes, or none."""
    labels.in_fractions, ids = True, {}
    for folder in dict.fromkeys(path.parent for path in files.values() if path):
        ids[folder] = list(map(labels.add_class, names := names_for(folder)))
        if len(set(ids[folder])) < len(names):
            ((twice, _),) = Counter(map(name_key, names)).most_common(1)
            raise InputError(f"Two classes of {folder} are called {twice!r}. Rename one of them.")
    for image, path in progress(files.items(), "Reading labels", len(files)):
        labels.add_image(image)
        if not path:
            continue
        known = ids[path.parent]
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not line.strip(' \t,;"') or line.lstrip().startswith("#"):
                continue
            index, shape = _row(line, origin := f"{path} line {number}", has_keypoints)
            if index >= len(known) and names_for(path.parent):
                raise InputError(
                    f"{origin} has the class {index}, and the {len(known)} names count from 0."
                )
            known += map(labels.add_class, map(str, range(len(known), index + 1)))
            _add_shape(labels, origin, known[index], shape)
    _drop_some_masks(labels)
