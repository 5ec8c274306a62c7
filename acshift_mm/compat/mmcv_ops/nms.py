"""Non-maximum suppression. ``offset=1`` counts the right and bottom edges as inside a box."""

import numpy as np
import torch
import torchvision
from torch import Tensor

from ._precision import wide

__all__ = ["nms", "softnms"]

_LINEAR, _GAUSSIAN = 1, 2


def _exclusive(boxes: Tensor, offset: int) -> Tensor:
    boxes = wide(boxes)
    return boxes + boxes.new_tensor([0, 0, offset, offset]) if offset else boxes


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = _exclusive(boxes, offset)
    return torchvision.ops.nms(boxes, scores.to(boxes.dtype), iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    detections: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Run Soft-NMS (Bodla et al. 2017). Put boxes and scores in ``detections``, return indices."""
    corners = _exclusive(boxes, offset).detach().numpy()
    areas = (corners[:, 2:] - corners[:, :2]).prod(1)
    left, current = np.arange(len(boxes)), wide(scores).detach().numpy()
    kept, kept_scores = [], []
    while len(left):
        best = current.argmax()
        kept.append(index := int(left[best]))
        kept_scores.append(float(current[best]))
        left, current = np.delete(left, best), np.delete(current, best)
        low = np.maximum(corners[left, :2], corners[index, :2])
        common = (np.minimum(corners[left, 2:], corners[index, 2:]) - low).clip(0).prod(1)
        iou = common / np.maximum(areas[left] + areas[index] - common, 1e-30)
        if method == _GAUSSIAN:
            current = current * np.exp(-(iou**2) / sigma)
        else:
            current = current * np.where(iou >= iou_threshold, (method == _LINEAR) * (1 - iou), 1)
        left, current = left[current >= min_score], current[current >= min_score]
    indices = torch.tensor(kept, dtype=torch.long)
    detections[: len(kept), :4] = boxes[indices]
    detections[: len(kept), 4] = torch.tensor(kept_scores)
    return indices
