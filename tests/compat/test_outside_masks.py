"""Detections that lie in an image's padding."""

import torch
from mmdet.models.roi_heads.mask_heads import fcn_mask_head
from mmdet.structures import DetDataSample

from acshift_mm.data.image_files import images_in
from acshift_mm.deploy.detection.onnx_detector import to_instances
from tests.helpers import cli, read_json


def test_masks_are_pasted_as_on_a_gpu():
    """A GPU samples the whole image for each mask, where a CPU takes a window."""
    outside = [[50, 5, 60, 15], [5, 40, 15, 50], [-20, 5, -9, 15], [5, -20, 15, -9]]
    boxes = torch.tensor([*outside, [5, 5, 15, 15], [35, 25, 45, 35]], dtype=torch.float)
    masks = torch.rand(len(boxes), 7, 7)
    sample = DetDataSample(metainfo=dict(ori_shape=(30, 40), scale_factor=(1, 1)))
    found = to_instances([boxes, torch.ones(6), torch.zeros(6), masks], sample, 0.5).masks
    expected, _ = fcn_mask_head._do_paste_mask(masks[:, None], boxes, 30, 40, skip_empty=False)
    assert torch.equal(found, expected >= 0.5)
    assert found.flatten(1).any(1).tolist() == [False] * 4 + [True] * 2


def test_they_are_scored_and_drawn(trained, shapes, tmp_path, monkeypatch):
    predict = fcn_mask_head.FCNMaskHead._predict_by_feat_single

    def with_the_first_outside(self, bboxes, **others):
        bboxes[0] += 1000
        return predict(self, bboxes=bboxes, **others)

    monkeypatch.setattr(
        fcn_mask_head.FCNMaskHead, "_predict_by_feat_single", with_the_first_outside
    )
    model = trained / "epoch_12.pth"
    assert cli("test", model, "--data-root", shapes, "--work-dir", tmp_path / "test") == 0
    assert cli("infer", model, images_in(shapes)[0], "--score-thr", 0, "--out-dir", tmp_path) == 0
    assert read_json(tmp_path / "predictions.json")[0]["objects"][0]["bbox"][0] > 500
