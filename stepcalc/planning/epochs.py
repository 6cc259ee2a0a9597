"""Progress through the epochs, as an exact, piecewise linear function of the clock."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Tuple

import numpy as np

from stepcalc.points import NEVER, Array, Number, Points, Stride, only, splice

Breakpoint = Tuple[int, Number]


class Epochs:
    """Straight lines through `knots` of (tick, epochs done), and then `length` batches an epoch for ever.

    Two knots at one tick are a jump: an epoch that ends there with no further batch.
    An epoch with a knot inside it has knots at its start and its end too.

    >>> epochs = Epochs([(0, 0), (6, 1)], 10)
    >>> epochs.value_at(3), epochs.first_tick_at(Fraction(3, 2)), epochs.ends.nth(3)
    (Fraction(1, 2), 11, 26)
    """

    def __init__(self, knots: Sequence[Breakpoint], length: int) -> None:
        self.breakpoints, self.length = [knot for knot, _ in itertools.groupby(knots)], length
        self._ticks, self._values = (
            [tick for tick, _ in self.breakpoints],
            [value for _, value in self.breakpoints],
        )
        whole = [knot for knot in self.breakpoints if knot[1].denominator == 1]
        self.ends: Points = (
            self.marks(1, 1) if len(whole) == len(self.breakpoints) else Epochs(whole, length).ends
        )

    def _pace(self, i: int) -> Number:
        """Batches an epoch, after knot i."""
        if i + 1 == len(self.breakpoints):
            return self.length
        ticks, values = self._ticks[i + 1] - self._ticks[i], self._values[i + 1] - self._values[i]
        return ticks if values == 1 else Fraction(ticks, values) if values else NEVER

    def lines(self, low: int = 0, high: int = NEVER) -> Iterator[tuple[int, Number, Number]]:
        """The (tick, epochs done, batches an epoch) with which each line between two ticks begins."""
        for i in range(max(0, bisect_right(self._ticks, low) - 1), bisect_right(self._ticks, high)):
            if pace := self._pace(i):
                yield self._ticks[i], self._values[i], pace

    def value_at(self, tick: int) -> Number:
        i = max(0, bisect_right(self._ticks, tick) - 1)
        return self._values[i] + Fraction(tick - self._ticks[i], self._pace(i))

    def values_at(self, ticks: Array) -> Array:
        lines = list(self.lines(0, int(ticks.max(initial=0))))
        starts = np.array([line[0] for line in lines], dtype=np.int64)
        values, paces = (np.array([float(line[column]) for line in lines]) for column in (1, 2))
        i = np.maximum(starts.searchsorted(ticks, "right") - 1, 0)
        return values[i] + (ticks - starts[i]) / paces[i]

    def under_way(self, tick: int) -> tuple[int, int]:
        """The epochs done by a tick, and the tick at which the next began."""
        last, done = self.breakpoints[-1]
        if tick >= last and type(done) is int:  # the usual case, which needs no search
            more, rest = divmod(tick - last, self.length)
            return done + more, tick - rest
        done = self.ends.count(tick)
        return done, self.first_tick_at(done)

    def first_tick_at(self, value: Number) -> int:
        """The first tick by which this many epochs are done."""
        last, done = self.breakpoints[-1]
        if (
            type(done) is int and (ahead := value.numerator - done * value.denominator) > 0
        ):  # as below, in ints
            return last - (-ahead * self.length // value.denominator)
        i = bisect_left(self._values, value) - 1
        if i < 0:
            return self._ticks[0]
        return self._ticks[i] + math.ceil((value - self._values[i]) * self._pace(i))

    def marks(self, first: Number, step: Number, low: int = 0, high: int = NEVER) -> Points:
        """The ticks that reach first, first + step, ... epochs. It is right above `low` and up to `high`."""

        def passed(value: Number) -> int:
            return max(0, (value - first) // step + 1)

        parts: list[tuple[int, Points]] = []
        for tick, value, pace in self.lines(low, high):
            jumped = bisect_right(self._ticks, tick) - bisect_left(self._ticks, tick) > 1
            if not parts or jumped:
                parts.append(
                    (
                        tick - 1,
                        only(
                            tick, passed(value) - (passed(self.value_at(tick - 1)) if parts else 0)
                        ),
                    )
                )
            ahead = first + passed(value) * step - value
            parts.append((tick, Stride(step * pace, tick + ahead * pace)))
        return splice(parts)
