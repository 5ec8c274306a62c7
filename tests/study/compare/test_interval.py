import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from acshift_mm.study.compare.interval import margin
from acshift_mm.study.compare.jackknife import GROUPS, left_out_means


def margin_of(table):
    """For differences by seed and by test item."""
    left_out = [left_out_means(row, np.arange(len(row))) for row in table]
    return margin(table.mean(1), np.array(left_out))


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_without_items_it_is_scipys_paired_interval(seed, count):
    ours, theirs = np.random.default_rng(seed).random((2, count))
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    assert margin(ours - theirs) == pytest.approx((high - low) / 2)


@given(st.integers(0, 10**6), st.integers(2, GROUPS))
def test_with_equal_seeds_it_is_scipys_interval_over_the_items(seed, count):
    row = np.random.default_rng(seed).normal(size=count)
    low, high = stats.ttest_1samp(row, 0).confidence_interval()
    assert margin_of(np.stack([row] * 3)) == pytest.approx((high - low) / 2)


@pytest.mark.parametrize(
    "by_seed, by_item, by_both", [(1, 0, 1), (0, 10, 1), (0, 0, 10), (1, 10, 10)]
)
@pytest.mark.parametrize("seeds", [3, 5])
def test_95_in_100_intervals_hold_the_true_difference(seeds, by_seed, by_item, by_both):
    normal = np.random.default_rng(0).normal
    tables = [
        normal(0, by_seed, (seeds, 1)) + normal(0, by_item, 120) + normal(0, by_both, (seeds, 120))
        for _ in range(600)
    ]
    assert 0.93 < np.mean([abs(table.mean()) <= margin_of(table) for table in tables]) < 0.998


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 200)), min_size=1, max_size=150))
def test_an_owners_items_are_left_out_together(items):
    owners = sorted({owner for _, owner in items})
    expected = [
        np.mean([value for value, owner in items if owner not in owners[group::GROUPS]])
        for group in range(min(len(owners), GROUPS))
        if len(owners) > 1
    ]
    assert left_out_means(*map(np.array, zip(*items, strict=True))) == pytest.approx(expected)
