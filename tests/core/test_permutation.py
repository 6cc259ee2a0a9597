"""The keyed shuffle gives each index once, and looks like a uniformly random order."""

import collections
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stepcalc._math.permutation import Shuffle

SEEDS = st.integers(-(2**70), 2**70)
SIZES_OF_ANY_WIDTH = st.integers(1, 63).flatmap(
    lambda bits: st.integers(2 ** (bits - 1), 2**bits - 1)
)


def assert_uniform(counts):
    """Pearson's chi-squared is within five standard deviations of its mean, on either side."""
    counts = np.asarray(counts, dtype=float)
    expected = counts.mean()
    chi_squared = ((counts - expected) ** 2 / expected).sum()
    degrees_of_freedom = len(counts) - 1
    assert abs(chi_squared - degrees_of_freedom) < 5 * math.sqrt(2 * degrees_of_freedom)


def assert_independent(first_bins, second_bins, bins):
    """Every pair of bins is equally likely."""
    assert_uniform(np.bincount(first_bins * bins + second_bins, minlength=bins * bins))


@given(st.integers(1, 50) | st.integers(4000, 40_000), SEEDS)
@example(4096, 0)
@example(4097, 0)
@example(2**13, 0)
@example(2**13 + 1, 0)
def test_each_index_comes_once(size, seed):
    positions = np.arange(size)
    order = Shuffle(size, seed)[positions]
    assert np.array_equal(np.sort(order), positions)


@given(SIZES_OF_ANY_WIDTH, SEEDS, st.data())
def test_a_position_has_one_index_whatever_is_asked_with_it(size, seed, data):
    drawn = data.draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True))
    positions = np.array(drawn, dtype=np.int64)
    indexes = Shuffle(size, seed)[positions].tolist()
    assert len(set(indexes)) == len(positions)
    assert all(0 <= index < size for index in indexes)
    assert Shuffle(size, seed)[positions[-1:]].tolist() == indexes[-1:]


def test_all_orders_of_a_small_set_are_equally_likely():
    orders = collections.Counter(tuple(Shuffle(4, seed)[np.arange(4)]) for seed in range(4800))
    assert len(orders) == 24
    assert_uniform(list(orders.values()))


# One size that is sorted, then ciphers of odd and even width, both full and half empty.
@pytest.mark.parametrize("size", [100, 4097, 5000, 2**15, 10**9 + 7])
def test_over_many_seeds_two_neighbours_land_anywhere(size):
    pairs = np.array([Shuffle(size, 7, epoch)[np.arange(2)] for epoch in range(1500)])
    first, second = pairs.T
    assert_independent(first * 5 // size, second * 5 // size, bins=5)
    assert_independent(first % 4, second % 4, bins=4)


@pytest.mark.parametrize("size", [30_000, 10**9 + 7, 2**62])
@pytest.mark.parametrize("lag", [1, 2, 128, 1024])
def test_within_one_order_an_index_says_nothing_of_a_later_one(size, lag):
    order = Shuffle(size, 3)[np.arange(30_000)]
    leading_digits = order // math.ceil(size / 16)
    last_digits = order % 16
    for digits in (leading_digits, last_digits):
        assert_independent(digits[:-lag], digits[lag:], bins=16)


def test_the_order_never_changes():
    """A saved run must go on in the same order under any later stepcalc or NumPy."""
    assert Shuffle(10, 7, 0)[np.arange(10)].tolist() == [8, 1, 3, 9, 2, 5, 4, 6, 0, 7]
    assert Shuffle(10**9, 7, 0)[np.arange(3)].tolist() == [263185748, 172113060, 713472129]
