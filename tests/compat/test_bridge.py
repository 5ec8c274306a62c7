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
    return 0 * image[:, 0, 0] + sum(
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


def kernel_or_skip(call):
    """Compiled mmcv has some kernels for CUDA only."""
    try:
        return call()
    except RuntimeError as error:
        if "implementation for device cpu not found" not in str(error):
            raise
        pytest.skip("compiled mmcv has no CPU kernel for this op")


def assert_same_gradients(actual, expected, leaves):
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    grad = torch.randn_like(actual)
    gradients = (torch.autograd.grad(y, leaves, grad) for y in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@given(st.integers(1, 15), st.integers(0, 1), st.sampled_from(["linear", "gaussian", "naive"]))
def test_soft_nms(count, offset, method):
    boxes, scores = random_boxes(count), 0.2 + torch.rand(count)
    left, expected = dict(enumerate(scores.tolist())), {}
    while left:
        best = max(left, key=left.get)
        expected[best] = left.pop(best)
        for i in left:
            overlap = iou(boxes[i].tolist(), boxes[best].tolist(), offset)
            if method == "gaussian":
                left[i] *= math.exp(-(overlap**2) / 0.5)
            elif overlap >= 0.3:
                left[i] *= 1 - overlap if method == "linear" else 0
        left = {i: score for i, score in left.items() if score >= 0.1}
    detections, kept = mmcv.ops.soft_nms(boxes, scores, 0.3, 0.5, 0.1, method, offset)
    assert kept.tolist() == list(expected)
    assert detections[:, 4].tolist() == pytest.approx(list(expected.values()), abs=1e-5)


def test_roi_pool():
    x = torch.randn(2, 3, 10, 10, requires_grad=True)
    x1, y1, x2, y2 = 3.3, 1.2, 16.1, 14.6
    actual = kernel_or_skip(
        lambda: mmcv.ops.RoIPool(2, 0.5)(x, torch.tensor([[1, x1, y1, x2, y2]]))
    )

    def span(low, high, index):
        size = (high + 1 - low) / 4
        return slice(math.floor(low / 2 + index * size), math.ceil(low / 2 + (index + 1) * size))

    cells = [x[1, :, span(y1, y2, i), span(x1, x2, j)].amax((1, 2)) for i in (0, 1) for j in (0, 1)]
    assert_same_gradients(actual, torch.stack(cells, 1).view(1, 3, 2, 2), x)


def test_focal_loss_equals_mmdets_plain_form():
    from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

    logits, target = torch.randn(6, 3, requires_grad=True), torch.tensor([0, 1, 2, 3, 3, 1])
    actual = kernel_or_skip(
        lambda: mmcv.ops.sigmoid_focal_loss(logits, target, 1.5, 0.25, None, "none")
    )
    one_hot = torch.eye(4)[target, :3]
    expected = py_sigmoid_focal_loss(logits, one_hot, None, 1.5, 0.25, reduction="none")
    assert_same_gradients(actual, expected, logits)


@pytest.mark.parametrize("modulated", [False, True])
def test_deformable_convolution(modulated):
    x, weight = torch.randn(1, 2, 5, 5), torch.randn(3, 2, 3, 3)
    offset, mask, bias = torch.rand(1, 18, 3, 3) - 0.5, torch.rand(1, 9, 3, 3), torch.randn(3)
    leaves = [x, offset, *([mask, weight, bias] if modulated else [weight])]
    for leaf in leaves:
        leaf.requires_grad_()
    op = mmcv.ops.modulated_deform_conv2d if modulated else mmcv.ops.deform_conv2d
    actual, expected = op(*leaves, 2, 1), torch.zeros(1, 3, 3, 3)
    for i, j, tap in itertools.product(range(3), range(3), range(9)):
        y = 2 * i - 1 + tap // 3 + offset[0, 2 * tap, i, j]
        z = 2 * j - 1 + tap % 3 + offset[0, 2 * tap + 1, i, j]
        sample = bilinear(x[0], y, z) * (mask[0, tap, i, j] if modulated else 1)
        expected[0, :, i, j] += weight.flatten(2)[:, :, tap] @ sample
    assert_same_gradients(actual, expected + modulated * bias[:, None, None], leaves)


@bridge_only
def test_deformable_attention():
    from mmcv.ops import multi_scale_deform_attn as attention

    shapes, starts = torch.tensor([[3, 2], [1, 2]]), torch.tensor([0, 6])
    leaves = [torch.rand(s) for s in ((1, 8, 2, 4), (1, 3, 2, 2, 2, 2), (1, 3, 2, 2, 2))]
    value, locations, weights = (leaf.requires_grad_() for leaf in leaves)
    function = attention.MultiScaleDeformableAttnFunction
    actual = function.apply(value, shapes, starts, locations, weights, 64)
    expected = attention.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)
    assert_same_gradients(actual, expected, leaves)
