"""A detector's test step for one image, with no branch on a value, so that it can be traced.

The layers, anchors and box coders are mmdet's own. Runtimes differ on empty input, so no layer gets
any: a box that mmdet would leave out gets a negative score, and RoI heads get one spare box.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar, cast

import torch
import torch.nn.functional as F
from mmdet.models import YOLOX, BaseDetector, BBoxHead, RTMDet, YOLOXHead
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules.coders import BaseBBoxCoder
from mmengine.config import ConfigDict
from torch import Tensor, nn

from ...tasks.detection.box_voting import VotingBBoxHead, vote
from .graph_ops import nms, roi_features

Part = TypeVar("Part")
_LEFT_OUT, _NO_LIMIT = -1.0, 2**31 - 1


class Found(NamedTuple):
    boxes: Tensor
    scores: Tensor
    labels: Tensor


def _stages(part: Part | nn.ModuleList) -> list[Part]:
    """Return a cascade's modules, or Faster R-CNN's single one, as a list."""
    return cast(list[Part], list(part)) if isinstance(part, nn.ModuleList) else [part]


def _decode(coder: BaseBBoxCoder, priors: Tensor, deltas: Tensor, corner: Tensor) -> Tensor:
    """Decode boxes. If the coder clips, clip to ``corner``: the width and height, twice."""
    boxes = coder.decode(priors, deltas)
    return boxes.clamp(min=0).minimum(corner) if coder.clip_border else boxes


def _suppress(found: Found, settings: ConfigDict, most: int = _NO_LIMIT) -> Found:
    boxes = found.boxes
    if not settings.get("class_agnostic"):  # Boxes of two labels are moved apart.
        boxes = boxes + (found.labels * (boxes.amax((0, 1)) - boxes.amin((0, 1)) + 1))[:, None]
    kept = nms(boxes, found.scores, settings.iou_threshold, most if most > 0 else _NO_LIMIT)
    return Found(*(each.index_select(0, kept) for each in found))


def _rows(x: Tensor, width: int) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, width)


def _sigmoid(logits: Tensor) -> Tensor:
    """ONNX Runtime's Sigmoid is only within 1e-7, which would reorder small scores."""
    return 1 / (1 + (-logits).exp())


