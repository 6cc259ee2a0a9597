"""The combinators against plain sorted lists."""

import copy
import math
from bisect import bisect_left, bisect_right
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import points
from stepcalc._math import periodic as periods
from stepcalc.points import ALL, LIMIT, NEVER, NOTHING, Listed, Stride, Tile

TOP = 150  # each set comes with the list of its points up to here

steps = st.builds(Fraction, st.integers(1, 12), st.integers(1, 3))


@st.composite
def strides(draw, steps=steps):
    step = draw(steps)
    first, size = draw(st.just(step) | steps), draw(st.just(NEVER) | st.integers(0, 30))
    listed = [math.ceil(first + k * step) for k in range(min(size, 3 * TOP))]
    return Stride(step, first, size), [point for point in listed if point <= TOP]


def tiled(pattern, origin, period):
    once = [point for point in pattern[1] if origin < point <= origin + period]
    listed = [point + n * period for n in range(TOP) for point in once]
    return Tile(pattern[0], origin, period), [point for point in listed if point <= TOP]


def spliced(early, late, low, cut):
    listed = [point for point in early[1] if low < point <= cut] + [
        point for point in late[1] if point > cut
    ]
    return points.splice([(low, early[0]), (cut, late[0])]), listed


def picked(base, ranks):
    ranks = ranks[0].within(-1, TOP), ranks[1]
    return points.pick(base[0], ranks[0]), [[0, *base[1]][k] for k in ranks[1] if k <= len(base[1])]


def on_grid(some, step):
    grid = [math.ceil(k * step) for k in range(1, TOP + 1)]
    listed = [bisect_left(grid, point) + 1 if point else 0 for point in some[1]]
    return points.ranked(some[0].within(-1, TOP), Stride(step)), listed


def grown(sets):
    small = st.integers(0, 30)
    return st.one_of(
        st.builds(tiled, sets, small, st.integers(1, 15)),
        st.builds(spliced, sets, sets, st.integers(-1, 5), st.integers(5, 60)),
        st.builds(picked, sets, sets),
        st.builds(on_grid, sets, steps.filter(lambda step: step >= 1)),
        st.builds(lambda a, b: (points.total([a[0], b[0]]), sorted(a[1] + b[1])), sets, sets),
        st.builds(
            lambda a, low, n: (a[0].within(low, low + n), [p for p in a[1] if low < p <= low + n]),
            sets,
            small,
            small,
        ),
        st.builds(
            lambda a, by: (
                points.delayed(a[0], by),
                [p and p + by for p in a[1] if not p or p + by <= TOP],
            ),
            sets,
            small,
        ),
    )


leaves = st.one_of(
    strides(),
    st.lists(st.integers(0, 40), max_size=6).map(sorted).map(lambda ticks: (Listed(ticks), ticks)),
    st.builds(
        lambda tick, n: (points.only(tick, n), [tick] * n), st.integers(0, 40), st.integers(0, 3)
    ),
    st.integers(1, 3).map(lambda n: (points.each_tick(n), sorted([*range(1, TOP + 1)] * n))),
)
sets = st.recursive(leaves, grown, max_leaves=4)


@given(sets)
def test_count_and_nth_match_the_list_for_ints_and_arrays(drawn):
    some, listed = drawn
    counts = [bisect_right(listed, t) for t in range(-1, TOP + 1)]
    assert [some.count(t) for t in range(-1, TOP + 1)] == counts
    assert some.count(np.arange(TOP, -2, -1)).tolist() == counts[::-1]
    assert [some.nth(k + 1) for k in range(min(len(listed), 200))] == listed[:200]
    assert [point for chunk in some.chunks(0, TOP) for point in chunk.tolist()] == listed
    assert some.latest(np.arange(TOP + 1)).tolist() == [[0, *listed][n] for n in counts[1:]]


@given(sets, st.integers(0, 70))
def test_a_claimed_cycle_really_repeats(drawn, t):
    some, listed = drawn
    for until, period in some.cycles(t).items():
        starts = range(t, min(until, TOP) - period + 1)
        assert (
            len({bisect_right(listed, x + period) - bisect_right(listed, x) for x in starts}) <= 1
        )


