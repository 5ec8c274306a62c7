import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.backbones.block import conv
from acshift_mm.layers import fused_adaptive
from acshift_mm.layers.adaptive import AdaptiveConv2d
from acshift_mm.layers.branches import AdaptiveLayer
from tests.helpers import awake, relative_error

small = st.integers(1, 5)


def branches(layer, x):
    """Equation 1, one branch at a time."""
    alpha, beta, gamma = 3 * layer.logits.exp() / layer.logits.exp().sum()
    gain, stride, dilation = layer.gain.view(1, -1, 1, 1), layer.conv.stride, layer.conv.dilation
    own = gain * F.conv2d(x, layer.self_weight[:, :, None, None], stride=stride)
    local = F.conv2d(x, layer.weight, None, stride, dilation, dilation)
    pooled = F.adaptive_avg_pool2d(x, 1).flatten(1) / layer.input_scale
    far = layer.global_out(layer.global_in(pooled).relu())[:, :, None, None].expand_as(local)
    return alpha * own, beta * local, gamma * far * gain * layer.input_scale


def random_layer(inputs, outputs, stride, dilation=1):
    layer = AdaptiveConv2d(conv(inputs, outputs, 3, stride, dilation)).double()
    for tensor in layer.parameters():
        tensor.data.normal_()
    layer.input_scale.fill_(0.7)
    return layer


@given(small, small, st.integers(1, 2), st.integers(1, 3), small, st.integers(1, 9))
def test_values_and_gradients_equal_three_branches(inputs, outputs, stride, dilation, h, w):
    layer = random_layer(inputs, outputs, stride, dilation)
    x = torch.randn(2, inputs, h, w, dtype=torch.double, requires_grad=True)
    actual, expected = layer(x), sum(branches(layer, x))
    torch.testing.assert_close(actual, expected)
    leaves, grad = [x, *layer.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, leaves, grad), torch.autograd.grad(expected, leaves, grad)
    )


@given(st.sampled_from([16, 32]), st.sampled_from([16, 32]), small, st.booleans())
def test_bfloat16_is_near_three_branches(inputs, outputs, width, channels_last):
    layer = awake(AdaptiveConv2d(conv(inputs, outputs, 3)))
    layout = torch.channels_last if channels_last else torch.contiguous_format
    x = torch.randn(3, inputs, 4, width).bfloat16().to(memory_format=layout).requires_grad_()
    with torch.no_grad():
        layer.global_in.bias += 5  # Rounding would put some units on the ReLU's other side.
    with torch.autocast("cpu"):
        actual = layer.to(memory_format=layout)(x)
    expected, grad = sum(branches(layer, x.float())), 1 + torch.randn_like(actual)
    leaves = [x, layer.weight, layer.self_weight, layer.global_in.weight, layer.global_out.weight]
    results = [[y, *torch.autograd.grad(y, leaves, grad.to(y))] for y in (actual, expected)]
    assert relative_error(*results) < 0.02


def test_a_fresh_layer_is_its_convolution():
    layer, x = AdaptiveConv2d(conv(4, 6, 3)), torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(layer(x), F.conv2d(x, layer.weight, padding=1))


def test_shares_are_the_branches_sizes():
    layer, x = random_layer(3, 4, 2), torch.randn(2, 3, 7, 7, dtype=torch.double)
    sizes = torch.stack([y.norm() for y in branches(layer, x)])
    torch.testing.assert_close(layer.measure(x)[0].double(), sizes / sizes.sum(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("most_to_hold", [0, 2**20])
def test_a_kernel_held_or_folded_anew_has_the_gradients_of_three_branches(
    most_to_hold, monkeypatch
):
    monkeypatch.setattr(fused_adaptive, "_MOST_TO_HOLD", most_to_hold)
    layer = awake(AdaptiveConv2d(torch.nn.Conv2d(3, 3, 3, padding=1, bias=False))).double()
    x, results = torch.randn(2, 3, 5, 4, dtype=torch.float64, requires_grad=True), []
    inputs = [x, *layer.parameters()]
    for forward in (AdaptiveConv2d.forward, AdaptiveLayer.forward):
        loss = forward(layer, forward(layer, x)).pow(3).sum()  # As with shared weights.
        plain = torch.autograd.grad(loss, inputs, retain_graph=True)
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        results.append([plain, torch.autograd.grad(sum(g.square().sum() for g in first), inputs)])
    torch.testing.assert_close(*results)
