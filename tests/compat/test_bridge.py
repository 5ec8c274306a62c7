"""mmcv's own wrappers against literal loops. They run on the bridge, or on compiled mmcv."""

import itertools
import math
from pathlib import Path

import mmcv.ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.compat import explained_imports, mmcv_ops

bridge_only = pytest.mark.skipif(not mmcv_ops.in_use(), reason="mmcv is compiled here")


def random_boxes(count, extent=20.0):
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * extent / 2], 1)


def iou(a, b, offset):
    def area(x1, y1, x2, y2):
        return max(x2 - x1 + offset, 0) * max(y2 - y1 + offset, 0)

    common = area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:]))
    return common / (area(*a) + area(*b) - common)


@given(st.integers(1, 25), st.integers(0, 1), st.sampled_from([0.2, 0.5]))
def test_nms(count, offset, threshold):
    boxes, scores, kept = random_boxes(count), torch.rand(count), []
    for i in scores.argsort(descending=True).tolist():
        if all(iou(boxes[i].tolist(), boxes[k].tolist(), offset) <= threshold for k in kept):
            kept.append(i)
    assert mmcv.ops.nms(boxes, scores, threshold, offset)[1].tolist() == kept


def bilinear(image, y, x):
    top, left = math.floor(y), math.floor(x)
    corners = itertools.product((top, top + 1), (left, left + 1))
    return sum(
        (1 - abs(y - i)) * (1 - abs(x - j)) * image[:, i, j]
        for i, j in corners
        if 0 <= i < image.shape[1] and 0 <= j < image.shape[2]
    )


def test_roi_align_values_and_gradients():
    x = torch.randn(2, 3, 12, 12, requires_grad=True)
    x1, y1, x2, y2 = 3.0, 2.4, 17.0, 15.5
    actual = mmcv.ops.RoIAlign(2, 0.5, 2)(x, torch.tensor([[1, x1, y1, x2, y2]]))
    rows = [(y1 + (y2 - y1) * (i + 0.5) / 4) / 2 - 0.5 for i in range(4)]
    columns = [(x1 + (x2 - x1) * (j + 0.5) / 4) / 2 - 0.5 for j in range(4)]
    samples = torch.stack([bilinear(x[1], i, j) for i in rows for j in columns], 1)
    expected = torch.nn.functional.avg_pool2d(samples.view(1, 3, 4, 4), 2)
    torch.testing.assert_close(actual, expected)
    grad = torch.randn_like(actual)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, grad) for y in (actual, expected)))


@bridge_only
def test_roi_align_takes_channels_last_and_bfloat16():
    x, rois = torch.randn(1, 3, 9, 9), torch.tensor([[0, 1.0, 1, 7, 8]])
    align = mmcv.ops.RoIAlign(3)
    expected = align(x, rois)
    last = x.contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(align(last, rois), expected)
    torch.testing.assert_close(align(x.bfloat16(), rois).float(), expected, atol=0.02, rtol=0)


@bridge_only
def test_a_missing_op_is_named():
    with pytest.raises(NotImplementedError, match="'box_iou_rotated'.*conda-forge"):
        mmcv.ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
    with pytest.raises(NotImplementedError, match="pool_mode='max'"):
        mmcv.ops.RoIAlign(2, pool_mode="max")(torch.ones(1, 1, 4, 4), torch.ones(1, 5))


def test_the_bridge_steps_aside_for_a_compiled_module():
    compiled = list(Path(mmcv.__file__).parent.glob("_ext*"))
    assert mmcv_ops.in_use() == (not compiled)


def test_missing_libgl_gets_one_line():
    with pytest.raises(ImportError, match="^[^\n]*opencv-python-headless$"), explained_imports():
        raise ImportError("libGL.so.1: cannot open shared object file")
