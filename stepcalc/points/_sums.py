"""Add counters together, as `global_step` adds the steps of several optimizers."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from stepcalc.points._core import NOTHING, Points, Stride, by_piece, each_tick
from stepcalc.points._cycles import Cycles, joint_cycles
from stepcalc.points._integers import NEVER, Array, IntOrArray

_GUESS_REFINEMENTS = 2
_BRACKET_GROWTH = 4


class Sum(Points):
    """All the points of the `plus` sets, less those of the `minus` sets, which must be among them.

    `count` just adds. `nth` has no formula, so it is a binary search over `count`.
    """

    def __init__(self, plus: Sequence[Points], minus: Sequence[Points] = ()) -> None:
        self.plus = tuple(plus)
        self.minus = tuple(minus)

    def count(self, tick: IntOrArray) -> IntOrArray:
        count = 0
        for part in self.minus:  # first, so that no partial sum overflows
            count = count - part.count(tick)
        for part in self.plus:
            count = count + part.count(tick)
        return count

    def nth(self, rank: IntOrArray) -> IntOrArray:
        if self._in_sequence is not None:
            return self._in_sequence.nth(rank)
        if type(rank) is int:
            return self._search(rank)
        return self._search_all(rank)

    def cycles(self, tick: int) -> Cycles:
        return joint_cycles([*self.plus, *self.minus], tick)

    def definition(self) -> tuple[object, ...]:
        return (len(self.plus), *self.plus, *self.minus)

    @functools.cached_property
    def _in_sequence(self) -> _Sequential | None:
        """The parts in order, if each ends by the time the next begins. That needs no search."""
        if self.minus:
            return None
        parts = [part for part in self.plus if part.size]
        parts.sort(key=lambda part: (part.nth(1), _last_point(part)))
        for earlier, later in zip(parts, parts[1:]):
            if _last_point(earlier) > later.nth(1):
                return None
        return _Sequential(parts)

    def _search(self, rank: int) -> int:
        too_early, late_enough = self._bracket(rank)
        while late_enough - too_early > 1:
            middle = (too_early + late_enough) // 2
            if self.count(middle) >= rank:
                late_enough = middle
            else:
                too_early = middle
        return late_enough

    def _search_all(self, ranks: Array) -> Array:
        """One binary search for a whole array: step back by each power of two that still fits."""
        if not ranks.size:
            return ranks
        first_tick = self._search(int(ranks.min()))
        last_tick = self._search(int(ranks.max()))
        ticks = np.full_like(ranks, last_tick)
        bits = (last_tick - first_tick).bit_length()
        for bit in reversed(range(bits)):
            earlier = np.maximum(ticks - (1 << bit), first_tick)
            ticks = np.where(self.count(earlier) >= ranks, earlier, ticks)
        return ticks

    def _bracket(self, rank: int) -> tuple[int, int]:
        """A tick before the point of this rank, and a tick at or after it."""
        late_enough = self._guess(rank)
        too_early = late_enough - 1
        step = 1
        while self.count(late_enough) < rank:
            too_early = late_enough
            late_enough += step
            step *= _BRACKET_GROWTH
        while self.count(too_early) >= rank:
            late_enough = too_early
            too_early = max(-1, too_early - step)
            step *= _BRACKET_GROWTH
        return too_early, late_enough

    def _guess(self, rank: int) -> int:
        """A tick near the point of this rank. Counts are nearly linear, so scaling gets close."""
        guess = min(part.first_tick_at(rank) for part in self.plus)
        if guess == NEVER:  # no part has that many points alone
            guess = max(part.first_tick_at(part.size) for part in self.plus)
        for _ in range(_GUESS_REFINEMENTS):
            guess = guess * rank // max(1, self.count(guess))
        return guess


def _last_point(points: Points) -> int:
    return points.nth(points.size)


class _Sequential:
    """Finds a point in sets that follow one another without overlapping."""

    def __init__(self, parts: Sequence[Points]) -> None:
        self._parts = parts
        sizes = [part.size for part in parts[:-1]]
        self._counts_before = [0, *itertools.accumulate(sizes)]

    def nth(self, rank: IntOrArray) -> IntOrArray:
        return by_piece(self._counts_before, rank, self._nth_in_part)

    def _nth_in_part(self, index: int, rank: IntOrArray) -> IntOrArray:
        return self._parts[index].nth(rank - self._counts_before[index])


def total(parts: Iterable[Points]) -> Points:
    """The sum of some counters: all the points of all the parts, repeats included.

    >>> total([Stride(2), Stride(3)]).nth(np.arange(1, 6)).tolist()
    [2, 3, 4, 6, 6]
    """
    # Counters that rise by the same at every tick add up to one such, which needs no search.
    per_tick = 0
    terms = []
    for part in parts:
        rise = _constant_rise(part)
        if rise:
            per_tick += rise
        elif part is not NOTHING:
            terms.append(part)
    if per_tick:
        terms.append(each_tick(per_tick))

    if not terms:
        return NOTHING
    if len(terms) == 1:
        return terms[0]
    return Sum(terms)


def _constant_rise(points: Points) -> int | None:
    """The n for which these points are `each_tick(n)`, if there is one."""
    if not isinstance(points, Stride):
        return None
    step = points.step
    if step.numerator == 1 and points.first == step and points.size == NEVER:
        return step.denominator
    return None
