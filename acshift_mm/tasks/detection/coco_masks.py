"""An annotation's coordinates and its mask, in the forms that mmdet and pycocotools both read."""

import math

import pycocotools.mask as rle

from ...data.limits import MAX_COORDINATE
from .findings import Entry, Findings, as_number
from .run_lengths import check_run_lengths

# x, y, width and height.
Box = list[float]
_NUMBERS = {int, float}


def coordinates(values: object, annotation: Entry, field: str, found: Findings) -> list[float]:
    """Return ``values`` as a list of finite numbers, converting text. Refuse anything else."""
    if not isinstance(values, list):
        raise found.error(annotation, f"has a {field} that is not a list of numbers.")
    try:
        # One pass finds what is no number, is not finite, or may be past the limit.
        if math.hypot(*values) <= MAX_COORDINATE and _NUMBERS.issuperset(map(type, values)):
            return values
    except (TypeError, OverflowError):
        pass
    numbers = [number for value in values if (number := as_number(value)) is not None]
    if len(numbers) < len(values):
        raise found.error(annotation, f"has a {field} that is not a list of finite numbers.")
    if abs(largest := max(numbers, key=abs)) > MAX_COORDINATE:
        raise found.error(
            annotation,
            f"has the coordinate {largest:g} in its {field}, and the limit is {MAX_COORDINATE:,}.",
        )
    if _NUMBERS.issuperset(map(type, values)):
        return values
    found.repair(annotation, f"{field} text read as numbers")
    return numbers


def is_drawn(annotation: Entry) -> bool:
    return annotation.get("segmentation") not in (None, [], [[]], {}, "")


def _is_points(values: object) -> bool:
    return (
        type(values) is list
        and len(values) > 2
        and all(type(point) is list and len(point) == 2 for point in values)
    )


def _check_polygons(annotation: Entry, found: Findings) -> Box | None:
    mask, polygons = annotation["segmentation"], []
    if not isinstance(mask[0], list) or (len(mask[0]) == 2 and _is_points(mask)):
        mask = [mask]
        found.repair(annotation, "polygon put into a list")
    for polygon in mask:
        if polygon and type(polygon) is list and type(polygon[0]) is list and _is_points(polygon):
            polygon = [value for point in polygon for value in point]
            found.repair(annotation, "polygon's [x, y] points joined")
        polygon = coordinates(polygon, annotation, "polygon", found)
        if len(polygon) < 6:
            found.repair_for_scoring(annotation, "polygon of under three points left out")
        elif len(polygon) % 2:
            raise found.error(annotation, "has a polygon with an x that lacks its y.")
        else:
            polygons.append(polygon)
    annotation["segmentation"] = polygons
    if not polygons:
        return None
    values = polygons[0] if len(polygons) == 1 else [v for each in polygons for v in each]
    xs, ys = sorted(values[::2]), sorted(values[1::2])
    return [xs[0], ys[0], xs[-1] - xs[0], ys[-1] - ys[0]]


def encoded(annotation: Entry, image: Entry) -> Entry:
    """Return a checked mask as the compressed RLE that pycocotools' functions take."""
    mask = annotation["segmentation"]
    if isinstance(mask, dict) and isinstance(mask["counts"], str):
        return mask
    parts = rle.frPyObjects(mask, image["height"], image["width"])
    return rle.merge(parts) if isinstance(mask, list) else parts


def check_mask(annotation: Entry, image: Entry, found: Findings) -> Box | None:
    """Check and repair a drawn mask. Return the box around it, or None if it is empty."""
    mask = annotation["segmentation"]
    if isinstance(mask, list) and len(mask) == 1 and isinstance(mask[0], dict):
        annotation["segmentation"] = mask = mask[0]
        found.repair(annotation, "run-length mask taken out of its list")
    if isinstance(mask, dict):
        check_run_lengths(annotation, image, found)
        bounds = rle.toBbox(encoded(annotation, image)).tolist()
    elif isinstance(mask, list):
        bounds = _check_polygons(annotation, found)
    else:
        raise found.error(annotation, "has a segmentation that is no polygon and no RLE.")
    return bounds if bounds and bounds[2] and bounds[3] else None


def scale_polygons(annotation: Entry, width: float, height: float) -> None:
    annotation["segmentation"] = [
        [value * (height if index % 2 else width) for index, value in enumerate(polygon)]
        for polygon in annotation["segmentation"]
    ]


def polygon_area(annotation: Entry) -> float:
    """Return the area within a checked mask's polygons by the shoelace formula, or 0 for RLE."""
    mask, area = annotation["segmentation"], 0.0
    for polygon in mask if isinstance(mask, list) else ():
        xs, ys = polygon[::2], polygon[1::2]
        area += abs(sum(xs[n - 1] * ys[n] - xs[n] * ys[n - 1] for n in range(len(xs)))) / 2
    return area
