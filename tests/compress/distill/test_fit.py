import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from acshift_mm import ACNetResNet, ShiftResNet
from acshift_mm.backbones.resnet import PlainResNet
from acshift_mm.compress.distill import ridge
from acshift_mm.compress.distill.channels import choose_channels, select
from acshift_mm.compress.distill.fit import _unshifted, fit, fit_block, transplant
from acshift_mm.compress.distill.model import Distiller, mixed
from acshift_mm.layers.shift import NEIGHBORHOODS, Shift
from tests.helpers import as_if_trained, relative_error

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture
def no_gradients():
    with torch.no_grad():
        yield


@given(st.integers(1, 6), st.integers(1, 4), st.integers(0, 99))
def test_with_positive_targets_it_is_numpys_ridge(inputs, outputs, seed):
    torch.manual_seed(seed)
    x, target = torch.randn(50, inputs) + 2, torch.rand(50, outputs) + 1
    added = torch.randn(50, outputs)
    weights, bias = ridge.ridge_before_relu(x, target, added)
    spread = 50 * x.numpy().var(0)
    penalty = np.diag(np.sqrt(ridge._PENALTY * (spread + 0.1 * spread.mean())))
    design = np.block([[x.numpy(), np.ones((50, 1))], [penalty, np.zeros((inputs, 1))]])
    wanted = np.vstack([(target - added).numpy(), np.zeros((inputs, outputs))])
    expected = np.linalg.lstsq(design, wanted, rcond=None)[0]
    assert np.allclose(torch.cat([weights, bias[None]]), expected, atol=1e-3)


def test_what_the_relu_hides_does_not_count():
    x = torch.randn(4000, 6)
    linear = x @ torch.randn(6, 3)
    target = torch.where(linear > 0, linear, -50 * torch.rand(4000, 3))
    weights, bias = ridge.ridge_before_relu(x, target, None)
    assert relative_error([(x @ weights + bias).relu()], [linear.relu()]) < 0.1


def test_dead_and_repeated_channels_are_solved():
    x = torch.randn(100, 1) * torch.tensor([0.0, 1, 1])
    for inputs in (x, 0 * x):
        assert ridge.ridge_before_relu(inputs, x, None)[0].isfinite().all()


def test_solved_norms_give_the_same_in_training():
    layers = [
        (nn.Conv2d(n, 4, 1, bias=False), nn.BatchNorm2d(4).eval(), torch.rand(8, n, 9, 9))
        for n in (3, 5)
    ]
    target = 9 + sum(F.conv2d(x, torch.randn(4, x.shape[1], 1, 1)) for _, _, x in layers)
    ridge.solve(layers, target)
    frozen = sum(norm(conv(x)) for conv, norm, x in layers)
    assert relative_error([frozen - 9], [target - 9]) < 0.05
    assert relative_error([sum(n.train()(c(x)) for c, n, x in layers)], [frozen]) < 1e-3


@given(st.sampled_from(list(NEIGHBORHOODS)), st.integers(1, 20))
def test_unshifting_is_undone_by_the_shift(neighborhood, channels):
    shift, x = Shift(neighborhood), torch.randn(2, channels, 5, 6)
    inside = (..., slice(1, -1), slice(1, -1))
    assert torch.allclose(shift(_unshifted(shift, x))[inside], x[inside], atol=1e-5)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=3), st.integers(0, 99))
