"""The bridge against compiled mmcv, through mmcv's own wrappers. `make test-classic` runs these."""

from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.compat import mmcv_ops
from tests.compat.test_bridge import kernel_or_skip, random_boxes

pytestmark = pytest.mark.skipif(mmcv_ops.in_use(), reason="needs compiled mmcv")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def assert_alike(op, tensors, *arguments, leaves=()):
    results = []
    module = import_module(f"mmcv.ops.{op[0]}")
    for extension in (module.ext_module, SimpleNamespace(**mmcv_ops.ops())):
        inputs = [
            t.to(DEVICE, copy=True).requires_grad_(i in leaves) for i, t in enumerate(tensors)
        ]
        with mock.patch.object(module, "ext_module", extension):
            y = getattr(module, op[1])(*inputs, *arguments)
            if leaves:
                y.backward(torch.linspace(-1, 2, y.numel(), device=DEVICE).view_as(y))
        results.append([y, *(inputs[i].grad for i in leaves)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def rois(count):
    return torch.cat([torch.randint(2, (count, 1)), random_boxes(count) - 3], 1)


@given(st.integers(1, 40), st.integers(0, 1), st.sampled_from(["linear", "gaussian", "naive"]))
def test_nms_and_soft_nms(count, offset, method):
    tensors = [random_boxes(count), 0.1 + torch.rand(count)]
    assert_alike(("nms", "nms"), tensors, 0.4, offset)
    assert_alike(("nms", "soft_nms"), tensors, 0.3, 0.5, 0.05, method, offset)


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 2), st.booleans())
def test_roi_align(count, size, samples, aligned):
    tensors, settings = (
        [torch.randn(2, 3, 11, 9), rois(count)],
        (size, 0.5, samples, "avg", aligned),
    )
    assert_alike(("roi_align", "roi_align"), tensors, *settings, leaves=[0])


def test_roi_pool():
    tensors = [torch.randn(2, 3, 11, 9), rois(20)]
    kernel_or_skip(lambda: assert_alike(("roi_pool", "roi_pool"), tensors, 3, 0.5, leaves=[0]))


def test_focal_loss():
    tensors, op = [torch.randn(9, 4), torch.randint(5, (9,))], ("focal_loss", "sigmoid_focal_loss")
    kernel_or_skip(lambda: assert_alike(op, tensors, 2.0, 0.25, None, "none", leaves=[0]))


@given(*[st.integers(1, 2)] * 4)
def test_deformable_convolutions(stride, dilation, groups, offset_groups):
    x, weight = torch.randn(2, 4, 7, 5), torch.randn(6, 4 // groups, 3, 3)
    size = (6 // stride + 1, 4 // stride + 1)
    offset, mask = (
        torch.randn(2, 18 * offset_groups, *size),
        torch.rand(2, 9 * offset_groups, *size),
    )
    settings = (stride, dilation, dilation, groups, offset_groups)
    assert_alike(("deform_conv", "deform_conv2d"), [x, offset, weight], *settings, leaves=range(3))
    op = ("modulated_deform_conv", "modulated_deform_conv2d")
    assert_alike(op, [x, offset, mask, weight, torch.randn(6)], *settings, leaves=range(5))
