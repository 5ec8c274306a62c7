"""An annotation's box, mask and area, made to describe one object in training and in scoring."""

import math

import pycocotools.mask as rle

from .coco_masks import (
    Box,
    check_mask,
    coordinates,
    encoded,
    is_drawn,
    polygon_area,
    scale_polygons,
)
from .findings import Entry, Findings, Reading, as_number

MISMATCH = "the mask and the box are in different places or of different sizes"


def _overlap(a: Box, b: Box) -> float:
    """Return two boxes' IoU, each a pixel larger all round so rounding does not part small ones."""
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0]) + 2
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1]) + 2
    shared = width * height if width > 0 and height > 0 else 0
    return shared / ((a[2] + 2) * (a[3] + 2) + (b[2] + 2) * (b[3] + 2) - shared)


def _is_not_finite(value: object) -> bool:
    """Return whether a value is infinite, NaN, or the null that JavaScript writes for those."""
    return value is None or str(value).lower().lstrip("+-") in ("inf", "infinity", "nan")


def _stated_box(annotation: Entry, found: Findings) -> Box | None:
    """Return the checked bbox, or None if it is missing or what tools write for an empty shape."""
    box = annotation.get("bbox")
    if not box:
        if not is_drawn(annotation) and annotation.get("area") != 0:
            raise found.error(annotation, "has no bbox.")
        return None
    if type(box) is list and as_number(box[0]) is None and all(map(_is_not_finite, box[:2])):
        return None
    box = coordinates(box, annotation, "bbox", found)
    if len(box) != 4 or box[2] < 0 or box[3] < 0:
        raise found.error(annotation, f"has the bbox {box!s:.80}, not [x, y, width, height].")
    return box


def _angle(annotation: Entry, found: Findings) -> float:
    """Return CVAT's rotation, in degrees about the centre of the stated, unrotated box."""
    if annotation.get("rotation") or annotation.get("angle"):
        found.note(annotation, "rotation or angle not read: only CVAT's attributes.rotation is")
    attributes = annotation.get("attributes")
    if not isinstance(attributes, dict) or not attributes.get("rotation"):
        return 0
    if (angle := as_number(attributes["rotation"])) is None:
        found.note(annotation, "attributes.rotation not read, as it is no number")
    return (angle or 0) % 180


def _turned(box: Box, angle: float) -> Box:
    x, y, w, h = box
    cos, sin = abs(math.cos(math.radians(angle))), abs(math.sin(math.radians(angle)))
    width, height = w * cos + h * sin, w * sin + h * cos
    return [round(v, 6) for v in (x + (w - width) / 2, y + (h - height) / 2, width, height)]


def _apply_angle(
    annotation: Entry, box: Box, angle: float, bounds: Box | None, found: Findings
) -> Box:
    turned = _turned(box, angle)
    if bounds and _overlap(bounds, box) > _overlap(bounds, turned):  # As for CVAT's ellipses.
        found.note(annotation, "attributes.rotation not applied, as the box fits the mask without")
        return box
    annotation["attributes"]["rotation"] = 0  # The copy may be checked again.
    found.repair(annotation, "rotated box (attributes.rotation) replaced by the box around it")
    return turned


def _match_mask(annotation: Entry, image: Entry, box: Box, bounds: Box, found: Findings) -> None:
    as_given = _overlap(box, bounds)
    if as_given >= 0.9 and (bounds[2] > 1 or bounds[3] > 1):
        return
    for whole, unit in ((1, "fractions"), (100, "per cent")):
        width, height = image["width"] / whole, image["height"] / whole
        scaled = [value * side for value, side in zip(bounds, (width, height) * 2, strict=True)]
        fit = _overlap(box, scaled)
        if type(annotation["segmentation"]) is list and fit > max(0.8, as_given):
            scale_polygons(annotation, width, height)
            found.repair(annotation, f"polygon in {unit} of the image scaled to pixels")
            return
    if as_given < 0.5:
        found.note(annotation, MISMATCH)


def _is_likely_area(area: object, box: Box) -> bool:
    """Return whether ``area`` fits the box. COCO sorts sizes by it, and mmdet requires it."""
    if not isinstance(area, int | float) or isinstance(area, bool):
        return False
    return box[2] * box[3] / 50 < area <= 1.5 * (box[2] + 1) * (box[3] + 1)


