"""Read PASCAL VOC's XML files, one for each image."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ....data.class_names import name_key
from ....errors import InputError, format_list
from ....messages import progress, say
from ..findings import as_number
from ..labels import Labels

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DIFFICULT = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}
# These sources count pixels from 1. labelImg, CVAT and Label Studio count from 0.
_COUNTS_FROM_1 = re.compile(r"voc|roboflow", re.I)


def parse(path: Path) -> Element:
    """Return a file's ``annotation`` element, with all tags in lower case."""
    try:
        root = ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"{path} is no VOC file: it starts with <{root.tag}>, not <annotation>.")
    return root


def text_of(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def has_objects(path: Path) -> bool:
    return parse(path).find("object") is not None


def _box(entry: Element, origin: str, first_pixel: int) -> list[float]:
    corners = []
    for name in _CORNERS:
        text = text_of(entry, f"bndbox/{name}")
        if (number := as_number(text.replace(",", "."))) is None:
            raise InputError(f"{origin} has {text!r:.40} as <{name}> of <bndbox>, not a number.")
        corners.append(number)
    left, top, right, bottom = corners
    if right < left or bottom < top:
        raise InputError(f"{origin} has {corners} as {', '.join(_CORNERS)}: a maximum is too low.")
    return [left - first_pixel, top - first_pixel, right - left, bottom - top]


def _flags(entry: Element, origin: str) -> dict[str, object]:
    """Return VOC's ``difficult``, which COCO calls ``iscrowd``, and CVAT's rotation."""
    if (difficult := text_of(entry, "difficult").lower()) not in _DIFFICULT:
        raise InputError(f"{origin} has {difficult!r:.40} as <difficult>, not 0 or 1.")
    rotation = text_of(entry, "attributes/attribute[name='rotation']/value")
    turned = dict(attributes=dict(rotation=rotation)) if rotation else {}
    return dict(iscrowd=_DIFFICULT[difficult], **turned)


def read_voc(labels: Labels, files: Mapping[Path, Path], from_1: bool = False) -> None:
    """Add each image with the objects in its file. New classes are added in sorted order.

    ``from_1`` counts pixels from 1 whatever the files' source, as mmdet's ``XMLDataset`` does.
    """
    names = []
    for image, path in progress(files.items(), "Reading labels", len(files)):
        root = parse(path)
        sides = {side: text_of(root, f"size/{side}") for side in ("width", "height")}
        labels.add_image(image, **{side: _whole(text) for side, text in sides.items()})
        first_pixel = int(from_1 or bool(_COUNTS_FROM_1.search(text_of(root, "source/database"))))
        for number, entry in enumerate(root.iterfind("object"), 1):
            origin = f"{path} object {number}"
            if not (name := text_of(entry, "name")):
                raise InputError(f"{origin} has no <name>.")
            labels.add_object(origin, 0, _box(entry, origin, first_pixel), **_flags(entry, origin))
            names.append(name)
    ids = {
        name: labels.add_class(name) for name in sorted({*names}, key=lambda n: (name_key(n), n))
    }
    if len(set(ids.values())) < len(ids):
        alike = Counter(ids.values())
        listed = format_list(repr(name) for name, key in ids.items() if alike[key] > 1)
        say(f"{listed}: names that differ only in case or spacing are read as one class")
    for annotation, name in zip(labels.content["annotations"], names, strict=True):
        annotation["category_id"] = ids[name]


def _whole(text: str) -> int | None:
    return round(as_number(text) or 0) or None
