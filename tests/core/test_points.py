"""Lazy point sets, compared with plain sorted lists."""

import copy
import itertools
from bisect import bisect_right
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.points import (
    ALL,
    LIMIT,
    NEVER,
    NOTHING,
    Listed,
    Pieces,
    Points,
    Ranks,
    Stride,
    Sum,
    Tile,
    each_tick,
    joint_cycles,
    only,
    pick,
    ranked,
    same_definition,
    scale,
    splice,
    total,
)
from tests.helpers.point_sets import BASIC_SETS, LAST_TICK, POINT_SETS, list_chunks, list_points

TWOS_THEN_SEVENS = splice([(5, Stride(2)), (50, Stride(7)), (90, NOTHING)])


@given(POINT_SETS)
def test_a_set_agrees_with_its_list_for_ints_and_arrays(point_set):
    lazy, listed = point_set
    ticks = range(-1, LAST_TICK + 1)
    counts = [bisect_right(listed, tick) for tick in ticks]
    assert [lazy.count(tick) for tick in ticks] == counts
    assert lazy.count(np.array(ticks[::-1])).tolist() == counts[::-1]

    first_points = listed[:200]
    assert [lazy.nth(index + 1) for index in range(len(first_points))] == first_points
    assert list_chunks(lazy) == listed

    by_rank = [0, *listed]
    assert lazy.latest(np.array(ticks[1:])).tolist() == [by_rank[count] for count in counts[1:]]
    for tick, count in zip(ticks, counts):
        if count < len(listed):
            assert lazy.next_after(tick) == listed[count]
        else:
            assert lazy.next_after(tick) > LAST_TICK


@given(POINT_SETS, st.integers(0, 70))
def test_a_claimed_cycle_really_repeats(point_set, tick):
    lazy, listed = point_set
    for until, period in lazy.cycles(tick).items():
        starts = range(tick, min(until, LAST_TICK) - period + 1)
        gains = {
            bisect_right(listed, start + period) - bisect_right(listed, start) for start in starts
        }
        assert len(gains) <= 1


@pytest.mark.parametrize(
    ("points", "tick", "cycles"),
    [
        (Stride(Fraction(5, 2), size=10), 3, {4: 1, 27: 5}),
        (Stride(Fraction(5, 2), first=10, size=4), 8, {9: 1, 19: 5}),
        (Stride(3, first=10, size=4), 6, {9: 1}),
        (Stride(3, first=10, size=4), 7, {9: 1, 21: 3}),
        (Stride(3, first=10, size=4), 19, {NEVER - 1: 1}),
        (Listed([4, 9]), 5, {8: 1}),
        (Tile(Stride(3), 0, 100), 203, {NEVER: 100, 205: 1, 300: 3}),
        (Tile(NOTHING, 0, 9), 4, {NEVER - 1: 1}),
        (Tile(Listed([2]), 5, 9), 7, {NEVER - 1: 1}),  # the pattern has no point in its period
        (TWOS_THEN_SEVENS, 2, {5: 1}),
        (TWOS_THEN_SEVENS, 50, {55: 1, 90: 7}),
        (Ranks(Stride(4, size=2)), 0, {0: 1, 2: 1}),
    ],
)
def test_a_set_claims_its_cycles_as_far_as_they_go(points, tick, cycles):
    """A cycle that is claimed too short or too seldom costs time, and in the end an answer."""
    assert points.cycles(tick) == cycles


@pytest.mark.parametrize(
    ("points", "tick", "cycles"),
    [
        (pick(Stride(4, size=100), Stride(6)), 30, {403: 24}),
        (pick(Stride(Fraction(5, 2), size=100), Stride(4, size=9)), 10, {19: 1, 99: 10}),
        (pick(Stride(4, size=2), Stride(3)), 7, {11: 4}),  # one period still fits
        (Ranks(Tile(Listed([4, 8, 10]), 0, 10).within(0, 100)), 4, {30: 3}),
        (Tile(Stride(3), 50, 100), 50, {NEVER: 100}),
    ],
)
def test_a_combined_set_keeps_the_cycles_of_its_parts(points, tick, cycles):
    assert points.cycles(tick).items() >= cycles.items()


def test_sets_repeat_together_at_the_common_multiple_of_their_periods():
    fours = Stride(4, size=100)
    assert joint_cycles([fours, Stride(6)], 13)[403] == 12
    assert joint_cycles([fours, Stride(6, size=1)], 0) == {3: 1, 5: 4, 11: 12}


def test_a_stride_stays_a_stride_so_that_closed_forms_still_apply():
    assert type(TWOS_THEN_SEVENS.within(5, 50)) is Stride
    assert type(TWOS_THEN_SEVENS.within(50, 90)) is Stride
    assert type(TWOS_THEN_SEVENS.within(49, 90)) is Pieces

    grid = Stride(4)
    every_sixth = pick(grid, Stride(6)).within(30, 500)
    assert ranked(every_sixth, grid).step == 6
    assert ranked(grid, grid) is ALL
    assert total([each_tick(2), ALL]).step == Fraction(1, 3)


