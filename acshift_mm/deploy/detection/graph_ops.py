"""NMS and RoIAlign as ONNX's own operators, for the tracer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torchvision
from mmcv.ops import RoIAlign
from mmdet.models import SingleRoIExtractor
from onnxscript import FLOAT, INT64, opset18
from torch import Tensor


@torch.library.custom_op("acshift_mm::nms", mutates_args=())
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, most: int) -> Tensor:
    """Return the indices of the ``most`` best boxes after NMS, skipping negative scores."""
    kept = torchvision.ops.nms(boxes, scores, iou_threshold)
    return kept[scores[kept] >= 0][:most]


@nms.register_fake
def _nms_shape(boxes: Tensor, scores: Tensor, iou_threshold: float, most: int) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.long)


def _onnx_nms(boxes: FLOAT, scores: FLOAT, iou_threshold: float, most: int) -> INT64:
    """Translate ``nms`` to ONNX. Unlike the exporter's translation, this stops at ``most``."""
    op: Any = opset18  # Its annotations leave out the Python values that it takes.
    batch = op.Unsqueeze(boxes, [0]), op.Unsqueeze(scores, [0, 1])
    kept = op.NonMaxSuppression(*batch, [most], [iou_threshold], [-0.5])
    return op.Gather(kept, 2, axis=1)


TRANSLATIONS: dict[Callable, Callable] = {torch.ops.acshift_mm.nms.default: _onnx_nms}


def _roi_align(layer: RoIAlign, features: Tensor, boxes: Tensor) -> Tensor:
    height, width = layer.output_size
    settings = dict(
        coordinate_transformation_mode="half_pixel" if layer.aligned else "output_half_pixel",
        output_height=height,
        output_width=width,
        sampling_ratio=layer.sampling_ratio,
        spatial_scale=layer.spatial_scale,
    )
    inputs = (features, boxes, boxes.new_zeros(boxes.shape[0], dtype=torch.long))
    shape = (boxes.shape[0], features.shape[1], height, width)
    return torch.onnx.ops.symbolic("RoiAlign", inputs, settings, dtype=features.dtype, shape=shape)


def roi_features(extractor: SingleRoIExtractor, maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """Return each box's RoIAlign features, from the level that fits its size."""
    count = min(extractor.num_inputs, len(maps))
    levels = extractor.map_roi_levels(torch.nn.functional.pad(boxes, (1, 0)), count)
    indices = [(levels == level).nonzero()[:, 0] for level in range(count)]
    layers = zip(extractor.roi_layers, maps, indices, strict=False)
    features = torch.cat([_roi_align(layer, x, boxes.index_select(0, i)) for layer, x, i in layers])
    order = torch.cat(indices)
    places = torch.zeros_like(levels).scatter(0, order, torch.arange(order.shape[0]))
    return features.index_select(0, places)
