import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from acshift_mm import make_adaptive
from acshift_mm.backbones.shrunk import replaceable
from acshift_mm.compress.shrink import moments
from acshift_mm.compress.shrink.fit import fit
from acshift_mm.layers.shift_conv import ShiftConv2d
from tests.helpers import awake, relative_error
from tests.layers.test_shift_conv import dense_kernel


class Chain(nn.Sequential):
    test_step = nn.Sequential.forward


def smooth_maps(channels, count=8):
    """Neighbouring pixels are alike and the mean is not 0, as in real feature maps."""
    return F.avg_pool2d(torch.randn(count, 2, channels, 17, 17).flatten(0, 1), 2, 1).split(2)


def of_rank(width, channels=32, **geometry):
    conv = nn.Conv2d(channels, channels, 3, **dict(padding=1) | geometry)
    conv.weight.data = dense_kernel(ShiftConv2d(channels, channels, width=width)).detach()
    return conv


@given(st.integers(1, 2), st.integers(1, 3), st.integers(1, 6))
def test_patches_are_unfolds_columns(stride, dilation, side):
    x = torch.randn(2, 3, side, 5)
    rows, columns = ((n - 1) // stride + 1 for n in (side, 5))
    places = torch.ones(2, rows, columns).nonzero(as_tuple=True)
    unfolded = F.unfold(x, 3, dilation, dilation, stride).view(2, 3, 9, -1)
    assert moments.patches(x, places, stride, dilation).equal(
        unfolded.permute(0, 3, 2, 1).reshape(-1, 27)
    )


@pytest.mark.parametrize("geometry", [{}, dict(stride=2), dict(dilation=2, padding=2)])
def test_a_convolution_that_shifts_can_express_is_recovered(geometry):
    net = Chain(of_rank(36, **geometry))
    (layer,) = fit(net, replaceable(net), [x + 1 for x in smooth_maps(32)], 0.01).values()
    unseen = torch.randn(2, 32, 9, 9)
    assert layer.width == 36
    assert relative_error([layer(unseen)], [net(unseen)]) < 0.1


def test_it_beats_the_svd_of_each_tap():
    net, maps = Chain(nn.Conv2d(32, 32, 3, padding=1, bias=False)), smooth_maps(32, 9)
    (layer,) = fit(net, replaceable(net), maps[1:], 0.5).values()
    u, s, v = torch.linalg.svd(net[0].weight.permute(2, 3, 0, 1))
    rank = layer.width // 9
    truncated = (u[..., :rank] * s[..., None, :rank]) @ v[..., :rank, :]
    by_svd = F.conv2d(maps[0], truncated.permute(2, 3, 0, 1), padding=1)
    ours, theirs = (relative_error([y], [net(maps[0])]) for y in (layer(maps[0]), by_svd))
    assert ours < 0.9 * theirs


@pytest.mark.parametrize("budget", [0.3, 0.5, 0.6])
def test_the_budget_holds_and_goes_where_the_error_is(budget):
    net = Chain(nn.Conv2d(64, 64, 3, padding=1), of_rank(36, 64))
    widths = [layer.width for layer in fit(net, replaceable(net), smooth_maps(64), budget).values()]
    dense, step = 2 * 9 * 64 * 64, 36 * 2 * 64
    assert budget * dense - step < sum(widths) * 2 * 64 <= budget * dense
    assert widths[0] > widths[1]


def test_acnets_other_branches_are_fitted_too():
    net, maps = awake(make_adaptive(Chain(of_rank(9)))), smooth_maps(32, 9)
    nn.init.normal_(net[0].self_weight[:3], std=0.5)
    net[0].self_weight.data[3:] = 0
    (layer,) = fit(net, replaceable(net), maps[1:], 0.01).values()
    ours, local = (relative_error([f(maps[0])], [net(maps[0])]) for f in (layer, net[0]._local))
    assert ours < 0.5 * local


def test_layers_that_are_idle_dead_or_cheap(capsys):
    net = Chain(nn.Conv2d(32, 32, 3, padding=1), nn.Conv2d(32, 1, 3, padding=1))
    layers = replaceable(net) | dict(idle=nn.Conv2d(32, 32, 3, padding=1))
    fitted = fit(net, layers, [zeros := torch.zeros(1, 32, 4, 4)], 0.5)
    assert list(fitted) == ["0"] and "stay: idle" in capsys.readouterr().out
    torch.testing.assert_close(fitted["0"](zeros), net[0](zeros))
