"""The keyed shuffle is a bijection, and looks like a uniformly random one."""

import collections
import math

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from stepcalc._math.permutation import Shuffle

seeds = st.integers(-(2**70), 2**70)
SIZES = [
    100,
    4097,
    5000,
    2**15,
    10**9 + 7,
]  # a table, and networks of odd and even width, full and half empty


def assert_uniform(counts):
    """Pearson's statistic is within five standard deviations of its mean, on either side."""
    counts = np.asarray(counts, dtype=float).ravel()
    statistic, freedom = ((counts - counts.mean()) ** 2 / counts.mean()).sum(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * math.sqrt(2 * freedom)


@given(st.integers(1, 50) | st.integers(4000, 40_000), seeds)
@example(4096, 0)
@example(4097, 0)
@example(2**13, 0)
@example(2**13 + 1, 0)
def test_each_index_comes_once(size, seed):
    assert np.array_equal(np.sort(Shuffle(size, seed)[np.arange(size)]), np.arange(size))


@given(
    st.integers(1, 63).flatmap(lambda bits: st.integers(2 ** (bits - 1), 2**bits - 1)),
    seeds,
    st.data(),
)
def test_a_place_has_its_index_whatever_is_asked_with_it(size, seed, data):
    places = np.array(
        data.draw(st.lists(st.integers(0, size - 1), min_size=1, unique=True)), dtype=np.int64
    )
    found = Shuffle(size, seed)[places].tolist()
    assert len(set(found)) == len(places)
    assert all(0 <= index < size for index in found)
    assert Shuffle(size, seed)[places[-1:]].tolist() == found[-1:]


def test_all_orders_of_a_small_set_are_equally_likely():
    orders = collections.Counter(tuple(Shuffle(4, seed)[np.arange(4)]) for seed in range(4800))
    assert len(orders) == 24
    assert_uniform(list(orders.values()))


@pytest.mark.parametrize("size", SIZES)
def test_over_seeds_two_neighbours_land_anywhere(size):
    pairs = np.array([Shuffle(size, 7, epoch)[np.arange(2)] for epoch in range(1500)])
    assert_uniform(np.bincount(pairs[:, 0] * 5 // size * 5 + pairs[:, 1] * 5 // size, minlength=25))
    assert_uniform(np.bincount(pairs[:, 0] % 4 * 4 + pairs[:, 1] % 4, minlength=16))


@pytest.mark.parametrize("size", [30_000, 10**9 + 7, 2**62])
@pytest.mark.parametrize("lag", [1, 2, 128, 1024])
def test_within_one_order_an_index_says_nothing_of_a_later_one(size, lag):
    order = Shuffle(size, 3)[np.arange(30_000)]
    for digits in (order // -(-size // 16), order % 16):
        assert_uniform(np.bincount(digits[:-lag] * 16 + digits[lag:], minlength=256))


def test_the_order_never_changes():
    """A run saved under one version of stepcalc or NumPy must go on in the same order under the next."""
    assert Shuffle(10, 7, 0)[np.arange(10)].tolist() == [8, 1, 3, 9, 2, 5, 4, 6, 0, 7]
    assert Shuffle(10**9, 7, 0)[np.arange(3)].tolist() == [263185748, 172113060, 713472129]
