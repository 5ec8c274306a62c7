import math
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acshift_mm.compat.torchreid_layouts import reid_module
from acshift_mm.tasks.reid.crops import Crop
from acshift_mm.tasks.reid.loaders import IdentityBatches
from acshift_mm.tasks.reid.settings import Data, Loss, Schedule
from acshift_mm.tasks.reid.triplet import CollapseWatch, triplet_loss


def literal_loss(x, labels, settings):
    total = 0
    for a in range(len(x)):
        others = [b for b in range(len(x)) if b != a]
        near, far = (
            torch.stack([(x[a] - x[b]).norm() for b in others if (labels[a] == labels[b]) == same])
            for same in (True, False)
        )
        gap = near.max() - far.min()
        if settings.mining == "weighted":
            gap = near.softmax(0) @ near - (-far).softmax(0) @ far
        total += (1 + gap.exp()).log() if settings.margin == "soft" else (gap + 0.3).relu()
    return total / len(x)


@given(
    *[st.integers(2, 4)] * 2, st.sampled_from(["soft", 0.3]), st.sampled_from(["hard", "weighted"])
)
def test_values_and_gradients_equal_the_loop(p, k, margin, mining):
    x, labels = torch.randn(p * k, 5, requires_grad=True), torch.arange(p * k) % p
    settings = Loss(margin, mining)
    actual, expected = triplet_loss(x, labels, settings)[0], literal_loss(x, labels, settings)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x) for y in (actual, expected)))


def test_a_fixed_margin_equals_torchreids():
    x, labels = torch.randn(12, 5), torch.arange(12) // 3
    expected = reid_module("losses").TripletLoss(0.3)(x, labels)
    torch.testing.assert_close(triplet_loss(x, labels, Loss(0.3))[0], expected)


def test_half_precision_and_repeated_images_stay_finite():
    x = (300 * torch.randn(4, 64)).repeat(2, 1).half().requires_grad_()
    with torch.autocast("cpu"):
        loss = triplet_loss(x, torch.arange(8) % 2, Loss())[0]
    assert loss.isfinite() and torch.autograd.grad(loss, x)[0].isfinite().all()


def test_only_a_lasting_collapse_is_reported():
    watch, patience = CollapseWatch(Loss()), CollapseWatch.PATIENCE
    flat = (math.log(2), 0.01)
    steps = [flat] * (patience - 1) + [(0.7, 5.0)] + [flat] * patience
    messages = [watch.message(*step) for step in steps]
    assert not any(messages[:-1]) and "loss.mining=weighted" in messages[-1]


@given(st.lists(st.integers(1, 6), min_size=6, max_size=20), st.integers(0, 50))
def test_each_rank_gets_whole_identities_of_its_own(sizes, step):
    labels = [identity for identity, size in enumerate(sizes) for _ in range(size)]
    crops = [Crop("", label, index % 2) for index, label in enumerate(labels)]
    batches, seen = IdentityBatches(crops, Data(identities=3, images=4), 1), Counter()
    for rank in (0, 1):
        batches.rank, batches.ranks = rank, 2
        batch = batches.batch(step)
        seen += Counter(labels[index] for index in batch)
        assert len(set(batch)) == sum(min(sizes[i], 4) for i in {labels[b] for b in batch})
        assert all(
            crops[a] != crops[b] for a, b in zip(batch[::4], batch[1::4], strict=True) if a != b
        )
    assert list(seen.values()) == [4] * 6


def test_trinets_schedule():
    rates = [Schedule().lr * Schedule().factor(step) for step in (0, 15000, 20000, 25000)]
    assert rates == pytest.approx([3e-4, 3e-4, 3e-4 * 1e-3**0.5, 3e-7])
