"""The ``annotations`` of a COCO file: repaired where the meaning is clear, or else refused."""

import math
from typing import Any

import pycocotools.mask as rle

from .findings import Findings, as_id, as_number

Entry = dict[str, Any]

_FLAGS = {"0": 0, "false": 0, "none": 0, "": 0, "0.0": 0, "1": 1, "true": 1, "1.0": 1}


def _name(annotation: Entry) -> str:
    return f"annotation {annotation.get('id')!r} of image {annotation.get('image_id')!r}"


def _numbers(values: Any, annotation: Entry, field: str, found: Findings) -> list[float]:
    try:
        if math.isfinite(sum(values)):
            return values
    except TypeError:
        pass
    numbers = [as_number(value) for value in values] if isinstance(values, list) else [None]
    if None in numbers:
        raise found.error(_name(annotation), f"has a {field} that is not a list of numbers.")
    found.repair(_name(annotation), f"{field} text read as numbers")
    return [number for number in numbers if number is not None]


def _check_mask(annotation: Entry, image: Entry, found: Findings) -> bool:
    """Whether a mask is left, once polygons of under three points are gone."""
    mask = annotation["segmentation"]
    if isinstance(mask, dict):
        size = [image["height"], image["width"]]
        if "counts" not in mask or mask.get("size") != size:
            raise found.error(
                _name(annotation), f"needs a run-length mask with counts and the size {size}."
            )
        return True
    if not isinstance(mask, list):
        raise found.error(_name(annotation), "has a segmentation that is no polygon and no RLE.")
    if not isinstance(mask[0], list):
        mask = [mask]
        found.repair(_name(annotation), "polygon put into a list")
    polygons = []
    for polygon in mask:
        polygon = _numbers(polygon, annotation, "polygon", found)
        if len(polygon) < 6:
            found.drop(_name(annotation), "polygon of under three points left out")
        elif len(polygon) % 2:
            raise found.error(_name(annotation), "has a polygon with an x that lacks its y.")
        else:
            polygons.append(polygon)
    annotation["segmentation"] = polygons
    return bool(polygons)


def _encoded(mask: Any, image: Entry) -> Any:
    if isinstance(mask, dict) and not isinstance(mask["counts"], list):
        return mask
    encoded = rle.frPyObjects(mask, image["height"], image["width"])
    return rle.merge(encoded) if isinstance(mask, list) else encoded


def _check_shape(annotation: Entry, image: Entry, masks: bool, found: Findings) -> bool:
    """Whether the annotation is kept."""
    box, area = annotation.get("bbox"), annotation.get("area")
    area_known = type(area) in (int, float) and area > 0  # type: ignore[operator]
    drawn = annotation.get("segmentation") not in (None, [], [[]], {}, "")
    has_mask = drawn and (masks or not box or not area_known)
    has_mask = has_mask and _check_mask(annotation, image, found)
    if not box:
        if not has_mask:
            raise found.error(_name(annotation), "has no bbox.")
        box = rle.toBbox(_encoded(annotation["segmentation"], image)).tolist()
        found.repair(_name(annotation), "bbox taken from the mask")
    annotation["bbox"] = box = _numbers(box, annotation, "bbox", found)
    if len(box) != 4 or box[2] < 0 or box[3] < 0:
        raise found.error(_name(annotation), f"has the bbox {box}, not [x, y, width, height].")
    x, y, w, h = box
    if not (w and h and x < image["width"] and y < image["height"] and x + w > 0 and y + h > 0):
        found.drop(_name(annotation), "left out, as the box covers nothing of the image")
        return False
    if masks and not has_mask:
        if drawn:
            found.drop(_name(annotation), "left out, as no polygon remains")
            return False
        raise found.error(
            _name(annotation),
            "has a box but no mask, and this model needs masks. Export with masks, or use a "
            "boxes-only config such as faster-rcnn_r50_fpn_1x_coco.py with --backbone.",
        )
    if not area_known:
        area = as_number(area) or 0
        if area <= 0 and has_mask:
            area = float(rle.area(_encoded(annotation["segmentation"], image)))
        annotation["area"] = area if area > 0 else w * h
        found.repair(_name(annotation), "area computed")
    return True


def _check_conventions(kept: list[Entry], images: dict[Any, Entry], found: Findings) -> None:
    """Faults that no single entry shows."""
    first = _name(kept[0])
    if all(max(annotation["bbox"]) <= 1 for annotation in kept):
        raise found.error(first, "and all others have boxes within 0–1. COCO boxes are in pixels.")
    if all(annotation["iscrowd"] for annotation in kept):
        raise found.error(
            first,
            "and all others have iscrowd=1, which training and AP both skip. CVAT marks brush "
            "masks so: set iscrowd to 0 for single objects.",
        )
    crowds = [annotation for annotation in kept if annotation["iscrowd"]]
    if len(crowds) > len(kept) / 10:
        for annotation in crowds:
            found.note(_name(annotation), "iscrowd=1, so neither trained on nor scored")
    if all(a["bbox"][2] > a["bbox"][0] and a["bbox"][3] > a["bbox"][1] for a in kept):
        sizes = {image["id"]: (image["width"], image["height"]) for image in images.values()}
        outside = [
            a
            for a in kept
            if any(a["bbox"][i] + a["bbox"][i + 2] > 1.05 * sizes[a["image_id"]][i] for i in (0, 1))
        ]
        if len(outside) > len(kept) / 5:
            raise found.error(
                _name(outside[0]),
                "and many others reach far past their image. They look like [x1, y1, x2, y2], "
                "and COCO boxes are [x, y, width, height].",
            )


def check_annotations(
    annotations: list[Entry],
    images: dict[Any, Entry],
    categories: dict[Any, str],
    masks: bool,
    found: Findings,
) -> list[Entry]:
    """The annotations to keep. ``masks`` says whether each needs a mask."""
    kept, ids, renumber = [], set(), False
    for annotation in annotations:
        image_id, category_id = annotation.get("image_id"), annotation.get("category_id")
        image, category = images.get(as_id(image_id)), as_id(category_id)
        if image is None:
            raise found.error(_name(annotation), "names an image that the file does not list.")
        if category not in categories:
            raise found.error(_name(annotation), f"has the unlisted category_id {category_id!r}.")
        if not _check_shape(annotation, image, masks, found):
            continue
        crowd = annotation.get("iscrowd")
        if type(crowd) is not int or crowd not in (0, 1):
            if str(crowd).lower() not in _FLAGS:
                raise found.error(_name(annotation), f"has iscrowd={crowd!r}, not 0 or 1.")
            annotation["iscrowd"] = _FLAGS[str(crowd).lower()]
            found.repair(_name(annotation), "iscrowd set to 0 or 1")
        # pycocotools takes a match with id 0 for no match.
        number = annotation.get("id")
        if type(number) is not int or number <= 0 or number in ids:
            found.repair(_name(annotation), "id is 0, repeated or no number; all renumbered")
            renumber = True
        else:
            ids.add(number)
        if type(image_id) is not int or type(category_id) is not int or image_id != image["id"]:
            found.repair(_name(annotation), "image_id and category_id matched by value")
            annotation["image_id"], annotation["category_id"] = image["id"], category
        kept.append(annotation)
    if not kept:
        raise found.error("annotations", "holds no usable entry, so there is nothing to score.")
    _check_conventions(kept, images, found)
    if renumber:
        for number, annotation in enumerate(kept, 1):
            annotation["id"] = number
    return kept
