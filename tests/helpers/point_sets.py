"""Hypothesis strategies for lazy point sets, each paired with a plain list of its points."""

import math
from bisect import bisect_left
from fractions import Fraction
from typing import List, NamedTuple

from hypothesis import strategies as st

from stepcalc import points
from stepcalc.points import NEVER, Listed, Points, Stride, Tile

LAST_TICK = 150  # the lists go up to here


class PointSet(NamedTuple):
    lazy: Points
    listed: List[int]


def point_set(lazy, ticks):
    return PointSet(lazy, [tick for tick in ticks if tick <= LAST_TICK])


def list_points(lazy):
    """All the points of a finite set."""
    return [lazy.nth(rank) for rank in range(1, lazy.size + 1)]


def list_chunks(lazy):
    """The points up to LAST_TICK, as `chunks` gives them."""
    return [tick for chunk in lazy.chunks(0, LAST_TICK) for tick in chunk.tolist()]


STEPS = st.builds(Fraction, st.integers(1, 12), st.integers(1, 3))
STEPS_FROM_ONE = st.builds(Fraction, st.integers(3, 12), st.integers(1, 3))


@st.composite
def strides(draw, steps=STEPS):
    step = draw(steps)
    first = draw(st.just(step) | steps)
    size = draw(st.just(NEVER) | st.integers(0, 30))
    listed_size = min(size, 3 * LAST_TICK)  # no step is below 1/3
    ticks = [math.ceil(first + index * step) for index in range(listed_size)]
    return point_set(Stride(step, first, size), ticks)


def _listed(ticks):
    return point_set(Listed(sorted(ticks)), sorted(ticks))


def _only(tick, n):
    return point_set(points.only(tick, n), [tick for _ in range(n)])


def _each_tick(n):
    ticks = [tick for tick in range(1, LAST_TICK + 1) for _ in range(n)]
    return point_set(points.each_tick(n), ticks)


def _tile(pattern, start, period):
    once = [tick for tick in pattern.listed if start < tick <= start + period]
    ticks = [tick + repeat * period for repeat in range(LAST_TICK) for tick in once]
    return point_set(Tile(pattern.lazy, start, period), ticks)


def _splice(early, late, start, cut):
    ticks = [tick for tick in early.listed if start < tick <= cut]
    ticks += [tick for tick in late.listed if tick > cut]
    return point_set(points.splice([(start, early.lazy), (cut, late.lazy)]), ticks)


def _pick(base, ranks):
    by_rank = [0, *base.listed]
    ticks = [by_rank[rank] for rank in ranks.listed if rank < len(by_rank)]
    return point_set(points.pick(base.lazy, ranks.lazy.within(-1, LAST_TICK)), ticks)


def _ranked(source, step):
    grid = [0] + [math.ceil(rank * step) for rank in range(1, LAST_TICK + 1)]
    ranks = [bisect_left(grid, tick) for tick in source.listed]
    return point_set(points.ranked(source.lazy.within(-1, LAST_TICK), Stride(step)), ranks)


def _total(first, second):
    return point_set(points.total([first.lazy, second.lazy]), sorted(first.listed + second.listed))


def _within(source, start, length):
    ticks = [tick for tick in source.listed if start < tick <= start + length]
    return point_set(source.lazy.within(start, start + length), ticks)


def _delayed(source, by):
    ticks = [tick + by if tick else 0 for tick in source.listed]
    return point_set(points.delayed(source.lazy, by), ticks)


def _combinations(sets):
    small = st.integers(0, 30)
    return st.one_of(
        st.builds(_tile, sets, start=small, period=st.integers(1, 15)),
        st.builds(_splice, sets, sets, start=st.integers(-1, 5), cut=st.integers(5, 60)),
        st.builds(_pick, sets, sets),
        st.builds(_ranked, sets, step=STEPS_FROM_ONE),
        st.builds(_total, sets, sets),
        st.builds(_within, sets, start=small, length=small),
        st.builds(_delayed, sets, by=small),
    )


BASIC_SETS = st.one_of(
    strides(),
    st.builds(_listed, st.lists(st.integers(0, 40), max_size=6)),
    st.builds(_only, tick=st.integers(0, 40), n=st.integers(0, 3)),
    st.builds(_each_tick, st.integers(1, 3)),
)
POINT_SETS = st.recursive(BASIC_SETS, _combinations, max_leaves=4)
