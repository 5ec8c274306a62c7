"""A whole detector's ONNX file, in the place of the mmdet model."""

from collections.abc import Sequence

import torch
from mmdet.models.roi_heads.mask_heads.fcn_mask_head import _do_paste_mask
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.structures import InstanceData
from torch import Tensor

from ..runtime import OnnxNetwork


def mask_threshold(model: ConfigDict) -> float:
    return (model.test_cfg.get("rcnn") or {}).get("mask_thr_binary", 0.5)


def to_instances(
    outputs: Sequence[Tensor], sample: DetDataSample, threshold: float
) -> InstanceData:
    """Convert the file's outputs to instances at ``sample.ori_shape``, with masks pasted in."""
    boxes, scores, labels, *box_masks = outputs
    boxes = boxes / boxes.new_tensor([*sample.scale_factor[:2]] * 2)
    instances = InstanceData(bboxes=boxes, scores=scores, labels=labels)
    if box_masks:
        shape = sample.ori_shape[:2]
        instances.masks = torch.zeros(len(boxes), *shape, dtype=torch.bool)
        for whole, box_mask, box in zip(instances.masks, box_masks[0], boxes, strict=True):
            pasted, window = _do_paste_mask(box_mask[None, None], box[None], *shape)
            whole[window] = pasted[0] >= threshold
    return instances


class OnnxDetector(BaseModel):
    """A detector that only predicts. ``model`` gives the preprocessing and mask threshold."""

    def __init__(self, network: OnnxNetwork, model: ConfigDict) -> None:
        super().__init__(model.data_preprocessor)
        self.network, self.threshold = network, mask_threshold(model)

    def forward(
        self, inputs: Tensor, data_samples: Sequence[DetDataSample], mode: str
    ) -> Sequence[DetDataSample]:
        for image, sample in zip(inputs, data_samples, strict=True):
            height, width = sample.img_shape[:2]  # The file does its own padding.
            outputs = self.network.run(image[None, :, :height, :width])
            sample.pred_instances = to_instances(outputs, sample, self.threshold)
        return data_samples
