"""Non-maximum suppression. ``offset=1`` counts the right and bottom edges as inside a box."""

import torchvision
from torch import Tensor

from ._precision import wide

__all__ = ["nms"]


def _exclusive(boxes: Tensor, offset: int) -> Tensor:
    boxes = wide(boxes)
    return boxes + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = _exclusive(boxes, offset)
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)
