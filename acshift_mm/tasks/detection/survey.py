"""The sizes, shapes and numbers of the objects that a detector is trained on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pycocotools.mask import iou

from ...data.image_check import spread
from ...errors import InputError
from .coco_file import CocoFile

# Overlaps are measured in this many groups of one image and class, among this many objects of each.
_GROUPS, _GROUP_SIZE = 5000, 1000


def _overlaps(boxes: list[list[float]]) -> np.ndarray:
    """Return each box's highest IoU with another."""
    pairs = iou(np.array(boxes, float), np.array(boxes, float), [0] * len(boxes))
    np.fill_diagonal(pairs, 0)
    return pairs.max(1)


@dataclass(frozen=True)
class Survey:
    """The labelled images and their objects, without crowds.

    Args:
        sides: For each image, its longer and its shorter side in pixels.
        boxes: For each object, its width and height in pixels.
        images: For each object, its row in ``sides``.
        classes: For each object, its class's name.
        overlaps: For a sample of the objects, the highest IoU with another of the same class.
    """

    sides: np.ndarray
    boxes: np.ndarray
    images: np.ndarray
    classes: np.ndarray
    overlaps: np.ndarray

    @classmethod
    def of(cls, files: Sequence[CocoFile], classes: Sequence[str]) -> "Survey":
        sides: list[list[int]] = []
        groups: dict[tuple[int, str], list[list[float]]] = defaultdict(list)
        for file in files:
            sizes = {each["id"]: (each["width"], each["height"]) for each in file.content["images"]}
            wanted = {key for key, name in file.names.items() if name in classes}
            rows: dict[object, int] = {}
            for each in file.content["annotations"]:
                label, key = each["category_id"], each["image_id"]
                if each["iscrowd"] or label not in wanted or min(each["bbox"][2:]) <= 0:
                    continue
                if key not in rows:
                    rows[key] = len(sides)
                    sides.append(sorted(sizes[key], reverse=True))
                groups[rows[key], file.names[label]].append(each["bbox"])
        if not groups:
            raise InputError("The training data has no object of the config's classes.")
        objects = [(box[2:], *key) for key, group in groups.items() for box in group]
        boxes, images, names = map(np.array, zip(*objects, strict=True))
        overlaps = [_overlaps(group[:_GROUP_SIZE]) for group in spread([*groups.values()], _GROUPS)]
        return cls(np.array(sides), boxes, images, names, np.concatenate(overlaps))

    @property
    def counts(self) -> np.ndarray:
        """Return the number of objects in each image."""
        return np.bincount(self.images)

    def resized(self, scale: Sequence[float]) -> "Survey":
        """Return the survey after mmdet's ``Resize(scale, keep_ratio=True)``."""
        factors = (np.array([max(scale), min(scale)]) / self.sides).min(1, keepdims=True)
        return replace(self, sides=self.sides * factors, boxes=self.boxes * factors[self.images])
