import itertools

import torch
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.layers.shift import Shift, concatenate

FOUR = [(1, 0), (0, -1), (-1, 0), (0, 1)]
EIGHT = [(1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1), (0, 1)]
OFFSETS = {
    "4c": [*FOUR, (0, 0)],
    "8c": [*EIGHT, (0, 0)],
    "4c-no-origin": FOUR,
    "8c-no-origin": EIGHT,
    "none": [(0, 0)],
}


def literal_shift(x, neighborhood, step=1):
    offsets = OFFSETS[neighborhood]
    channels, height, width = x.shape[1:]
    group, y = channels // len(offsets), 0 * x  # Has a gradient where nothing is copied.
    for c, i, j in itertools.product(range(channels), range(height), range(width)):
        down, right = offsets[c // group] if c < group * len(offsets) else (0, 0)
        if 0 <= i + step * down < height and 0 <= j + step * right < width:
            y[:, c, i + step * down, j + step * right] = x[:, c, i, j]
    return y


@given(
    st.sampled_from(list(OFFSETS)),
    st.tuples(st.integers(0, 2), st.integers(1, 20), st.integers(1, 4), st.integers(1, 4)),
    st.integers(1, 3),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_values_and_gradients_equal_the_loop(neighborhood, shape, step, layout):
    x = torch.randn(shape).contiguous(memory_format=layout).requires_grad_()
    actual, expected = Shift(neighborhood, step)(x), literal_shift(x, neighborhood, step)
    assert actual.equal(expected)
    assert concatenate(x, *Shift(neighborhood, step).channel_moves(x)).equal(expected)
    assert actual.is_contiguous(memory_format=layout)
    grad = torch.randn(shape)
    assert torch.autograd.grad(actual, x, grad)[0].equal(torch.autograd.grad(expected, x, grad)[0])


def test_the_first_group_moves_down():
    x = torch.zeros(1, 5, 3, 3)
    x[0, 0, 1, 1] = 1
    assert Shift()(x)[0, 0].nonzero().tolist() == [[2, 1]]