def test_sets_that_are_spliced_or_picked_again_stay_flat():
    """Otherwise each resume and each phase would add a level to every later question."""
    twos = Stride(2)
    sevens = Stride(7)
    assert splice([(0, sevens), (5, twos), (5, sevens), (9, sevens), (NEVER, twos)]) is sevens
    assert pick(ALL, twos) is twos
    assert pick(twos, ALL) is twos
    assert pick(pick(sevens, twos), Listed([1, 3])).base is sevens
    assert pick(pick(sevens, ALL.within(0)), ALL.within(0)).base is sevens


def test_a_set_that_is_spliced_many_times_shares_its_old_pieces():
    lazy = NOTHING
    listed = []
    for start in range(0, 5000, 10):
        step = 1 + start % 7
        lazy = splice([(0, lazy), (start, Stride(step)), (start + 13, NOTHING)])
        listed = [tick for tick in listed if tick <= start]
        listed += [tick for tick in range(start + 1, start + 14) if tick % step == 0]

    assert list_chunks(lazy.within(0, LAST_TICK)) == [tick for tick in listed if tick <= LAST_TICK]
    assert lazy.nth(np.arange(1, lazy.size + 1)).tolist() == listed
    assert [lazy.count(tick) for tick in listed] == list(range(1, len(listed) + 1))
    assert [lazy.next_after(tick) for tick in listed] == [*listed[1:], NEVER]
    assert lazy.within(1234, 4321).size == sum(1234 < tick <= 4321 for tick in listed)
    assert len(lazy.parts) < 100


def test_the_constants_keep_their_identity():
    assert copy.deepcopy(ALL) is ALL
    assert copy.deepcopy(NOTHING) is NOTHING


@given(st.lists(st.tuples(BASIC_SETS, st.integers(0, 60)), min_size=3, max_size=4))
def test_a_sum_of_several_parts_whether_or_not_they_overlap(sets_and_starts):
    parts = []
    expected = []
    for (lazy, listed), start in sets_and_starts:
        parts.append(lazy.within(start, start + 20))
        expected += [tick for tick in listed if start < tick <= start + 20]
    assert list_points(total(parts)) == sorted(expected)


class CountedSum(Sum):
    """A Sum that records how often it is counted."""

    calls = 0

    def count(self, tick):
        self.calls += 1
        return super().count(tick)


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=3), st.integers(1, 10**12))
def test_a_sum_finds_a_point_in_a_few_counts_however_far_it_lies(steps, rank):
    summed = CountedSum([Stride(step) for step in steps])
    tick = summed.nth(rank)
    assert summed.calls <= 8 + 2 * min(steps).bit_length()
    assert summed.count(tick - 1) < rank <= summed.count(tick)


def test_a_sum_takes_an_empty_array():
    no_ranks = np.zeros(0, dtype=np.int64)
    assert Sum([Stride(2), Stride(3)]).nth(no_ranks).tolist() == []


@given(st.integers(1, 10**18), st.integers(1, 10**18), st.integers(1, LIMIT))
def test_arrays_never_overflow(numerator, denominator, rank):
    stride = Stride(Fraction(numerator, denominator))
    exact = -(-rank * numerator // denominator)
    if exact <= LIMIT:
        assert stride.nth(np.array([rank])).tolist() == [exact]
    else:
        with pytest.raises(sc.ConfigError):
            stride.nth(np.array([rank]))


def test_a_huge_starting_value_can_be_read_late():
    counter = only(0, 10**12)
    assert counter.count(np.array([-1, 0, 10**12])).tolist() == [0, 10**12, 10**12]


def test_the_largest_count_is_allowed_and_the_next_is_not():
    assert scale(np.array([LIMIT - 1, 0]), factor=2, offset=2, divisor=2).tolist() == [LIMIT, 1]
    assert scale(np.array([], dtype=np.int64), factor=2**70, offset=0, divisor=1).tolist() == []
    with pytest.raises(sc.ConfigError):
        scale(np.array([LIMIT]), factor=1, offset=1, divisor=1)


@given(POINT_SETS)
def test_a_copy_has_the_same_definition(point_set):
    assert same_definition(point_set.lazy, copy.deepcopy(point_set.lazy))


def test_every_part_of_a_definition_counts():
    twos = Stride(2)
    threes = Stride(3)
    different = [
        twos,
        Stride(2, first=3),
        Stride(3, first=2),
        Stride(2, size=9),
        Listed([2]),
        Listed([3]),
        Tile(twos, 0, 5),
        Tile(threes, 0, 5),
        Tile(twos, 1, 5),
        Tile(twos, 0, 7),
        splice([(0, twos), (5, threes)]),
        splice([(0, twos), (9, threes)]),
        splice([(0, threes), (5, twos)]),
        splice([(0, twos), (5, threes), (9, twos)]),
        pick(twos, twos),
        pick(twos, threes),
        pick(threes, threes),
        Ranks(twos),
        Ranks(threes),
        Sum([ALL, twos]),
        Sum([ALL, threes]),
        Sum([ALL], [twos]),
        Sum([ALL], [threes]),
        Points(),  # a kind that gives no definition is the same only as itself
        Points(),
    ]
    for first, second in itertools.product(different, repeat=2):
        assert same_definition(first, second) == (first is second)


def test_shared_parts_are_compared_once():
    def doubled_often():
        points = Stride(2)
        for _ in range(2000):  # 2**2000 paths, and deeper than Python recurses
            points = Sum([points, points])
        return points

    assert same_definition(doubled_often(), doubled_often())
