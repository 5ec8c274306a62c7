"""The ``annotations`` of a COCO file: repaired where the meaning is clear, or else refused."""

from collections.abc import Container

from ...messages import progress
from .coco_shapes import MISMATCH, check_shape, fit_to_image
from .findings import MAX_ID, Entry, Findings, Id, Reading, as_id
from .run_lengths import measure_ahead

_FLAGS = {"0": 0, "false": 0, "none": 0, "": 0, "0.0": 0, "1": 1, "true": 1, "1.0": 1}
_AS_OBJECTS = "--crowds-as-objects"
_BATCH = 128


def _flag(annotation: Entry, field: str, found: Findings) -> int:
    value = annotation.get(field)
    if type(value) is int and value in (0, 1):
        return value
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise found.error(annotation, f"has {field}={value!r:.40}, not 0 or 1.")
    annotation[field] = flag
    found.repair(annotation, f"{field} set to 0 or 1")
    return flag


def _check_flags(annotation: Entry, reading: Reading, found: Findings) -> None:
    if _flag(annotation, "iscrowd", found) and reading.crowds_as_objects:
        annotation["iscrowd"] = 0
        found.repair(annotation, f"read as a single object, by {_AS_OBJECTS}")
    # mmdet skips it in training, and pycocotools scores it unless it is a crowd.
    if annotation.get("ignore") and _flag(annotation, "ignore", found):
        if not annotation["iscrowd"]:
            found.repair(annotation, "ignore=1, so neither trained on nor scored")
        annotation["iscrowd"] = 1


def _check_conventions(shapes: list[tuple[Entry, Entry]], found: Findings) -> None:
    """Refuse faults that no single entry shows. ``shapes`` pairs annotations with images."""
    first, boxes = shapes[0][0], [annotation["bbox"] for annotation, _ in shapes]
    if all(max(box) <= 1 for box in boxes):
        raise found.error(first, "and all others have boxes within 0–1. Boxes are in pixels.")
    if all(w > x and h > y for x, y, w, h in boxes):
        outside = [
            annotation
            for (annotation, image), (x, y, w, h) in zip(shapes, boxes, strict=True)
            if x + w > 1.05 * image["width"] or y + h > 1.05 * image["height"]
        ]
        if len(outside) > len(shapes) / 5:
            raise found.error(
                outside[0],
                "and many others reach far past their image. They look like [x1, y1, x2, y2], "
                "and the last two numbers must be the width and the height.",
            )
    if len(apart := found.entries.get(MISMATCH, [])) > len(shapes) / 2:
        raise found.error(
            apart[0],
            f"and most others: {MISMATCH}. Both are in pixels, a box is [x, y, width, height] from "
            "its top left corner, and run lengths go down the columns.",
        )


def _check_objects(kept: list[Entry], found: Findings) -> None:
    mark = "difficult=1" if found.origins else "iscrowd=1"
    crowds = [a for a in kept if a["iscrowd"] and not a.get("ignore")]
    if all(annotation["iscrowd"] for annotation in kept):
        if not crowds:
            raise found.error(kept[0], "and all others have ignore=1, which leaves no object.")
        raise found.error(
            crowds[0],
            f"and all others have {mark}, which training and AP both skip. CVAT marks brush "
            f"masks so. If they are single objects, add {_AS_OBJECTS}.",
        )
    for annotation in crowds:
        found.note(annotation, f"{mark}, so neither trained on nor scored (see {_AS_OBJECTS})")
    seen = set()
    for annotation in kept:
        place = (annotation["image_id"], annotation["category_id"], *annotation["bbox"])
        if place in seen:
            found.note(annotation, "a duplicate of another box, counted as a second object")
        seen.add(place)


def check_annotations(
    annotations: list[Entry],
    images: dict[Id, Entry],
    categories: Container[Id | None],
    reading: Reading,
    found: Findings,
) -> list[Entry]:
    """Check and repair the annotations in place, and return those to keep."""
    shapes, ids, renumber = [], set(), False
    for index, annotation in enumerate(progress(annotations, "Checking objects", len(annotations))):
        if index % _BATCH == 0:
            measure_ahead(annotations[index : index + _BATCH], found)
        image_id, category_id = annotation.get("image_id"), annotation.get("category_id")
        key, category = as_id(image_id), as_id(category_id)
        if key is None or (image := images.get(key)) is None:
            raise found.error(annotation, "names an image that the file does not list.")
        if category not in categories:
            raise found.error(annotation, f"has the unlisted category_id {category_id!r:.40}.")
        _check_flags(annotation, reading, found)
        if check_shape(annotation, image, reading, found):
            shapes.append((annotation, image))
        # pycocotools takes a match with id 0 for no match.
        number = annotation.get("id")
        if type(number) is not int or not 0 < number < MAX_ID or number in ids:
            found.repair(annotation, "id is 0, repeated or no number; all renumbered")
            renumber = True
        else:
            ids.add(number)
        if type(image_id) is not int or type(category_id) is not int or image_id != image["id"]:
            found.repair(annotation, "image_id and category_id matched by value")
            annotation["image_id"], annotation["category_id"] = image["id"], category
    if shapes:
        _check_conventions(shapes, found)
    if not (kept := [a for a, image in shapes if fit_to_image(a, image, reading, found)]):
        raise found.error("annotations", "holds no usable entry, so there is nothing to score.")
    _check_objects(kept, found)
    if renumber:
        for number, annotation in enumerate(kept, 1):
            annotation["id"] = number
    return kept
