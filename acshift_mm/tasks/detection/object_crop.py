"""Crops that always hold an object, so that sparse images are trained on as often as others."""

import numpy as np
from mmdet.datasets.transforms import RandomCrop
from mmdet.registry import TRANSFORMS

from ...tree import Settings


@TRANSFORMS.register_module()
class ObjectCrop(RandomCrop):
    """A random crop around a random object, or within one that is larger than the crop.

    mmdet's ``RandomCrop`` draws another image in the place of one whose crop has no object.

    Args:
        crop_size: The width and height in pixels. A smaller image keeps its own.
    """

    def __init__(self, crop_size: tuple[int, int]) -> None:
        super().__init__(tuple(crop_size), allow_negative_crop=True)
        self._boxes = np.empty((0, 4))

    def transform(self, results: Settings) -> Settings:
        self._boxes = results["gt_bboxes"].numpy()[~results["gt_ignore_flags"]]
        return super().transform(results)

    def _rand_offset(self, margin: tuple[int, int]) -> tuple[int, int]:
        """Return the crop's top and left, which ``margin`` limits."""
        if not len(self._boxes):
            return super()._rand_offset(margin)
        left, top, right, bottom = self._boxes[np.random.randint(len(self._boxes))]
        width, height = self.crop_size
        ends = [np.floor([top, left]), np.ceil([bottom - height, right - width])]
        first, last = np.sort(ends, 0).clip(0, margin).astype(int)
        return tuple(np.random.randint(first, last + 1).tolist())
