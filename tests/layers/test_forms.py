"""The other forms, each against a loop over its equation."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.backbones.block import conv
from acshift_mm.layers.adaptive import AdaptiveConv2d
from acshift_mm.layers.generalized import GeneralizedConv2d
from acshift_mm.layers.local_degrees import PixelConv2d, PositionConv2d

ALL = ("self", "local", "global")
sizes, steps = st.integers(1, 5), st.integers(1, 2)
subsets = st.sampled_from([ALL, ALL[:2], ALL[1:], ALL[::2], ALL[1:2]])


def randomized(layer):
    for tensor in layer.double().parameters():
        tensor.data.normal_(std=0.5)
    return layer


def assert_same(layer, x, actual, expected):
    torch.testing.assert_close(actual, expected)
    leaves, grad = [x, *layer.parameters()], torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, leaves, grad) for y in (actual, expected)))


def assert_follows(layer, height, width, stride, at):
    """``at(x, row, column)`` is the output above that input position of one image."""
    x = torch.randn(2, 3, height, width, dtype=torch.double, requires_grad=True)
    rows, columns = range(0, height, stride), range(0, width, stride)
    values = [at(image, i, j) for image in x for i in rows for j in columns]
    expected = torch.stack(values).view(2, len(rows), len(columns), -1).movedim(3, 1)
    assert_same(layer, x, layer(x), expected)


def neighbours(x, i, j, step=1):
    for a, b in itertools.product(range(3), range(3)):
        row, column = i + step * (a - 1), j + step * (b - 1)
        if 0 <= row < x.shape[1] and 0 <= column < x.shape[2]:
            yield a, b, x[:, row, column]


def term(layer, branch, x, i, j):
    if branch == "self":
        return layer.gain * (layer.self_weight @ x[:, i, j])
    if branch == "local":
        return sum(layer.weight[:, :, a, b] @ value for a, b, value in neighbours(x, i, j))
    return layer.gain * layer.global_out(layer.global_in(x.mean((1, 2))).relu())


@given(sizes, sizes, steps, subsets, st.booleans())
def test_ablations(height, width, stride, branches, fixed):
    layer = randomized(AdaptiveConv2d(conv(3, 4, 3, stride), None, branches, fixed))

    def at(x, i, j):
        degrees = [1] * len(branches) if fixed else len(branches) * layer.logits.softmax(0)
        return sum(d * term(layer, b, x, i, j) for d, b in zip(degrees, branches, strict=True))

    assert_follows(layer, height, width, stride, at)
    counts = {"self": 12, "local": 108, "global": 16 + 20}
    expected = sum(counts[branch] + (not fixed) for branch in branches)
    assert sum(p.numel() for p in layer.parameters()) == expected


@given(sizes, sizes, steps)
def test_position(height, width, stride):
    size = [-(-side // stride) for side in (height, width)]
    layer = randomized(PositionConv2d(conv(3, 4, 3, stride), None, ALL, size))

    def at(x, i, j):
        degrees = 3 * layer.logits[:, i // stride, j // stride].softmax(0)
        return sum(d * term(layer, b, x, i, j) for d, b in zip(degrees, ALL, strict=True))

    assert_follows(layer, height, width, stride, at)


def test_position_logits_are_resized():
    layer = PositionConv2d(conv(3, 4, 3), None, ALL, (1, 2))
    layer.logits.data[2] = torch.tensor([0.0, 4])
    gamma = layer.degrees(layer.outputs(torch.randn(1, 3, 2, 4)))["global"]
    logits = torch.tensor([0.0, 1, 3, 4]).expand(2, 4)
    torch.testing.assert_close(gamma, 3 * logits.exp() / (2 + logits.exp()))


@given(sizes, sizes, steps)
def test_pixel(height, width, stride):
    layer = randomized(PixelConv2d(conv(3, 4, 3, stride)))

    def at(x, i, j):
        local, far = (term(layer, branch, x, i, j) for branch in ALL[1:])
        joined = torch.cat([local, far]) / layer.gain.square().mean().sqrt()
        return local + (layer.gate_out @ (layer.gate_in @ joined).relu()).sigmoid() * far

    assert_follows(layer, height, width, stride, at)


def gated(layer, terms):
    degrees = {}
    if layer.learned:
        hidden = (torch.cat(list(terms.values())) @ layer.gate_in.flatten(0, 1)).relu()
        degrees = dict(zip(layer.learned, 2 * (hidden @ layer.gate_out).sigmoid(), strict=True))
    return sum(degrees.get(branch, 1) * value for branch, value in terms.items())


@given(sizes, sizes, steps, steps, subsets, st.booleans())
def test_generalized(height, width, stride, step, branches, fixed):
    layer = randomized(GeneralizedConv2d(3, 4, stride, step, branches, fixed))

    def at(x, i, j):
        cells = F.adaptive_avg_pool2d(x, 4).flatten(1).T
        sums = {
            "self": x[:, i, j],
            "local": sum(layer.zeta[:, 0, a, b] * v for a, b, v in neighbours(x, i, j, step)),
            "global": sum(xi * v for xi, v in zip(layer.xi.flatten(1).T, cells, strict=True)),
        }
        return gated(layer, {branch: sums[branch] @ layer.map(branch) for branch in branches})

    assert_follows(layer, height, width, stride, at)


def test_encodings_are_stored_or_even():
    first, second, x = GeneralizedConv2d(3, 4), GeneralizedConv2d(3, 4), torch.randn(1, 3, 5, 5)
    second.load_state_dict(first.state_dict())
    assert first(x).equal(second(x))
    plain = GeneralizedConv2d(3, 4, position_encoding=False)
    assert plain.zeta.unique().tolist() == pytest.approx([1 / 9])
    assert plain.xi.unique().tolist() == [1 / 16]
