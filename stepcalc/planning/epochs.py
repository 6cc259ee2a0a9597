"""Progress through the epochs, as an exact, piecewise linear function of the clock."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, Tuple

import numpy as np

from stepcalc.errors import NotModelled
from stepcalc.points import NEVER, Array, Number, Points, Stride, ceil_div, only, splice

Breakpoint = Tuple[int, Number]  # a tick, and the epochs done by then

_FINEST_PART = 10**24  # of an epoch; far finer than any batch


def breakpoint_inside_epoch(tick: int, epochs_done: Number) -> Breakpoint:
    """A breakpoint whose fraction stays short, though each one in an epoch builds on the last.

    A long fraction is rounded up, so that every amount that was reached stays reached.
    """
    if epochs_done.denominator <= _FINEST_PART:
        return tick, epochs_done
    rounded = Fraction(math.ceil(epochs_done * _FINEST_PART), _FINEST_PART)
    if rounded.denominator == 1:  # the epoch has not ended
        return tick, epochs_done
    return tick, rounded


class Line(NamedTuple):
    """From tick `start` on, progress rises evenly from `epochs_done`."""

    start: int
    epochs_done: Number
    batches_per_epoch: Number


class PastEnds(NamedTuple):
    """Where the epochs ended before a resume. They are right up to the tick `until`."""

    ends: Points
    until: int


class Epochs:
    """Straight lines through some breakpoints, and then epochs of `length` batches for ever.

    Two breakpoints at one tick are a jump: an epoch that ends there with no further batch.
    An epoch with a breakpoint inside it must have breakpoints at its start and its end too.

    >>> epochs = Epochs([(0, 0), (6, 1)], 10)  # one epoch of 6 batches, then epochs of 10
    >>> epochs.value_at(3), epochs.first_tick_at(Fraction(3, 2)), epochs.ends.nth(3)
    (Fraction(1, 2), 11, 26)
    """

    def __init__(
        self, breakpoints: Sequence[Breakpoint], length: int, *, past: PastEnds | None = None
    ) -> None:
        self.breakpoints = [point for point, _ in itertools.groupby(breakpoints)]  # no repeats
        self.length = length
        self._ticks = [tick for tick, _ in self.breakpoints]
        self._values = [value for _, value in self.breakpoints]
        self.ends: Points = self._epoch_ends() if past is None else self._ends_after(past)

    def _ends_after(self, past: PastEnds) -> Points:
        """Only the latest breakpoints are read, so a resume costs the same after many others."""
        first = max(0, bisect_left(self._ticks, past.until) - 1)
        while self._values[first].denominator != 1:
            first -= 1
        latest = Epochs(self.breakpoints[first:], self.length)
        return splice([(-1, past.ends), (past.until, latest.ends)])

    def _epoch_ends(self) -> Points:
        at_ends = [(tick, value) for tick, value in self.breakpoints if value.denominator == 1]
        if len(at_ends) < len(self.breakpoints):
            # Breakpoints inside an epoch do not move its end, and fewer pieces are quicker.
            return Epochs(at_ends, self.length).ends
        return self.thresholds(1, 1)

    def _line_index(self, tick: int) -> int:
        return max(0, bisect_right(self._ticks, tick) - 1)

    def breakpoints_up_to(self, tick: int) -> list[Breakpoint]:
        return self.breakpoints[: bisect_right(self._ticks, tick)]

    def _batches_per_epoch(self, index: int) -> Number:
        """The slope of the line after this breakpoint: 0 for a jump, and NEVER if it is flat."""
        if index + 1 == len(self.breakpoints):
            return self.length
        batches = self._ticks[index + 1] - self._ticks[index]
        epochs = self._values[index + 1] - self._values[index]
        if epochs == 0:
            return NEVER
        if epochs == 1:
            return batches  # ints are quicker than Fractions
        return Fraction(batches, epochs)

    def lines(self, start: int = 0, stop: int = NEVER) -> Iterator[Line]:
        """The lines that cover the ticks from `start` to `stop`. A jump is not a line."""
        for index in range(self._line_index(start), bisect_right(self._ticks, stop)):
            batches_per_epoch = self._batches_per_epoch(index)
            if batches_per_epoch:
                yield Line(self._ticks[index], self._values[index], batches_per_epoch)

    def value_at(self, tick: int) -> Number:
        """The epochs done by a tick, as an exact fraction."""
        index = self._line_index(tick)
        batches = tick - self._ticks[index]
        return self._values[index] + Fraction(batches, self._batches_per_epoch(index))

    def values_at(self, ticks: Array) -> Array:
        """The epochs done by each tick, as floats."""
        lines = list(self.lines(0, int(ticks.max(initial=0))))
        starts = np.array([line.start for line in lines], dtype=np.int64)
        epochs_done = np.array([float(line.epochs_done) for line in lines])
        batches_per_epoch = np.array([float(line.batches_per_epoch) for line in lines])
        indexes = np.maximum(starts.searchsorted(ticks, "right") - 1, 0)
        return epochs_done[indexes] + (ticks - starts[indexes]) / batches_per_epoch[indexes]

    def under_way(self, tick: int) -> tuple[int, int]:
        """The whole epochs done by a tick, and the tick at which the next one began."""
        last_tick, last_value = self.breakpoints[-1]
        if tick >= last_tick and type(last_value) is int:  # the usual case needs no search
            more_epochs, batch_in_epoch = divmod(tick - last_tick, self.length)
            return last_value + more_epochs, tick - batch_in_epoch
        done = self.ends.count(tick)
        return done, self.first_tick_at(done)

    def first_tick_at(self, value: Number) -> int:
        """The first tick by which this many epochs are done."""
        last_tick, last_value = self.breakpoints[-1]
        if type(last_value) is int:  # the usual case, in ints, which are quicker than Fractions
            ahead = value.numerator - last_value * value.denominator
            if ahead > 0:
                return last_tick + ceil_div(ahead * self.length, value.denominator)

        index = bisect_left(self._values, value) - 1
        if index < 0:
            return self._ticks[0]
        batches = (value - self._values[index]) * self._batches_per_epoch(index)
        return self._ticks[index] + math.ceil(batches)

    def thresholds(self, first: Number, step: Number, start: int = 0, stop: int = NEVER) -> Points:
        """The ticks that reach first, first + step, ... epochs. Right from `start` to `stop`."""

        def reached_by(value: Number) -> int:
            return max(0, (value - first) // step + 1)

        pieces: list[tuple[int, Points]] = []
        for tick, value, batches_per_epoch in self.lines(start, stop):
            reached = reached_by(value)
            if not pieces:
                pieces.append((tick - 1, only(tick, reached)))
            elif self._jumps_at(tick):
                jumped_over = reached - reached_by(self.value_at(tick - 1))
                pieces.append((tick - 1, only(tick, jumped_over)))
            epochs_to_next = first + reached * step - value
            next_tick = tick + epochs_to_next * batches_per_epoch
            pieces.append((tick, Stride(step * batches_per_epoch, next_tick)))
        return splice(pieces)

    def largest_jump(self, start: int) -> Number:
        """The most that progress jumps at a tick after `start`."""
        later = self.breakpoints[bisect_right(self._ticks, start) :]
        largest: Number = 0
        for (tick, before), (next_tick, after) in zip(later, later[1:]):
            if tick == next_tick:
                largest = max(largest, after - before)
        return largest

    def _jumps_at(self, tick: int) -> bool:
        return bisect_right(self._ticks, tick) - bisect_left(self._ticks, tick) > 1


class UnevenEpochs(Epochs):
    """Epochs whose lengths keep changing, such as 4, 4, 2, 4, 4, 2, known by where they end.

    `ends` is endless and has no tick twice. Breakpoints would need one entry for each epoch.
    """

    def __init__(self, ends: Points) -> None:
        self.ends = ends

    def lines(self, start: int = 0, stop: int = NEVER) -> Iterator[Line]:
        raise NotModelled(
            "the epochs of this plan differ in length all through the run; make them equal."
        )

    def value_at(self, tick: int) -> Number:
        done, began = self.under_way(tick)
        return done + Fraction(tick - began, self.ends.nth(done + 1) - began)

    def values_at(self, ticks: Array) -> Array:
        done = self.ends.count(ticks)
        began = self.ends.latest(ticks)
        return done + (ticks - began) / (self.ends.nth(done + 1) - began)

    def under_way(self, tick: int) -> tuple[int, int]:
        return self.ends.count(tick), self.ends.latest(tick)

    def first_tick_at(self, value: Number) -> int:
        done = math.floor(value)
        began = self.ends.first_tick_at(done)
        length = self.ends.first_tick_at(done + 1) - began
        return began + math.ceil((value - done) * length)
