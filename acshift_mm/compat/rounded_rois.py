"""mmdet's RoI extractors round boxes to the type of the feature maps.

In bfloat16 a coordinate over 256 moves by up to a pixel, and the heads learn from features that
do not match their targets. Delete this when the extractors keep their boxes in float32.
"""

from collections.abc import Sequence

from mmdet.models.roi_heads import BaseRoIExtractor
from torch import Tensor, nn


def _widen(extractor: nn.Module, inputs: tuple[Sequence[Tensor], Tensor]) -> tuple[object, ...]:
    return [level.float() for level in inputs[0]], *inputs[1:]


def keep_rois_exact(detector: nn.Module) -> None:
    for part in detector.modules():
        if isinstance(part, BaseRoIExtractor):
            part.register_forward_pre_hook(_widen)
