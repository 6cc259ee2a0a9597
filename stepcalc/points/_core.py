"""What every set of points can answer, and the two basic kinds: evenly spaced, and in pieces."""

from __future__ import annotations

import functools
import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import overload

import numpy as np
from numpy.typing import NDArray

from stepcalc.points._cycles import Cycles, cut_cycles
from stepcalc.points._integers import (
    NEVER,
    IntOrArray,
    Ints,
    Number,
    clamp,
    lcm,
    numbers_after,
    scale,
)

# Chunks start small, so that the first event comes at once, and grow, so that the rest come fast.
_FIRST_CHUNK = 64
_CHUNK_GROWTH = 4
_MAX_CHUNK = 4096

_BLOCK_SIZE = 32  # the pieces that `Pieces` bundles into one


class Points:
    """A sorted set of ticks from 0 up, finite or endless. A tick may hold several points.

    A subclass must define `count` and `nth`.

    Examples:
        >>> from stepcalc.points import Stride
        >>> updates = Stride(4)
        >>> updates.count(10), updates.nth(3)
        (2, 12)
    """

    def count(self, tick: Ints) -> Ints:
        """Return how many points lie at or before the tick."""
        raise NotImplementedError

    def nth(self, rank: Ints) -> Ints:
        """Return the tick of a point, given its rank from 1 to `size`."""
        raise NotImplementedError

    def cycles(self, tick: int) -> Cycles:
        """Return the ways in which the set repeats from this tick on, as `{until: period}`.

        An entry promises that any `period` ticks in a row between `tick` and `until` hold the
        same number of points.
        """
        # Any set repeats trivially up to its next point, because nothing happens there.
        return {self.next_after(tick) - 1: 1}

    def definition(self) -> tuple[object, ...] | None:
        """Return the numbers and sets that fix this set's points, or None if they are unknown."""
        return None

    @functools.cached_property
    def size(self) -> int:
        """The number of points."""
        return int(self.count(NEVER))

    def first_tick_at(self, count: int) -> int:
        """Return the first tick by which there are this many points, or NEVER."""
        if count <= 0:
            return 0
        if count > self.size:
            return NEVER
        return self.nth(count)

    @overload
    def has(self, tick: int) -> bool: ...
    @overload
    def has(self, tick: NDArray[np.int64]) -> NDArray[np.bool_]: ...
    def has(self, tick: Ints) -> bool | NDArray[np.bool_]:
        """Return whether there is a point at the tick."""
        return self.count(tick) > self.count(tick - 1)

    def latest(self, tick: Ints) -> Ints:
        """Return the last point at or before the tick, or 0 if there is none."""
        latest: Ints = nth_or_zero(self, self.count(tick))
        return latest

    def next_after(self, tick: int) -> int:
        """Return the first point after the tick, or NEVER."""
        return self.first_tick_at(self.count(tick) + 1)

    def within(self, start: int, stop: int = NEVER) -> Points:
        """Return the points after `start`, up to and including `stop`."""
        return splice([(start, self), (stop, NOTHING)])

    def chunks(self, done: int, stop: int) -> Iterator[NDArray[np.int64]]:
        """Yield the points up to `stop` as arrays, leaving out the first `done`."""
        last_rank = self.count(stop)
        length = _FIRST_CHUNK
        while done < last_rank:
            length = min(length, _MAX_CHUNK, last_rank - done)
            yield self.nth(numbers_after(done, length))
            done += length
            length *= _CHUNK_GROWTH


def nth_or_zero(points: Points, rank: IntOrArray) -> IntOrArray:
    """Like `points.nth(rank)`, but rank 0 is allowed and gives tick 0."""
    if type(rank) is int:
        return points.nth(rank) if rank > 0 else 0
    is_point = rank > 0
    if is_point.all():
        return points.nth(rank)
    ticks = np.zeros_like(rank)
    if is_point.any():
        ticks[is_point] = points.nth(rank[is_point])
    return ticks


