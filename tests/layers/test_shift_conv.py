import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.layers.shift import NEIGHBORHOODS
from acshift_mm.layers.shift_conv import ShiftConv2d


def dense_kernel(layer):
    """Channel by channel: content that moves down is read by the tap above."""
    kernel = torch.zeros(layer.out_channels, layer.in_channels, 3, 3)
    for channel in range(layer.width):
        rows, columns = NEIGHBORHOODS["8c"][min(channel // (layer.width // 9), 8)]
        outer, inner = layer.weight[:, channel, 0, 0], layer.inner_weight[channel, :, 0, 0]
        kernel[:, :, 1 - rows, 1 - columns] += outer[:, None] * inner
    return kernel


@given(st.integers(9, 30), st.integers(1, 2), st.integers(1, 3), st.integers(1, 7), st.booleans())
def test_it_is_a_3x3_convolution_of_low_rank_taps(width, stride, dilation, side, channels_last):
    layer, x = ShiftConv2d(4, 5, stride, dilation, width=width), torch.randn(2, 4, side, 6)
    torch.nn.init.normal_(layer.bias)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    results = [layer(x), F.conv2d(x, dense_kernel(layer), layer.bias, stride, dilation, dilation)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(y.square().sum(), layer.parameters()) for y in results]
    torch.testing.assert_close(*gradients, atol=1e-2, rtol=1e-3)


def test_a_batch_without_rois_trains():
    layer = ShiftConv2d(4, 5)
    (y := layer(torch.zeros(0, 4, 7, 7))).sum().backward()
    assert y.shape == (0, 5, 7, 7) and not layer.inner_weight.grad.any()


@pytest.mark.parametrize("width", [8, 0, 0.5, "wide"])
def test_a_width_that_cannot_shift_is_refused(width):
    with pytest.raises(ValueError, match="at least 9"):
        ShiftConv2d(4, 4, width=width)
