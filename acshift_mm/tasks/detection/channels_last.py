"""Channels-last detectors. Convolutions are faster so, but not all of mmdet takes that layout."""

from typing import Any

import torch
from mmcv.ops import RoIAlign
from torch import Tensor, nn

from ...engine.speed import runs_channels_last
from ...ops.roi_align import roi_align

# Others may `view` a map, or hand it to a compiled op that assumes NCHW.
_KNOWN = {
    *("MaskRCNN", "FasterRCNN", "FPN", "RPNHead", "StandardRoIHead", "SingleRoIExtractor"),
    *("Shared2FCBBoxHead", "FCNMaskHead", "DetDataPreprocessor", "RoIAlign", "ConvModule"),
    *("Conv2d", "ConvTranspose2d", "Linear", "ReLU", "GroupNorm", "BatchNorm2d", "ModuleList"),
    *("ShiftConv2d", "Shift", "VotingBBoxHead", "Identity", "NarrowConv2d"),
}


class _ChannelsLastRoIAlign(RoIAlign):
    def forward(self, maps: Tensor, rois: Tensor) -> Tensor:
        return roi_align(maps, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


def _is_usual(layer: RoIAlign) -> bool:
    return layer.aligned and layer.pool_mode == "avg" and layer.sampling_ratio > 0


def _replace_roi_layers(detector: nn.Module) -> None:
    for layers in [part for part in detector.modules() if isinstance(part, nn.ModuleList)]:
        for index, layer in enumerate(layers):
            if isinstance(layer, RoIAlign) and _is_usual(layer):
                settings = layer.output_size, layer.spatial_scale, layer.sampling_ratio
                layers[index] = _ChannelsLastRoIAlign(*settings)


def _to_nchw(layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return inputs[0].contiguous(), *inputs[1:]


def guard_roi_layers(detector: nn.Module) -> None:
    """Give RoIAlign NCHW input: the compiled op silently misreads a channels-last map."""
    for layer in detector.modules():
        if isinstance(layer, RoIAlign) and not isinstance(layer, _ChannelsLastRoIAlign):
            layer.register_forward_pre_hook(_to_nchw)


def use_channels_last(detector: Any) -> None:
    """Switch Faster or Mask R-CNN of the usual parts to channels-last, and no other detector."""
    backbone: Any = getattr(detector, "backbone", None)
    if not runs_channels_last(backbone):
        return
    kinds = {type(part).__name__ for part in set(detector.modules()) - set(backbone.modules())}
    if all(kind in _KNOWN or kind.endswith("Loss") for kind in kinds):
        _replace_roi_layers(detector)
        guard_roi_layers(detector)
        detector.to(memory_format=torch.channels_last)
