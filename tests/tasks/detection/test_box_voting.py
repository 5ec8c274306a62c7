"""Box voting, against a loop over its rule and against mmdet's head without it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models import Shared2FCBBoxHead
from mmengine.config import ConfigDict
from mmengine.registry import init_default_scope
from torchvision.ops import box_iou

from acshift_mm.tasks.detection.box_voting import VotingBBoxHead, vote


def clustered(*shape):
    return torch.tensor([20.0, 30, 60, 80]) + 6 * torch.randn(*shape, 4).clamp(-2, 2)


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 3))
def test_a_box_becomes_the_weighted_mean_of_its_class(seed, rois, classes):
    torch.manual_seed(seed)
    candidates, scores = clustered(rois, classes), torch.rand(rois, classes)
    rows, labels = torch.randint(rois, (4,)), torch.randint(classes, (4,))
    voted = vote(kept := candidates[rows, labels], labels, candidates, scores)
    for box, label, actual in zip(kept, labels, voted, strict=True):
        total, weights = 0, 0
        for other, score in zip(candidates[:, label], scores[:, label], strict=True):
            weight = score * max(box_iou(box[None], other[None]).item() - 0.5, 0)
            total, weights = total + weight * other, weights + weight
        torch.testing.assert_close(actual, total / weights, atol=1e-3, rtol=0)


def test_a_box_without_an_area_stays():
    flat = torch.tensor([[5.0, 9, 5, 9]])
    assert vote(flat, torch.tensor([0]), flat[None], torch.ones(1, 1)).equal(flat)


def detect(kind, agnostic, rois=30, score_thr=0.0):
    init_default_scope("mmdet")
    head = kind(in_channels=1, fc_out_channels=1, num_classes=3, reg_class_agnostic=agnostic)
    torch.manual_seed(0)
    boxes = torch.cat([torch.zeros(rois, 1), clustered(rois)], 1)
    outputs = torch.randn(rois, 4), torch.randn(rois, 4 if agnostic else 12)
    meta = dict(img_shape=(100, 100), scale_factor=(0.5, 0.25))
    cfg = ConfigDict(score_thr=score_thr, nms=dict(type="nms", iou_threshold=0.5), max_per_img=50)
    return head.predict_by_feat([boxes], *([each] for each in outputs), [meta], cfg, True)[0]


@pytest.mark.parametrize("agnostic", [True, False])
def test_only_the_corners_differ_from_mmdets_head(agnostic):
    ours, theirs = detect(VotingBBoxHead, agnostic), detect(Shared2FCBBoxHead, agnostic)
    assert ours.labels.equal(theirs.labels) and ours.scores.equal(theirs.scores)
    overlaps = box_iou(ours.bboxes, theirs.bboxes).diagonal()
    assert 0.5 < overlaps.min() < 0.99


def test_a_score_threshold_moves_no_box():
    everything, best = detect(VotingBBoxHead, True), detect(VotingBBoxHead, True, score_thr=0.4)
    assert 0 < len(best) < len(everything)
    torch.testing.assert_close(best.bboxes, everything.bboxes[: len(best)])


@pytest.mark.parametrize("settings", [dict(rois=0), dict(score_thr=1.0)])
def test_nothing_is_found(settings):
    found = detect(VotingBBoxHead, True, **settings)
    assert found.bboxes.shape == (0, 4) and found.labels.shape == found.scores.shape == (0,)
