"""The sizes, shapes and numbers of the objects that a detector is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .coco_file import CocoFile


@dataclass(frozen=True)
class Survey:
    """The labelled images and their objects, without crowds.

    Args:
        sides: For each image, its longer and its shorter side in pixels.
        boxes: For each object, its width and height in pixels.
        images: For each object, its row in ``sides``.
        classes: For each object, its class's name.
    """

    sides: np.ndarray
    boxes: np.ndarray
    images: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, files: Sequence[CocoFile], classes: Sequence[str]) -> "Survey":
        sides: list[list[int]] = []
        boxes, images, names, wanted = [], [], [], set(classes)
        for file in files:
            sizes = {
                image["id"]: (image["width"], image["height"]) for image in file.content["images"]
            }
            rows: dict[object, int] = {}
            for each in file.content["annotations"]:
                name, key = file.names[each["category_id"]], each["image_id"]
                if each["iscrowd"] or name not in wanted or min(each["bbox"][2:]) <= 0:
                    continue
                if key not in rows:
                    rows[key] = len(sides)
                    sides.append(sorted(sizes[key], reverse=True))
                boxes.append(each["bbox"][2:])
                images.append(rows[key])
                names.append(name)
        return cls(*map(np.array, (sides, boxes, images, names)))

    @property
    def counts(self) -> np.ndarray:
        """Return the number of objects in each image."""
        return np.bincount(self.images)

    def resized(self, scale: Sequence[float]) -> "Survey":
        """Return the survey after mmdet's ``Resize(scale, keep_ratio=True)``."""
        factors = (np.array([max(scale), min(scale)]) / self.sides).min(1, keepdims=True)
        return Survey(
            self.sides * factors, self.boxes * factors[self.images], self.images, self.classes
        )
