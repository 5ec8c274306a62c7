"""The operators that a GPU gets, with real values on the CPU and with none on `meta`."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from acshift_mm.backbones.family import PRESETS
from acshift_mm.backbones.presets import build_backbone, preset
from acshift_mm.engine.health import BranchShares
from acshift_mm.layers import fused_adaptive
from acshift_mm.layers.adaptive import AdaptiveConv2d
from acshift_mm.layers.branches import AdaptiveLayer
from acshift_mm.layers.shift import Shift
from acshift_mm.ops.reshift import plain, shifted_conv
from benchmarks.launches import PEERS, measure
from tests.backbones.test_fast_paths import NETWORKS, OPTIONS, build, step
from tests.helpers import relative_error
from tests.layers.test_adaptive import branches, random_layer
from tests.layers.test_shift import OFFSETS, literal_shift

layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])
small = st.integers(1, 4)


@given(
    st.sampled_from(list(OFFSETS)),
    st.tuples(small, st.integers(1, 20), small, small),
    small,
    layouts,
)
def test_the_shift_equals_the_loop(gpu_path, neighborhood, shape, length, layout):
    x, grad = (
        torch.randn(shape).contiguous(memory_format=layout).requires_grad_(),
        torch.randn(shape),
    )
    ys = Shift(neighborhood, length)(x), literal_shift(x, neighborhood, length)
    assert torch.equal(*ys) and ys[0].is_contiguous(memory_format=layout)
    assert torch.equal(*(torch.autograd.grad(y, x, grad)[0] for y in ys))


@given(
    small, st.integers(1, 2), small, st.tuples(small, small, small), layouts, layouts, st.booleans()
)
def test_acnets_layer_equals_three_branches(
    gpu_path, monkeypatch, width, stride, dilation, size, layout, weight_layout, refolds
):
    monkeypatch.setattr(fused_adaptive, "_MOST_TO_HOLD", 0 if refolds else 2**20)
    layer = random_layer(width, width, stride, dilation).to(memory_format=weight_layout)
    x = torch.randn(size[0], width, *size[1:]).double().contiguous(memory_format=layout)
    leaves, ys = [x.requires_grad_(), *layer.parameters()], [layer(x), sum(branches(layer, x))]
    assert "Fused" in ys[0].grad_fn.name()
    torch.testing.assert_close(*ys)
    grad = torch.randn_like(ys[1])
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, grad) for y in ys))


@pytest.mark.parametrize("batch", [0, 2])
def test_acnets_layer_takes_groups_empty_batches_and_batched_gradients(batch):
    layer = AdaptiveConv2d(torch.nn.Conv2d(4, 4, 3, groups=2, bias=False)).double()
    for parameter in layer.parameters():
        parameter.data.normal_()
    x = torch.randn(batch, 4, 5, 5, dtype=torch.double, requires_grad=True)
    ys, leaves = [layer(x), AdaptiveLayer.forward(layer, x)], [x, *layer.parameters()]
    grads = torch.randn(3, *ys[0].shape, dtype=torch.double)
    for grad in (grads[0], grads) if batch else (grads[0],):
        options = dict(retain_graph=True, is_grads_batched=grad.ndim == 5)
        torch.testing.assert_close(*(torch.autograd.grad(y, leaves, grad, **options) for y in ys))


def test_a_hook_on_the_global_branch_is_called():
    layer, seen = random_layer(3, 3, 1), []
    layer.global_out.register_forward_hook(lambda _, inputs, y: seen.append(y.shape))
    layer(torch.randn(2, 3, 4, 4).double())
    assert seen == [(2, 3)]


@settings(max_examples=25)
@given(st.sampled_from(["acnet", "multi", "single"]), st.sampled_from(OPTIONS), layouts)
def test_backbones_keep_their_maps_gradients_and_statistics(gpu_path, name, options, layout):
    model = build(name, **options).double().train()
    twin, x = copy.deepcopy(model), torch.randn(3, 3, 37, 22).double()
    actual = step(model, x.contiguous(memory_format=layout))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch._C, "_len_torch_dispatch_stack", lambda: 1)  # As under a tracer.
        expected = step(twin, x)
    assert relative_error(actual, expected) < 1e-9
    assert all(maps.is_contiguous(memory_format=layout) for maps in actual[:2])


def test_shifted_convolutions_have_second_derivatives(gpu_path):
    model, results = build("multi").double(), []
    x = torch.randn(1, 3, 24, 24).double().requires_grad_()
    for path in (nullcontext, plain):
        with path():
            (grad,) = torch.autograd.grad(model(x)[-1].square().sum(), x, create_graph=True)
        results.append(torch.autograd.grad(grad.square().sum(), [x, model.layer1[0].conv2.weight]))
    assert relative_error(*results) < 1e-9


@pytest.mark.parametrize("name", NETWORKS)
def test_measuring_the_shares_under_autocast_changes_no_gradient(gpu_path, name):
    """PyTorch 2.1 would cache the casts that `measure` makes, without their gradients."""
    measured, x = build(name), torch.randn(4, 3, 32, 32)
    twin = copy.deepcopy(measured)
    BranchShares(measured).arm()
    for model in (measured, twin):
        with torch.autocast("cpu"):
            maps = model(x)
        sum(each.float().square().mean() for each in maps).backward()
    pairs = zip(measured.parameters(), twin.parameters(), strict=True)
    assert all(ours.grad.equal(theirs.grad) for ours, theirs in pairs)


@pytest.mark.parametrize("around_backward", [False, True])
@pytest.mark.parametrize("input_dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["acnet", "shift"])
def test_autocast_costs_only_rounding(gpu_path, kind, input_dtype, around_backward):
    shifted = torch.nn.Conv2d(10, 10, 1, bias=False)
    layers = [random_layer(10, 10, 1).float()] if kind == "acnet" else [Shift(), shifted]
    x = torch.randn(4, 10, 6, 5).add(1).to(input_dtype).requires_grad_()
    stage = layers[0] if kind == "acnet" else partial(shifted_conv, *layers)
    grad = torch.randn(4, 10, 6, 5).add(1).bfloat16()
    leaves = [x, *layers[-1].parameters()]
    with plain():
        expected = torch.autograd.grad(stage(x.float()), leaves, grad.float())
    with torch.autocast("cpu"):
        y = stage(x)
        with torch.autocast("cpu", enabled=around_backward):
            actual = torch.autograd.grad(y, leaves, grad)
    assert y.dtype == torch.bfloat16 and relative_error(actual, expected) < 0.02


@pytest.mark.parametrize("name", [name for name in PRESETS if "101" not in name])
def test_every_backbone_trains_on_meta(name):
    model = build_backbone(dict(preset(name), base_channels=8)).to("meta").train()
    maps = model(torch.empty(2, 3, 65, 96, device="meta"))
    assert [tuple(each.shape[2:]) for each in maps] == [(17, 24), (9, 12), (5, 6), (3, 3)]
    sum(each.mean() for each in maps).backward()
    assert all(p.grad.is_meta and p.grad.shape == p.shape for p in model.parameters())


@pytest.mark.skipif(torch.__version__ < "2.4", reason="needs finalizers on storages")
def test_operators_and_memory_stay_within_their_budgets():
    meters = {
        name: measure(name, (8, 3, 224, 224), torch.contiguous_format)
        for name in (*PEERS, "acnet_r50", "shift8c_r101")
    }
    resnet50, resnet101, acnet, shift = meters.values()
    assert len(acnet.operators) <= 2 * len(resnet50.operators)
    assert len(shift.operators) <= 1.5 * len(resnet101.operators)
    assert shift.peak <= resnet101.peak