def _best(head: BaseDenseHead, logits: Tensor, most: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the scores, positions and labels of a level's best position-class pairs."""
    rows = _rows(logits, head.cls_out_channels)
    scores = _sigmoid(rows) if head.use_sigmoid_cls else rows.softmax(1)[:, :-1]
    best, pairs = scores.flatten().topk(torch.sym_min(most, scores.numel()))
    return best, pairs // scores.shape[1], pairs % scores.shape[1]


def _dense(
    head: BaseDenseHead, maps: Sequence[Tensor], corner: Tensor, score_thr: Tensor | None
) -> Found:
    """Return a head's boxes after NMS. Without ``score_thr``: proposals, labelled by level."""
    cfg, levels = head.test_cfg, []
    most = cfg.nms_pre if cfg.get("nms_pre", -1) > 0 else _NO_LIMIT
    for level, (logits, deltas, *centerness) in enumerate(zip(*head(maps), strict=True)):
        scores, places, labels = _best(head, logits, most)
        priors = head.prior_generator.single_level_grid_priors(
            logits.shape[2:], level, device=logits.device
        )
        priors, deltas = (each.index_select(0, places) for each in (priors, _rows(deltas, 4)))
        boxes = _decode(head.bbox_coder, priors, deltas, corner)
        kept = scores >= 0 if score_thr is None else scores > score_thr
        if (least := cfg.get("min_bbox_size", -1)) >= 0:
            kept = kept & ((boxes[:, 2:] - boxes[:, :2]).amin(1) > least)
        for factors in centerness:
            scores = scores * factors.flatten().index_select(0, places).sigmoid()
        labels = labels + level if score_thr is None else labels
        levels.append((boxes, torch.where(kept, scores, _LEFT_OUT), labels))
    return _suppress(Found(*map(torch.cat, zip(*levels, strict=True))), cfg.nms, cfg.max_per_img)


def _yolox(head: YOLOXHead, maps: Sequence[Tensor], score_thr: Tensor) -> Found:
    """Return YOLOX's boxes after NMS: one class for each position, unclipped, and any number."""
    outputs = head(maps)
    logits, deltas, objectness = (torch.cat([_rows(x, x.shape[1]) for x in xs]) for xs in outputs)
    sizes = [x.shape[2:] for x in outputs[0]]
    priors = head.prior_generator.grid_priors(sizes, device=logits.device, with_stride=True)
    best, labels = logits.max(1)
    scores = _sigmoid(best) * _sigmoid(objectness.flatten())
    kept = scores >= score_thr
    # The background's boxes are not trained, and a huge one would round the others in `_suppress`.
    boxes = torch.where(kept[:, None], head._bbox_decode(torch.cat(priors), deltas), 0.0)
    return _suppress(Found(boxes, torch.where(kept, scores, _LEFT_OUT), labels), head.test_cfg.nms)


def size_divisor(detector: BaseDetector) -> int:
    """Return the multiple to pad to. RTMDet's and YOLOX's necks need maps that halve exactly."""
    divisor = detector.data_preprocessor.pad_size_divisor
    if isinstance(detector, RTMDet | YOLOX):
        return math.lcm(divisor, *detector.bbox_head.prior_generator.strides[-1])
    return divisor


def _with_spare(x: Tensor) -> Tensor:
    return torch.cat([x, x.new_zeros(1, *x.shape[1:])])


def _without_spare(x: Tensor, found: Found) -> Tensor:
    return x.index_select(0, torch.arange(found.labels.shape[0]))


def _of_label(x: Tensor, labels: Tensor) -> Tensor:
    """Return ``x[n, labels[n]]`` for each n."""
    return x.flatten(0, 1).index_select(0, torch.arange(x.shape[0]) * x.shape[1] + labels)


def _refine(head: BBoxHead, rois: Tensor, logits: Tensor, deltas: Tensor, corner: Tensor) -> Tensor:
    if not head.reg_class_agnostic:
        deltas = _of_label(deltas.unflatten(1, (-1, 4)), logits[:, :-1].argmax(1))
    return _decode(head.bbox_coder, rois, deltas, corner)


def _voted(found: Found, candidates: Tensor, scores: Tensor) -> Found:
    boxes = vote(_with_spare(found.boxes), _with_spare(found.labels), candidates, scores)
    return found._replace(boxes=_without_spare(boxes, found))


class DetectorGraph(nn.Module):
    """A detector that maps a normalised 1×3×H×W image to pixel boxes, scores, labels, masks."""

    def __init__(self, detector: BaseDetector) -> None:
        super().__init__()
        self.detector = detector

    def _boxes(self, maps: Sequence[Tensor], corner: Tensor, score_thr: Tensor) -> Found:
        roi_head, all_logits = self.detector.roi_head, []
        rois = _with_spare(_dense(self.detector.rpn_head, maps, corner, None).boxes)
        heads, extractors = _stages(roi_head.bbox_head), _stages(roi_head.bbox_roi_extractor)
        for head, extractor in zip(heads, extractors, strict=True):
            logits, deltas = head(roi_features(extractor, maps, rois))
            all_logits.append(logits)
            if head is not heads[-1]:
                rois = _refine(head, rois, logits, deltas, corner)
        scores, classes = torch.stack(all_logits).mean(0).softmax(1)[:, :-1], head.num_classes
        real = torch.arange(rois.shape[0])[:, None] < rois.shape[0] - 1
        passing = torch.where(real & (scores > score_thr), scores, _LEFT_OUT).flatten()
        deltas = deltas.repeat(1, classes) if head.reg_class_agnostic else deltas
        priors = rois.repeat(1, classes).reshape(-1, 4)
        boxes = _decode(head.bbox_coder, priors, deltas.reshape(-1, 4), corner)
        labels = torch.arange(passing.shape[0]) % classes
        cfg = roi_head.test_cfg
        found = _suppress(Found(boxes, passing, labels), cfg.nms, cfg.max_per_img)
        if isinstance(head, VotingBBoxHead):
            return _voted(found, boxes.reshape(-1, classes, 4), scores * real)
        return found

    def _masks(self, maps: Sequence[Tensor], found: Found) -> Tensor:
        roi_head, masks = self.detector.roi_head, []
        rois, labels = _with_spare(found.boxes), _with_spare(found.labels)
        extractors = _stages(roi_head.mask_roi_extractor)
        for head, extractor in zip(_stages(roi_head.mask_head), extractors, strict=True):
            logits = head(roi_features(extractor, maps, rois))
            masks.append(logits[:, 0] if head.class_agnostic else _of_label(logits, labels))
        return _without_spare(torch.stack(masks).sigmoid().mean(0), found)

    def forward(self, images: Tensor, score_thr: Tensor) -> tuple[Tensor, ...]:
        detector, (height, width) = self.detector, images.shape[2:]
        corner = torch.stack([torch.scalar_tensor(side) for side in (width, height) * 2])
        step = size_divisor(detector)
        rows, columns = ((side + step - 1) // step * step - side for side in (height, width))
        padded = F.pad(images, (0, columns, 0, rows), value=detector.data_preprocessor.pad_value)
        maps = detector.extract_feat(padded)
        if hasattr(detector, "roi_head"):
            found = self._boxes(maps, corner, score_thr)
            return (*found, self._masks(maps, found)) if detector.with_mask else tuple(found)
        if isinstance(detector.bbox_head, YOLOXHead):
            return tuple(_yolox(detector.bbox_head, maps, score_thr))
        return tuple(_dense(detector.bbox_head, maps, corner, score_thr))