def _would_mislead_training(annotation: Entry, box: Box) -> bool:
    """Tell whether mmdet needs the area mended. It only skips objects whose area is 0."""
    area = annotation.get("area")
    return not isinstance(area, int | float) or (not area > 0 and min(box[2:]) >= 1)


def _settle_area(annotation: Entry, image: Entry, box: Box, masked: bool, found: Findings) -> None:
    drawn = masked and float(rle.area(encoded(annotation, image)))
    area, stated = drawn or box[2] * box[3], as_number(annotation.get("area")) or 0
    # COCO states a polygon's exact area, from which that of a sliver's pixels can be far off.
    sizes = (area, polygon_area(annotation) if masked else area)
    # Without its mask, a small area may be a thin object's.
    if stated > 0 and any(s / (2 if masked else 1000) <= stated <= 2 * s + 2 for s in sizes):
        if isinstance(annotation["area"], str):
            annotation["area"] = stated
            found.repair(annotation, "area text read as a number")
    elif annotation.get("area") != area:
        repair = (
            found.repair if _would_mislead_training(annotation, box) else found.repair_for_scoring
        )
        repair(annotation, "area computed, as it is missing or does not fit the shape")
        annotation["area"] = area


def scale_to_pixels(annotation: Entry, image: Entry) -> None:
    """Scale a shape that is in fractions of the image. Rounding undoes that of YOLO's digits."""
    sides = (image["width"], image["height"])
    box = [
        round(value * side, 2) for value, side in zip(annotation["bbox"], sides * 2, strict=True)
    ]
    annotation.update(bbox=box, area=box[2] * box[3])
    if "segmentation" in annotation:
        scale_polygons(annotation, *sides)
        annotation["area"] = polygon_area(annotation) or annotation["area"]


def check_shape(annotation: Entry, image: Entry, reading: Reading, found: Findings) -> bool:
    """Check and repair the box, mask and area. Return False if the shape is empty."""
    box, angle = _stated_box(annotation, found), _angle(annotation, found)
    drawn = is_drawn(annotation)
    area_known = box is not None and _is_likely_area(annotation.get("area"), box)
    wanted = drawn and (reading.masks or not area_known or angle)
    bounds = check_mask(annotation, image, found) if wanted else None
    if box is None and bounds:
        box = bounds
        found.repair(annotation, "bbox taken from the mask")
    if box is None or (reading.masks and drawn and not bounds):
        # mmdet itself skips a box under a pixel, of which COCO's training file has a few.
        is_skipped = box and min(box[2:]) < 1 and isinstance(annotation.get("area"), int | float)
        repair = found.repair_for_scoring if is_skipped else found.repair
        repair(annotation, "left out, as the shape is empty")
        return False
    annotation["bbox"] = _apply_angle(annotation, box, angle, bounds, found) if angle else box
    if bounds and box[2] and box[3]:
        _match_mask(annotation, image, annotation["bbox"], bounds, found)
    if not area_known:
        _settle_area(annotation, image, box, bool(bounds), found)
    return True


def fit_to_image(annotation: Entry, image: Entry, reading: Reading, found: Findings) -> bool:
    """Fit a box to its image, so scoring gets what mmdet trains on. Return whether it is kept."""
    (x, y, w, h), width, height = annotation["bbox"], image["width"], image["height"]
    if not (w and h and x < width and y < height and x + w > 0 and y + h > 0):
        found.repair_for_scoring(annotation, "left out, as the box covers nothing of the image")
        return False
    if w < 1 or h < 1:
        found.note(annotation, "under a pixel wide or high, so scored but not trained on")
    if reading.masks and not is_drawn(annotation):
        if not annotation["iscrowd"]:
            raise found.error(
                annotation,
                "has a box but no mask, and this model needs masks. Draw its mask, or use a "
                "boxes-only config such as faster-rcnn_r50_fpn_1x_coco.py with --backbone.",
            )
        annotation["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
        found.repair(annotation, "crowd without a mask given its box as one")
    if reading.clips_boxes and (x < -1 or y < -1 or x + w > width + 1 or y + h > height + 1):
        left, top = max(x, 0), max(y, 0)
        annotation["bbox"] = [left, top, min(x + w, width) - left, min(y + h, height) - top]
        found.repair_for_scoring(annotation, "box cut off at the image's edge")
    return True
