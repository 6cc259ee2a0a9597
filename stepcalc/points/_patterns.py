"""Sets given by example: a plain list of ticks, and one period of a set repeated for ever."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepcalc.points._core import Points
from stepcalc.points._cycles import Cycles, cut_cycles
from stepcalc.points._integers import LIMIT, NEVER, Array, IntOrArray, clamp


class Listed(Points):
    """A finite, sorted list of ticks."""

    def __init__(self, ticks: Sequence[int] | Array) -> None:
        self.ticks = np.asarray(ticks, dtype=np.int64)

    def count(self, tick: IntOrArray) -> IntOrArray:
        count = self.ticks.searchsorted(clamp(tick, -1, LIMIT), "right")
        if type(tick) is int:
            return int(count)
        return count.astype(np.int64, copy=False)

    def nth(self, rank: IntOrArray) -> IntOrArray:
        tick = self.ticks[rank - 1]
        if type(rank) is int:
            return int(tick)
        return tick

    def definition(self) -> tuple[object, ...]:
        return (self.ticks.tobytes(),)


class Tile(Points):
    """The points that `pattern` has in the `period` ticks after `start`, repeated for ever.

    With 10 batches an epoch and an accumulation of 4, one epoch's updates give all the others:

    >>> Tile(Listed([4, 8, 10]), 0, 10).nth(np.arange(1, 7)).tolist()
    [4, 8, 10, 14, 18, 20]
    """

    def __init__(self, pattern: Points, start: int, period: int) -> None:
        self.pattern = pattern
        self.start = start
        self.period = period
        self._skipped = pattern.count(start)
        self._per_period = pattern.count(start + period) - self._skipped

    def count(self, tick: IntOrArray) -> IntOrArray:
        elapsed = tick - self.start
        if type(tick) is not int or elapsed < 0:  # spares the usual question a call
            elapsed = clamp(elapsed, 0)
        periods, offset = divmod(elapsed, self.period)
        in_this_period = self.pattern.count(self.start + offset) - self._skipped
        return periods * self._per_period + in_this_period

    def nth(self, rank: IntOrArray) -> IntOrArray:
        periods, index = divmod(rank - 1, self._per_period)
        in_first_period = self.pattern.nth(self._skipped + index + 1)
        return periods * self.period + in_first_period

    def next_after(self, tick: int) -> int:
        if tick >= self.start:
            shift = (tick - self.start) // self.period * self.period
            point = self.pattern.next_after(tick - shift)
            if point <= self.start + self.period:
                return point + shift
        return super().next_after(tick)

    def cycles(self, tick: int) -> Cycles:
        if tick < self.start or not self._per_period:
            return super().cycles(tick)
        cycles = {NEVER: self.period}
        # The pattern's own cycles hold too, up to the end of the current period.
        shift = (tick - self.start) // self.period * self.period
        pattern_cycles = self.pattern.cycles(tick - shift)
        pattern_end = self.start + self.period
        for until, period in cut_cycles(pattern_cycles, pattern_end).items():
            cycles[until + shift] = period
        return cycles

    def definition(self) -> tuple[object, ...]:
        return self.pattern, self.start, self.period
