"""Layers, backbones and the bridged ops give the CPU's values and gradients."""

import copy

import mmcv.ops
import pytest
import torch
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction

from acshift_mm.compat import mmcv_ops
from acshift_mm.layers.shift import Shift
from tests.backbones.test_fast_paths import NETWORKS, build, step
from tests.compat.test_bridge import random_boxes
from tests.helpers import relative_error

LAYOUTS = [torch.contiguous_format, torch.channels_last]


@pytest.fixture(autouse=True)
def all_digits():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def rois():
    return torch.cat([torch.randint(2, (12, 1)), random_boxes(12)], 1)


def scored_boxes():
    return [random_boxes(30), torch.randperm(30) / 30 + 0.1]


def deformable():
    return [torch.randn(2, 4, 5, 5), torch.randn(2, 18, 3, 3), torch.randn(3, 4, 3, 3)]


# The function, its tensors, and those of them that have gradients.
OPS = dict(
    nms=lambda: (lambda *t: mmcv.ops.nms(*t, 0.3)[0], scored_boxes(), ()),
    soft_nms=lambda: (lambda *t: mmcv.ops.soft_nms(*t)[0], scored_boxes(), ()),
    roi_align=lambda: (mmcv.ops.RoIAlign(3, 0.5), [torch.randn(2, 3, 11, 9), rois()], (0,)),
    roi_pool=lambda: (mmcv.ops.RoIPool(3, 0.5), [torch.randn(2, 3, 11, 9), rois()], (0,)),
    focal_loss=lambda: (
        mmcv.ops.sigmoid_focal_loss,
        [torch.randn(9, 4), torch.arange(9) % 5],
        (0,),
    ),
    deform_conv=lambda: (mmcv.ops.deform_conv2d, deformable(), (0, 1, 2)),
    modulated_deform_conv=lambda: (
        lambda x, offset, weight, mask: mmcv.ops.modulated_deform_conv2d(x, offset, mask, weight),
        [*deformable(), torch.rand(2, 9, 3, 3)],
        (0, 1, 2, 3),
    ),
    deform_attention=lambda: (
        lambda *t: MultiScaleDeformableAttnFunction.apply(*t, 64),
        [torch.rand(1, 8, 2, 4), torch.tensor([[3, 2], [1, 2]]), torch.tensor([0, 6])]
        + [torch.rand(1, 3, 2, 2, 2, 2), torch.rand(1, 3, 2, 2, 2)],
        (0, 3, 4),
    ),
)


@pytest.mark.skipif(not mmcv_ops.in_use(), reason="mmcv is compiled here")
@pytest.mark.parametrize("name", OPS)
def test_a_bridged_op(name, device):
    (op, tensors, leaves), results = OPS[name](), []
    for place in (device, "cpu"):
        inputs = [t.to(place, copy=True).requires_grad_(i in leaves) for i, t in enumerate(tensors)]
        y = op(*inputs)
        if leaves:
            y.backward(torch.linspace(-1, 2, y.numel(), device=place).view_as(y))
        assert y.device == inputs[0].device and y.any()
        results.append([y.cpu(), *(inputs[i].grad.cpu() for i in leaves)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("name", NETWORKS)
def test_a_backbone(name, layout, device, request):
    """In float64, so that rounding puts no value on the other side of a ReLU's kink."""
    model, x = build(name).double().train(), torch.randn(3, 3, 37, 50).double()
    expected = step(copy.deepcopy(model), x)
    request.getfixturevalue("gpu_path")
    actual = step(model.to(device, memory_format=layout), x.to(device, memory_format=layout))
    assert relative_error([each.cpu() for each in actual], expected) < 1e-8


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize("neighborhood, length", [("4c", 1), ("8c", 2)])
def test_the_shift_is_exact(neighborhood, length, layout, dtype, device, request):
    if (device, dtype) == ("cpu", torch.float16) and torch.__version__ < "2.3":
        pytest.skip("needs PyTorch 2.3 on a CPU")
    shift, x = Shift(neighborhood, length), torch.randn(2, 64, 14, 9).to(dtype)
    expected = shift(x)
    request.getfixturevalue("gpu_path")
    actual = shift(x.to(device, memory_format=layout))
    assert actual.cpu().equal(expected) and actual.is_contiguous(memory_format=layout)
