import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.engine import muon
from tests.helpers import relative_error


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 12))
def test_orthogonalizing_applies_the_polynomial_to_the_singular_values(seed, rows, columns):
    torch.manual_seed(seed)
    matrix = torch.randn(rows, columns, dtype=torch.float64)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / values.norm()
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    expected = left * values @ right * max(rows / columns, 1) ** 0.5
    torch.testing.assert_close(muon.orthogonalize(matrix), expected)


@pytest.mark.parametrize("size", [1e-8, 1e6])
def test_half_precision_changes_the_direction_little(size):
    matrix = size * torch.randn(32, 288)
    with torch.autocast("cpu"):
        half = muon.orthogonalize(matrix)
    assert 0 < relative_error([half], [muon.orthogonalize(matrix)]) < 0.03


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch 2.9")
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (16, 4, 1, 1)])
@pytest.mark.parametrize("decay", [0, 0.5])
def test_filters_move_as_pytorchs_muon_moves_their_matrix(shape, layout, decay):
    start = torch.randn(shape)
    filters = start.clone(memory_format=layout).requires_grad_()
    matrix = start.flatten(1).clone().requires_grad_()
    ours = muon.Muon([filters])
    ours.param_groups[0].update(lr=0.1, weight_decay=decay)
    theirs = torch.optim.Muon([matrix], lr=0.1, weight_decay=decay, momentum=0.9, ns_steps=3)
    for gradient in torch.randn(4, *shape):
        filters.grad, matrix.grad = gradient.clone(memory_format=layout), gradient.flatten(1)
        ours.step()
        theirs.step()
    torch.testing.assert_close(filters.flatten(1), matrix, atol=0.01, rtol=0)  # It uses bfloat16.
    assert (filters - start).abs().max() > 0.1


def test_layers_that_step_together_move_as_each_does_alone(monkeypatch):
    monkeypatch.setattr(muon, "cpu_has_bfloat16", lambda: False)
    start = [torch.randn(shape) for shape in [(8, 4, 3, 3), (8, 4), (8, 4, 3, 3), (8, 4)]]
    ours, theirs = ([each.clone().requires_grad_() for each in start] for _ in range(2))
    groups = [dict(params=[each], lr=0.01 * n) for n, each in enumerate(ours, 1)]
    together = muon.MuonAdamW(groups, weight_decay=0.3, muon_factor=1, narrowest=4)
    alone = muon.Muon(
        [dict(params=[each], lr=0.01 * n, weight_decay=0.3) for n, each in enumerate(theirs, 1)]
    )
    for _ in range(3):
        for power, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            one.grad = 10**power * torch.randn_like(one)
            other.grad = one.grad.clone()
        together.step()
        alone.step()
    torch.testing.assert_close(ours, theirs)


def test_hidden_layers_go_to_muon_and_the_rest_to_adamw(monkeypatch):
    monkeypatch.setattr(muon, "cpu_has_bfloat16", lambda: False)
    start = [torch.randn(shape) for shape in [(32, 32, 3, 3), (32,), (4, 64), (32, 32)]]
    ours, theirs = ([each.clone().requires_grad_() for each in start] for _ in range(2))
    groups = [dict(params=ours[:3]), dict(params=ours[3:], muon=False)]
    both = muon.MuonAdamW(groups, lr=0.01, weight_decay=0.3, muon_factor=4)
    parts = muon.Muon(theirs[:1]), torch.optim.AdamW(theirs[1:], lr=0.01, weight_decay=0.3)
    parts[0].param_groups[0].update(lr=0.04, weight_decay=0.3)
    for _ in range(3):
        for one, other in zip(ours, theirs, strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in (both, *parts):
            optimizer.step()
        both.load_state_dict(both.state_dict())
    torch.testing.assert_close(ours, theirs)