@given(sets, sets)
def test_tabulated_sets_match_the_lists(a, b):
    def listed(some):
        return [some.nth(k + 1) for k in range(some.size)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(periods, "_WORTH_A_SEARCH", 2)  # so that even these small sets are tiled
        left, right = (periods.distinct(each[0], TOP) for each in (a, b))
        assert listed(left) == sorted(set(a[1]))
        assert listed(periods.common(left, right, TOP)) == sorted(set(a[1]) & set(b[1]))
        assert listed(periods.union([left, right], TOP)) == sorted(set(a[1] + b[1]))
        assert periods.gaps(a[0], -1, TOP) == set(np.diff(a[1]).tolist())
    walked = periods.Uncounted([left, right], TOP)
    assert [point for chunk in walked.chunks(0, TOP) for point in chunk.tolist()] == sorted(
        set(a[1] + b[1])
    )
    assert listed(walked) == sorted(set(a[1] + b[1]))


@given(*[strides(st.integers(1, 12))] * 2)
def test_two_whole_strides_meet_where_their_lists_do(a, b):
    met = periods.common(a[0], b[0], TOP)
    assert [met.nth(k + 1) for k in range(met.size)] == sorted(set(a[1]) & set(b[1]))


def test_gaps_sees_the_seam_between_two_periods():
    seamed = points.splice([(0, Stride(3)), (30_000, Tile(Stride(3, 30_003), 30_000, 10_000))])
    assert periods.gaps(seamed, 0, 10**12) == {3, 4}


@given(st.integers(1, 10**18), st.integers(1, 10**18), st.integers(1, LIMIT))
def test_arrays_never_wrap(top, bottom, k):
    stride = Stride(Fraction(top, bottom))
    exact = -(-k * top // bottom)
    if exact <= LIMIT:
        assert stride.nth(np.array([k])).tolist() == [exact]
    else:
        with pytest.raises(sc.ConfigError):
            stride.nth(np.array([k]))


def test_a_huge_opening_value_can_be_read_late():
    assert points.only(0, 10**12).count(np.array([-1, 0, 10**12])).tolist() == [0, 10**12, 10**12]


def test_the_constants_keep_their_identity():
    assert copy.deepcopy([ALL, NOTHING]) == [ALL, NOTHING]


@given(
    st.lists(leaves, min_size=3, max_size=4), st.lists(st.integers(0, 60), min_size=4, max_size=4)
)
def test_a_sum_of_several_parts_whether_or_not_they_overlap(parts, lows):
    summed = points.total(part.within(low, low + 20) for (part, _), low in zip(parts, lows))
    listed = sorted(p for (_, own), low in zip(parts, lows) for p in own if low < p <= low + 20)
    assert [summed.nth(k + 1) for k in range(summed.size)] == listed


def test_sets_claim_their_cycles_as_far_as_they_go():
    """A cycle that is claimed too short or too seldom costs time, and in the end an answer."""
    assert Stride(Fraction(5, 2), size=10).cycles(3) == {4: 1, 27: 5}
    assert Listed([4, 9]).cycles(5) == {8: 1}
    assert Tile(Stride(3), 0, 100).cycles(203) == {NEVER: 100, 205: 1, 300: 3}
    assert points.splice([(5, Stride(2)), (50, Stride(7))]).cycles(2) == {5: 1}
    assert points.pick(Stride(4, size=100), Stride(6)).cycles(30)[403] == 24
    assert points.joint_cycles([Stride(4, size=100), Stride(6)], 13)[403] == 12
    assert points.Ranks(Tile(Listed([4, 8, 10]), 0, 10).within(0, 100)).cycles(4)[30] == 3
    assert Stride(Fraction(5, 2), 10, 4).cycles(8) == {9: 1, 19: 5}
    assert [Stride(3, 10, 4).cycles(t) for t in (6, 7, 19)] == [
        {9: 1},
        {9: 1, 21: 3},
        {NEVER - 1: 1},
    ]
    assert Tile(Stride(3), 50, 100).cycles(50)[NEVER] == 100 and Tile(NOTHING, 0, 9).cycles(4) == {
        NEVER - 1: 1
    }
    assert Tile(Listed([2]), 5, 9).cycles(7) == {NEVER - 1: 1}, (
        "the pattern has no point in its period"
    )
    assert points.splice([(5, Stride(2)), (50, Stride(7)), (90, NOTHING)]).cycles(50) == {
        55: 1,
        90: 7,
    }
    every_tenth = points.pick(Stride(Fraction(5, 2), size=100), Stride(4, size=9))
    assert every_tenth.cycles(10).items() >= {19: 1, 99: 10}.items()
    assert points.pick(Stride(4, size=2), Stride(3)).cycles(7)[11] == 4, "one period still fits"
    assert points.Ranks(Stride(4, size=2)).cycles(0) == {0: 1, 2: 1}
    assert points.joint_cycles([Stride(4, size=100), Stride(6, size=1)], 0) == {3: 1, 5: 4, 11: 12}


def test_a_window_keeps_the_plain_form_that_closed_answers_need():
    pieces = points.splice([(0, Stride(2)), (50, Stride(7)), (90, NOTHING)])
    assert [type(pieces.within(*span)) for span in ((0, 50), (50, 90), (49, 90))] == [
        Stride,
        Stride,
        points.Pieces,
    ]
    grid = Stride(4)
    assert points.ranked(points.pick(grid, Stride(6)).within(30, 500), grid).step == 6
    assert points.ranked(grid, grid) is ALL and points.total(
        [points.each_tick(2), ALL]
    ).step == Fraction(1, 3)


def test_sets_that_are_joined_or_picked_again_stay_flat():
    """Otherwise each resume and each phase would add a level to every later question."""
    two, seven = Stride(2), Stride(7)
    assert points.splice([(0, seven), (5, two), (5, seven), (9, seven), (NEVER, two)]) is seven
    assert points.pick(ALL, two) is points.pick(two, ALL) is two
    assert points.pick(points.pick(seven, two), Listed([1, 3])).base is seven
    assert points.pick(points.pick(seven, ALL.within(0)), ALL.within(0)).base is seven


@given(st.lists(st.integers(1, 10**6), min_size=2, max_size=3), st.integers(1, 10**12))
def test_a_sum_finds_its_kth_point_in_a_few_counts_however_far_it_lies(steps, k):
    summed, asked = points.Sum([Stride(step) for step in steps]), []
    count = summed.count
    summed.count = lambda t: asked.append(t) or count(t)
    tick = summed.nth(k)
    assert count(tick - 1) < k <= count(tick) and len(asked) <= 8 + 2 * min(steps).bit_length()
    assert summed.nth(np.zeros(0, dtype=np.int64)).tolist() == []


def test_the_largest_count_is_allowed_and_the_next_is_not():
    assert points.scale(np.array([LIMIT - 1, 0]), 2, 2, 2).tolist() == [LIMIT, 1]
    assert points.scale(np.array([], dtype=np.int64), 2**70, 0, 1).tolist() == []
    with pytest.raises(sc.ConfigError):
        points.scale(np.array([LIMIT]), 1, 1, 1)