def test_each_selected_input_lowers_the_least_squares_error_most(room, seed):
    torch.manual_seed(seed)
    x, y, chosen = torch.randn(40, 3 * len(room)).double(), torch.randn(40, 2).double(), []

    def error(candidate):
        return np.linalg.lstsq(x[:, [*chosen, candidate]], y, rcond=None)[1].sum()

    for _ in range(sum(room)):
        used = [index // 3 for index in chosen]
        free = (n for n in range(x.shape[1]) if used.count(n // 3) < room[n // 3])
        chosen.append(min(set(free) - set(chosen), key=error))
    assert select(x.T @ x, x.T @ y, room).tolist() == sorted(chosen)


def test_a_channel_that_matters_is_kept_in_every_group():
    inputs = torch.randn(8, 5, 12, 12)
    targets = F.conv2d(inputs[:, 3:4], 1 + torch.rand(5, 1, 3, 3), padding=1)
    assert choose_channels(Shift("4c"), inputs, targets, False)[0].tolist() == [3] * 5


def test_a_target_goes_where_two_shifts_reach_it():
    shift, inputs = Shift("4c"), torch.randn(8, 1, 12, 12) * torch.eye(5)[0, :, None, None]
    scrambled = torch.tensor([2, 0, 4, 1, 3])
    targets = shift(shift(inputs[:, [0] * 5]))[:, scrambled]
    assert choose_channels(shift, inputs, targets, True)[1].equal(scrambled.argsort())


def test_a_block_that_shifts_can_express_is_recovered(monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTY", 1e-6)
    monkeypatch.setattr(ridge, "_PASSES", 200)
    source = as_if_trained(PlainResNet(50, base_channels=10)).layer1[1]
    mask = torch.zeros(10, 3, 3)
    for channel, (row, column) in enumerate([(1, 1), (0, 1), (1, 0), (2, 1), (1, 2)] * 2):
        mask[channel, row, column] = 3
    source.conv2.weight *= mask
    block = ShiftResNet(50, multi_shift=False, base_channels=10).layer1[1].eval()
    x, unseen = torch.randn(2, 16, 40, 12, 12).relu()
    assert torch.allclose(fit_block(block, x, source, x), source(x), atol=1e-4)
    assert relative_error([block(unseen) - unseen], [source(unseen) - unseen]) < 0.05


@pytest.mark.parametrize(
    "arguments",
    [dict(depth=50), dict(depth=101, neighborhood="8c-no-origin", multi_shift=False)],
)
def test_the_fit_beats_a_constant_and_the_transplant(teacher, crops, arguments):
    student = ShiftResNet(base_channels=4, **arguments)
    student.init_weights()
    transplant(student, teacher)
    model, unseen = Distiller(student, teacher), [torch.stack([crops[n] for n in range(32)])]
    before = model.errors(unseen)
    fit(student, teacher, crops, print)
    assert all(now < min(then, 1) for now, then in zip(model.errors(unseen), before, strict=True))


@pytest.mark.parametrize(
    ("student", "copied", "left"),
    [
        (
            lambda: ShiftResNet(flatten=True, base_channels=4),
            "layer2.0.downsample.1",
            "layer2.0.bn1",
        ),
        (lambda: ACNetResNet(50, "generalized", base_channels=4), "layer3.5.bn3", "layer3.5.bn2"),
    ],
)
def test_transplant_copies_a_norm_only_with_its_convolution(teacher, student, copied, left):
    transplant(student := student(), teacher)
    ours, theirs = student.state_dict(), teacher.net.state_dict()
    assert all(ours[key].equal(theirs[key]) for key in ("conv1.weight", f"{copied}.running_mean"))
    assert not ours[f"{left}.running_mean"].any()


def test_errors_are_one_minus_r_squared(teacher):
    student, images = as_if_trained(ShiftResNet(50, base_channels=4)), torch.randn(8, 3, 64, 64)
    errors = Distiller(student, teacher).eval().errors(images.split(4))
    for error, ours, theirs in zip(errors, student(images), teacher.net(images), strict=True):
        spread = (theirs - theirs.mean((0, 2, 3), keepdim=True)).square().sum()
        assert error == pytest.approx(float((ours - theirs).square().sum() / spread), rel=1e-3)


def test_half_of_the_crops_are_mixed_and_each_keeps_the_larger_share():
    blends = mixed(torch.eye(400)[:, :, None, None]).flatten(1)
    assert blends.sum(1).allclose(torch.ones(400)) and blends.diagonal().min() >= 0.5
    assert 160 < (blends.diagonal() == 1).sum() < 240


@torch.enable_grad()
def test_a_stage_learns_from_its_own_error_alone(teacher):
    student = ShiftResNet(50, base_channels=4)
    Distiller(student, teacher)(torch.randn(4, 3, 64, 64))["loss_stage3"].backward()
    reached = {name[:6] for name, p in student.named_parameters() if p.grad is not None}
    assert reached == {"layer3"}