class Stride(Points):
    """`size` evenly spaced points: `first`, `first + step`, and so on, each rounded up.

    By default `first` is `step`. A step below 1 puts several points on one tick.

    >>> Stride(Fraction(5, 2)).nth(np.arange(1, 5)).tolist()
    [3, 5, 8, 10]
    """

    def __init__(self, step: Number, first: Number | None = None, size: int = NEVER) -> None:
        if first is None:
            first = step
        self.step = step
        self.first = first
        self._size = size
        # Fractions are slow, so work with numerators over one denominator. Before rounding,
        # point k lies at (_offset + k * _step) / _denominator.
        denominator = lcm(step.denominator, first.denominator)
        self._denominator = denominator
        self._step = step.numerator * (denominator // step.denominator)
        self._offset = first.numerator * (denominator // first.denominator) - self._step
        self._rounded_offset = self._offset + denominator - 1  # makes a floor division round up

    def count(self, tick: IntOrArray) -> IntOrArray:
        if type(tick) is int:
            # Every question ends here several times, so `scale` and `clamp` are written out.
            count = (tick * self._denominator - self._offset) // self._step
            if count < 0:
                return 0
            return count if count < self._size else self._size
        last_point = max(-1, self.nth(self._size))
        ticks = clamp(tick, -1, last_point)  # past the last point, the formula could overflow
        counts = scale(ticks, self._denominator, -self._offset, self._step)
        return clamp(counts, 0, self._size)

    def nth(self, rank: IntOrArray) -> IntOrArray:
        if type(rank) is int:  # `scale` written out, as in `count`
            return (rank * self._step + self._rounded_offset) // self._denominator
        return scale(rank, self._step, self._rounded_offset, self._denominator)

    def next_after(self, tick: int) -> int:
        count: int = self.count(tick)
        if count == self._size:
            return NEVER
        return ((count + 1) * self._step + self._rounded_offset) // self._denominator

    def cycles(self, tick: int) -> Cycles:
        cycles = super().cycles(tick)
        has_begun = tick * self._denominator >= self._offset
        if has_begun and self.count(tick) < self._size:
            until = self.nth(self._size + 1) - 1
            cycles.setdefault(until, self.step.numerator)  # a step of 5/2 repeats every 5 ticks
        return cycles

    def definition(self) -> tuple[object, ...]:
        return self.step, self.first, self._size

    def within(self, start: int, stop: int = NEVER) -> Points:
        skipped = self.count(start)
        size = max(0, self.count(stop) - skipped)
        return Stride(self.step, self.first + skipped * self.step, size)


class _Constant(Stride):
    """A set that is recognised by identity, so a copy or a pickle must give the same object."""

    def __reduce__(self) -> str:
        return "ALL" if self.size else "NOTHING"


ALL: Points = _Constant(1)  # one point at every tick from 1 on: the counter of batches
NOTHING: Points = _Constant(1, size=0)


def each_tick(n: int, after: int = 0) -> Points:
    """The counter that rises by n at every tick after `after`."""
    if n == 1:
        return Stride(1, after + 1) if after else ALL
    first = Fraction(after * n + 1, n)
    return Stride(Fraction(1, n), first)


def only(tick: int, n: int = 1) -> Points:
    """The set of n points that are all at one tick."""
    if not n:
        return NOTHING
    first = Fraction((tick - 1) * n + 1, n)
    return Stride(Fraction(1, n), first, n)


class Pieces(Points):
    """Sets laid end to end: `parts[i]` supplies the points after `starts[i]`. See `splice`.

    Args:
        pieces: Each start and part, in order.
        earlier: Pieces that apply up to the first of those. They are not counted again, so a
            resume costs the same however many came before it.
    """

    def __init__(self, pieces: Sequence[tuple[int, Points]], earlier: Pieces | None = None) -> None:
        self.starts: list[int] = []
        self.parts: list[Points] = []
        self._counts_before: list[int] = []  # the points in all earlier pieces
        self._shifts: list[int] = []  # added to a part's count, it gives the whole set's
        if earlier is not None:
            first_start, _ = pieces[0]
            self._copy(earlier, bisect_left(earlier.starts, first_start))
            self._bundle_old_pieces()
        for start, part in pieces:
            self._append(start, part)

    def _copy(self, earlier: Pieces, count: int) -> None:
        self.starts = earlier.starts[:count]
        self.parts = earlier.parts[:count]
        self._counts_before = earlier._counts_before[:count]
        self._shifts = earlier._shifts[:count]

    def _append(self, start: int, part: Points) -> None:
        count_before = 0
        if self.parts:
            if part is self.parts[-1]:
                return
            count_before = self.parts[-1].count(start) + self._shifts[-1]
        self.starts.append(start)
        self.parts.append(part)
        self._counts_before.append(count_before)
        self._shifts.append(count_before - part.count(start))

    def _bundle_old_pieces(self) -> None:
        """Make one piece of many, which later sets then share instead of copying them.

        The newest stay apart, where they are quickest to find. A bundle is not bundled again.
        """
        first = len(self.parts) - 2 * _BLOCK_SIZE
        block = slice(first, first + _BLOCK_SIZE)
        if first < 0 or any(isinstance(part, Pieces) for part in self.parts[block]):
            return
        bundle = Pieces(list(zip(self.starts[block], self.parts[block])))
        count_before = self._counts_before[first]
        self.starts[block] = [bundle.starts[0]]
        self.parts[block] = [bundle]
        self._counts_before[block] = [count_before]
        self._shifts[block] = [count_before]

    def count(self, tick: IntOrArray) -> IntOrArray:
        if type(tick) is int:  # `by_piece` written out, because most questions are about an int
            piece = bisect_left(self.starts, tick) - 1
            if piece < 0:
                return 0
            return self.parts[piece].count(tick) + self._shifts[piece]
        return by_piece(self.starts, tick, self._count_in_piece)

    def nth(self, rank: IntOrArray) -> IntOrArray:
        if type(rank) is int:
            piece = bisect_left(self._counts_before, rank) - 1
            if piece < 0:
                return 0
            return self.parts[piece].nth(rank - self._shifts[piece])
        return by_piece(self._counts_before, rank, self._nth_in_piece)

    def next_after(self, tick: int) -> int:
        next_piece = bisect_right(self.starts, tick)
        if next_piece:
            point = self.parts[next_piece - 1].next_after(tick)
            if next_piece == len(self.starts) or point <= self.starts[next_piece]:
                return point
        return super().next_after(tick)

    def _count_in_piece(self, piece: int, tick: IntOrArray) -> IntOrArray:
        return self.parts[piece].count(tick) + self._shifts[piece]

    def _nth_in_piece(self, piece: int, rank: IntOrArray) -> IntOrArray:
        return self.parts[piece].nth(rank - self._shifts[piece])

    def cycles(self, tick: int) -> Cycles:
        piece = _piece_after(self.starts, tick)
        is_last = piece + 1 == len(self.starts)
        stop = NEVER if is_last else self.starts[piece + 1]
        if piece < 0:
            return {stop: 1}
        return cut_cycles(self.parts[piece].cycles(tick), stop)

    def definition(self) -> tuple[object, ...]:
        return (*self.starts, *self.parts)

    def within(self, start: int, stop: int = NEVER) -> Points:
        piece = _piece_after(self.starts, start)
        last_piece = _piece_after(self.starts, stop - 1)
        if piece >= 0 and piece == last_piece:
            # A Stride stays a Stride, for which more questions have a closed form.
            return self.parts[piece].within(start, stop)
        return super().within(start, stop)


def _piece_after(starts: Sequence[int], tick: int) -> int:
    """The index of the piece that holds the next tick, or -1 before the first piece."""
    return bisect_left(starts, tick + 1) - 1


def by_piece(
    starts: list[int], values: IntOrArray, answer: Callable[[int, IntOrArray], IntOrArray]
) -> IntOrArray:
    """Evaluate a piecewise function on an int or an array.

    `answer(i, values)` gets the values after `starts[i]`, up to and including `starts[i + 1]`.
    Values before the first piece give 0.
    """
    if type(values) is int:
        piece = bisect_left(starts, values) - 1
        return answer(piece, values) if piece >= 0 else 0

    answers = np.zeros_like(values)
    if not values.size:
        return answers
    first_piece = bisect_left(starts, int(values.min())) - 1
    last_piece = bisect_left(starts, int(values.max())) - 1
    if first_piece == last_piece:
        return answer(first_piece, values) if first_piece >= 0 else answers

    order = np.argsort(values, kind="stable")  # linear on sorted input, which is the usual kind
    inner_starts = starts[first_piece + 1 : last_piece + 1]
    cuts = values[order].searchsorted(inner_starts, "right").tolist()
    begins = [0, *cuts]
    ends = [*cuts, len(values)]
    for piece, begin, end in zip(itertools.count(first_piece), begins, ends):
        if piece >= 0 and begin < end:
            indexes = order[begin:end]
            answers[indexes] = answer(piece, values[indexes])
    return answers


def splice(parts: Iterable[tuple[int, Points]]) -> Points:
    """Join sets end to end. Each `(start, points)` takes over after its start.

    >>> splice([(0, Stride(2)), (5, Stride(10))]).nth(np.arange(1, 5)).tolist()
    [2, 4, 10, 20]
    """
    (first_start, first), *later = list(parts) or [(0, NOTHING)]
    if isinstance(first, Pieces) and first_start <= first.starts[0]:
        pieces = _flatten(later)
        if not pieces:
            return first
        second_start, _ = pieces[0]
        if bisect_left(first.starts, second_start) > 1:  # several of its pieces are kept
            return Pieces(pieces, earlier=first)

    pieces = _flatten([(first_start, first), *later])
    while pieces and pieces[0][1] is NOTHING:
        del pieces[0]
    if not pieces:
        return NOTHING
    if len(pieces) == 1:
        start, points = pieces[0]
        if not points.count(start):  # nothing is cut off
            return points
    return Pieces(pieces)


def _flatten(parts: Sequence[tuple[int, Points]]) -> list[tuple[int, Points]]:
    """The pieces that ever apply, in order."""
    pieces: list[tuple[int, Points]] = []
    for start, points in parts:
        while pieces and pieces[-1][0] >= start:  # overridden before it began
            pieces.pop()
        if start >= NEVER:
            continue
        if isinstance(points, Pieces):
            # Stay flat, or each resume and phase would add a level to every later question.
            pieces += _pieces_after(points, start)
        elif not pieces or pieces[-1][1] is not points:
            pieces.append((start, points))
    return pieces


def _pieces_after(points: Pieces, start: int) -> list[tuple[int, Points]]:
    piece = _piece_after(points.starts, start)
    current = points.parts[piece] if piece >= 0 else NOTHING
    later_starts = points.starts[piece + 1 :]
    later_parts = points.parts[piece + 1 :]
    return [(start, current), *zip(later_starts, later_parts)]
