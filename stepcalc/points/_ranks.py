"""Convert between ticks and ranks, such as between "batch 2000" and "the 500th update"."""

from __future__ import annotations

import math

import numpy as np

from stepcalc.points._core import ALL, Points, each_tick, nth_or_zero
from stepcalc.points._cycles import Cycles, shortest_cycles
from stepcalc.points._integers import NEVER, IntOrArray, clamp


class Pick(Points):
    """The points of `base` whose ranks are in `ranks`. Rank 0 is tick 0. See `pick`."""

    def __init__(self, base: Points, ranks: Points) -> None:
        self.base = base
        self.ranks = ranks

    def count(self, tick: IntOrArray) -> IntOrArray:
        count = self.ranks.count(self.base.count(tick))
        # Before tick 0 the base also counts 0, but rank 0 has not come yet.
        if type(tick) is np.ndarray:
            return np.where(tick >= 0, count, 0)
        return count if tick >= 0 else 0

    def nth(self, rank: IntOrArray) -> IntOrArray:
        return nth_or_zero(self.base, self.ranks.nth(rank))

    def cycles(self, tick: int) -> Cycles:
        rank = self.base.count(tick)
        rank_cycles = [
            (self.base.first_tick_at(last_rank + 1) - 1, rank_period)
            for last_rank, rank_period in self.ranks.cycles(rank).items()
        ]
        candidates = list(super().cycles(tick).items())
        for base_until, base_period in self.base.cycles(tick).items():
            if tick + base_period > base_until:
                continue
            ranks_per_period = self.base.count(tick + base_period) - rank
            for rank_until, rank_period in rank_cycles:
                # The base's periods that it takes to pass a whole number of the ranks' periods.
                repeats = rank_period // math.gcd(ranks_per_period, rank_period)
                candidates.append((min(base_until, rank_until), base_period * repeats))
        return shortest_cycles(candidates)

    def definition(self) -> tuple[object, ...]:
        return self.base, self.ranks

    def within(self, start: int, stop: int = NEVER) -> Points:
        start_rank = self._rank_bound(start)
        stop_rank = self._rank_bound(stop)
        return Pick(self.base, self.ranks.within(start_rank, stop_rank))

    def _rank_bound(self, tick: int) -> int:
        if not 0 <= tick < NEVER:  # "before everything" and "never" are the same in ranks
            return tick
        return self.base.count(tick)


def pick(base: Points, ranks: Points) -> Points:
    """Choose points of `base` by their rank.

    Every 10th update, with an update after every 4th batch:

    >>> from stepcalc.points import Stride
    >>> pick(Stride(4), Stride(10)).nth(3)
    120
    """
    if ranks is ALL:
        return base
    if base is ALL:
        return ranks
    if isinstance(base, Pick):
        picks_rank_zero = base.ranks.count(0) or ranks.count(0)
        if not picks_rank_zero:
            # Keep the innermost base on top, where `ranked` and others can recognise it.
            combined_ranks = pick(base.ranks, ranks)
            return pick(base.base, combined_ranks)
    if isinstance(base, Ranks):  # `ranked` undoes a `pick` from the same grid
        if ranks is base.grid:
            return ALL
        if isinstance(ranks, Pick) and ranks.base is base.grid:
            return ranks.ranks
    return Pick(base, ranks)


def delayed(points: Points, by: int) -> Points:
    """Move each point `by` ticks later. Points at tick 0 are a counter's first value, and stay."""
    return pick(each_tick(1, by), points)


class Ranks(Points):
    """The inverse of a grid: `nth(tick)` is the rank of the first grid point at or after the tick.

    So its own ticks are the grid's ranks, and its own ranks are the grid's ticks. See `ranked`.
    """

    def __init__(self, grid: Points) -> None:
        self.grid = grid

    def count(self, grid_rank: IntOrArray) -> IntOrArray:
        return nth_or_zero(self.grid, clamp(grid_rank, 0, self.grid.size))

    def nth(self, grid_tick: IntOrArray) -> IntOrArray:
        return self.grid.count(grid_tick - 1) + 1

    def cycles(self, grid_rank: int) -> Cycles:
        grid_tick = self.count(grid_rank)
        candidates = [(grid_rank, 1)]
        for until, period in self.grid.cycles(grid_tick).items():
            one_period_later = grid_tick + period
            if one_period_later > until:
                continue
            ranks_per_period = self.grid.count(one_period_later) - grid_rank
            if ranks_per_period <= 0:
                continue
            if self.count(grid_rank + ranks_per_period) == one_period_later:
                candidates.append((self.grid.count(until), ranks_per_period))
        return shortest_cycles(candidates)

    def definition(self) -> tuple[object, ...]:
        return (self.grid,)


def ranked(points: Points, grid: Points) -> Points:
    """Replace each point by the rank of the first grid point at or after it.

    `grid` must have no point twice, and none at 0. With an update after every 4th batch, batches
    3, 4 and 9 belong to updates 1, 1 and 3:

    >>> from stepcalc.points import Listed, Stride
    >>> ranked(Listed([3, 4, 9]), Stride(4)).nth(np.arange(1, 4)).tolist()
    [1, 1, 3]
    """
    if grid is ALL:
        return points
    return pick(Ranks(grid), points)
