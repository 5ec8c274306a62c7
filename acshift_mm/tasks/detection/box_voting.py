"""Box voting (Gidaris and Komodakis 2015): the boxes that NMS drops refine those that it keeps."""

from mmdet.models import Shared2FCBBoxHead
from mmdet.models.layers import multiclass_nms
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor

from ...tree import Settings

# Votes rise from zero at this IoU, so that a rounding error cannot make a box jump.
_LEAST_IOU = 0.5
_TINY = 1e-12


def vote(kept: Tensor, labels: Tensor, candidates: Tensor, scores: Tensor) -> Tensor:
    """Return each kept box as the mean of its class's candidates, weighted by score and overlap.

    Candidates vote whatever their score, so a score threshold moves no box.

    Args:
        kept: K×4, as x1, y1, x2, y2.
        labels: Their K classes.
        candidates: N×C×4, each RoI's box for each class.
        scores: N×C.
    """
    own, voters = kept[:, None], candidates.transpose(0, 1).index_select(0, labels)
    overlaps = bbox_overlaps(own, voters, eps=_TINY)[:, 0]
    weights = ((overlaps - _LEAST_IOU).relu() * scores.T.index_select(0, labels))[:, :, None]
    return kept + (weights * (voters - own)).sum(1) / weights.sum(1).clamp(min=_TINY)


@MODELS.register_module()
class VotingBBoxHead(Shared2FCBBoxHead):
    """``Shared2FCBBoxHead``, with the same weights and training, whose boxes vote after NMS."""

    def _predict_by_feat_single(
        self,
        roi: Tensor,
        cls_score: Tensor,
        bbox_pred: Tensor,
        img_meta: Settings,
        rescale: bool = False,
        rcnn_test_cfg: ConfigDict | None = None,
    ) -> InstanceData:
        inputs = roi, cls_score, bbox_pred, img_meta, rescale
        if rcnn_test_cfg is None or not len(roi):
            return super()._predict_by_feat_single(*inputs, rcnn_test_cfg)
        raw = super()._predict_by_feat_single(*inputs)  # Without a test config, it skips NMS.
        settings = rcnn_test_cfg.score_thr, rcnn_test_cfg.nms, rcnn_test_cfg.max_per_img
        kept, labels = multiclass_nms(raw.bboxes, raw.scores, *settings)
        candidates = raw.bboxes.unflatten(1, (-1, 4)).expand(-1, self.num_classes, -1)
        boxes = vote(kept[:, :4], labels, candidates, raw.scores[:, :-1])
        return InstanceData(bboxes=boxes, scores=kept[:, 4], labels=labels)
