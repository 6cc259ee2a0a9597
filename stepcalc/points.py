"""Sorted multisets of integers, known by two functions and never by a list of their members.

`count(t)` is how many points lie at or below t, and `nth(k)` is the k-th point, from 1. Each is
the other's inverse: `count(t) >= k` exactly when `nth(k) <= t`. A set of events is such a set of
ticks. So is a counter: it has a point for each unit that it counts, and `count` reads it.
Both functions take a Python int or an int64 array.
"""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, Dict, TypeVar, Union

import numpy as np

from stepcalc.errors import ConfigError

Array = Any  # an int64 ndarray; NumPy's own generics would need a cast in every expression
Ints = TypeVar("Ints", bound=Array)  # an int or an Array, and the same kind comes back
Number = Union[int, Fraction]
Cycles = Dict[int, int]  # the tick up to which a pattern repeats -> its period

LIMIT = 2**63 - 1  # no counter may pass this
NEVER = 2**320  # later than any tick


def lcm(a: int, b: int) -> int:
    return a * b // math.gcd(a, b)


def ceil_div(top: int, bottom: int) -> int:
    return -(-top // bottom)


def scale(x: Any, times: int, plus: int, over: int) -> Any:
    """(x * times + plus) // over, through Python ints where int64 would wrap."""
    if type(x) is int or max(int(np.abs(x).max(initial=1)) * times + abs(plus), over) <= LIMIT:
        return (x * times + plus) // over
    exact = (x.astype(object) * times + plus) // over
    if exact.max(initial=0) > LIMIT:
        raise ConfigError("a count passes 2**63 - 1; use a shorter run or a larger interval.")
    return np.maximum(exact, -LIMIT).astype(np.int64)


def clamp(x: Any, low: int, high: int = NEVER) -> Any:
    if type(x) is int:
        return low if x < low else high if x > high else x
    return np.minimum(np.maximum(x, min(low, LIMIT)), min(high, LIMIT))


class Points:
    """A sorted multiset of integers from 0 up, finite or endless."""

    def count(self, t: Ints) -> Any:
        """How many points are at most t."""
        raise NotImplementedError

    def nth(self, k: Ints) -> Any:
        """The k-th point, for k from 1 to `size`."""
        raise NotImplementedError

    def cycles(self, t: int) -> Cycles:
        """Ways in which the set repeats from t on.

        For each entry, `count(x + period) - count(x)` is the same for all t <= x <= until - period.
        """
        return {
            self.first_tick_at(self.count(t) + 1) - 1: 1
        }  # any set is flat up to its next point

    @functools.cached_property
    def size(self) -> int:
        return int(self.count(NEVER))

    def first_tick_at(self, k: int) -> int:
        """The first t with `count(t) >= k`, for any k: NEVER if there is none."""
        return 0 if k <= 0 else self.nth(k) if k <= self.size else NEVER

    def has(self, t: Ints) -> Any:
        return self.count(t) > self.count(t - 1)

    def latest(self, t: Ints) -> Any:
        """The last point at or below t, or 0 if there is none."""
        return _nth_or_zero(self, self.count(t))

    def within(self, low: int, high: int = NEVER) -> Points:
        """The points above `low` and up to `high`."""
        return splice([(low, self), (high, NOTHING)])

    def chunks(self, done: int, high: int) -> Iterator[Array]:
        """The points after the first `done` and up to `high`, in arrays that start small."""
        last, length = self.count(high), 16
        while done < last:
            length = min(length * 4, 4096, last - done)
            yield self.nth(done + 1 + np.arange(length, dtype=np.int64))
            done += length


def _nth_or_zero(points: Points, k: Any) -> Any:
    if type(k) is int:
        return points.nth(k) if k > 0 else 0
    known = k > 0
    if known.all():
        return points.nth(k)
    found = np.zeros_like(k)
    if known.any():
        found[known] = points.nth(k[known])
    return found


class Stride(Points):
    """ceil(first), ceil(first + step), ...: `size` of them. A step below 1 repeats points.

    >>> Stride(Fraction(5, 2)).nth(np.arange(1, 5)).tolist()
    [3, 5, 8, 10]
    """

    def __init__(self, step: Number, first: Number | None = None, size: int = NEVER) -> None:
        first = step if first is None else first
        self.step, self.first, self._size = step, first, size
        self._over = lcm(step.denominator, first.denominator)
        self._step = step.numerator * (self._over // step.denominator)
        self._zeroth = first.numerator * (self._over // first.denominator) - self._step

    def count(self, t: Ints) -> Any:
        if (
            type(t) is int
        ):  # the same formula without two calls: every question ends here, several times
            found = (t * self._over - self._zeroth) // self._step
            return 0 if found < 0 else found if found < self._size else self._size
        t = clamp(
            t, -1, max(-1, self.nth(self._size))
        )  # past its last point the formula could overflow
        return clamp(scale(t, self._over, -self._zeroth, self._step), 0, self._size)

    def nth(self, k: Ints) -> Any:
        return scale(k, self._step, self._zeroth + self._over - 1, self._over)

    def cycles(self, t: int) -> Cycles:
        found = super().cycles(t)
        if t * self._over >= self._zeroth and self.count(t) < self._size:
            found.setdefault(self.nth(self._size + 1) - 1, self.step.numerator)
        return found

    def within(self, low: int, high: int = NEVER) -> Points:
        before = self.count(low)
        return Stride(self.step, self.first + before * self.step, max(0, self.count(high) - before))


class Listed(Points):
    """A finite, sorted list of ticks."""

    def __init__(self, ticks: Sequence[int] | Array) -> None:
        self.ticks = np.asarray(ticks, dtype=np.int64)

    def count(self, t: Ints) -> Any:
        found = self.ticks.searchsorted(clamp(t, -1, LIMIT), "right")
        return int(found) if type(t) is int else found.astype(np.int64, copy=False)

    def nth(self, k: Ints) -> Any:
        return int(self.ticks[k - 1]) if type(k) is int else self.ticks[k - 1]


class Tile(Points):
    """The points that `pattern` has in one `period` after `origin`, repeated for ever.

    >>> Tile(Listed([4, 8, 10]), 0, 10).nth(np.arange(1, 7)).tolist()
    [4, 8, 10, 14, 18, 20]
    """

    def __init__(self, pattern: Points, origin: int, period: int) -> None:
        self.pattern, self.origin, self.period = pattern, origin, period
        self._before = pattern.count(origin)
        self._gain = pattern.count(origin + period) - self._before

    def count(self, t: Ints) -> Any:
        whole, rest = divmod(clamp(t - self.origin, 0), self.period)
        return whole * self._gain + (self.pattern.count(self.origin + rest) - self._before)

    def nth(self, k: Ints) -> Any:
        whole, rest = divmod(k - 1, self._gain)
        return whole * self.period + self.pattern.nth(self._before + rest + 1)

    def cycles(self, t: int) -> Cycles:
        if t < self.origin or not self._gain:
            return super().cycles(t)
        shift = (t - self.origin) // self.period * self.period
        inner = _cut(self.pattern.cycles(t - shift), self.origin + self.period)
        return {NEVER: self.period, **{until + shift: period for until, period in inner.items()}}


class Pieces(Points):
    """Sets laid end to end. Build one with `splice`."""

    def __init__(self, parts: Sequence[tuple[int, Points]]) -> None:
        self.lows, self.parts = [low for low, _ in parts], [points for _, points in parts]
        self._before, self._shift = [0], [-self.parts[0].count(self.lows[0])]
        for earlier, (low, points) in zip(self.parts, parts[1:]):
            self._before.append(earlier.count(low) + self._shift[-1])
            self._shift.append(self._before[-1] - points.count(low))

    def count(self, t: Ints) -> Any:
        if type(t) is int:
            i = bisect_left(self.lows, t) - 1
            return self.parts[i].count(t) + self._shift[i] if i >= 0 else 0
        return _by_piece(self.lows, t, lambda i, x: self.parts[i].count(x) + self._shift[i])

    def nth(self, k: Ints) -> Any:
        return _by_piece(self._before, k, lambda i, x: self.parts[i].nth(x - self._shift[i]))

    def cycles(self, t: int) -> Cycles:
        i = bisect_left(self.lows, t + 1)
        high = self.lows[i] if i < len(self.lows) else NEVER
        return _cut(self.parts[i - 1].cycles(t), high) if i else {high: 1}

    def within(self, low: int, high: int = NEVER) -> Points:
        i = bisect_left(self.lows, low + 1)
        in_one_part = i and i == bisect_left(self.lows, high)
        return self.parts[i - 1].within(low, high) if in_one_part else super().within(low, high)


def _by_piece(lows: list[int], x: Any, answer: Callable[[int, Any], Any]) -> Any:
    """Give each element to the piece that starts below it; those before the first get 0."""
    if type(x) is int:
        i = bisect_left(lows, x)
        return answer(i - 1, x) if i else 0
    found = np.zeros_like(x)
    if not x.size:
        return found
    first, last = bisect_left(lows, int(x.min())), bisect_left(lows, int(x.max()))
    if first == last:
        return answer(first - 1, x) if first else found
    order = np.argsort(x, kind="stable")  # linear on sorted input, which is the usual kind
    edges = [0, *x[order].searchsorted(lows[first:last], "right").tolist(), len(x)]
    for i, begin, end in zip(range(first - 1, last), edges, edges[1:]):
        if i >= 0 and begin < end:
            found[order[begin:end]] = answer(i, x[order[begin:end]])
    return found


def splice(parts: Iterable[tuple[int, Points]]) -> Points:
    """Each (low, points) supplies the points above its low, until a later part takes over.

    >>> splice([(0, Stride(2)), (5, Stride(10))]).nth(np.arange(1, 5)).tolist()
    [2, 4, 10, 20]
    """
    flat: list[tuple[int, Points]] = []
    for low, points in parts:
        while flat and flat[-1][0] >= low:
            flat.pop()
        if isinstance(points, Pieces):  # stay flat, however many times a set is spliced
            i = bisect_left(points.lows, low + 1)
            flat += [
                (low, points.parts[i - 1] if i else NOTHING),
                *zip(points.lows[i:], points.parts[i:]),
            ]
        elif low < NEVER and not (flat and flat[-1][1] is points):
            flat.append((low, points))
    while flat and flat[0][1] is NOTHING:
        del flat[0]
    if len(flat) == 1 and not flat[0][1].count(flat[0][0]):
        return flat[0][1]
    return Pieces(flat) if flat else NOTHING


class Pick(Points):
    """The points of `base` whose ranks are in `ranks`; rank 0 is tick 0. Build one with `pick`."""

    def __init__(self, base: Points, ranks: Points) -> None:
        self.base, self.ranks = base, ranks

    def count(self, t: Ints) -> Any:
        return self.ranks.count(self.base.count(t)) * (t >= 0)

    def nth(self, k: Ints) -> Any:
        return _nth_or_zero(self.base, self.ranks.nth(k))

    def cycles(self, t: int) -> Cycles:
        rank, found = self.base.count(t), []
        inner = [
            (self.base.first_tick_at(until + 1) - 1, period)
            for until, period in self.ranks.cycles(rank).items()
        ]
        found += [(until, 1) for until in super().cycles(t)]
        for until, period in self.base.cycles(t).items():
            if t + period <= until:
                gain = self.base.count(t + period) - rank
                found += [
                    (min(until, high), period * each // math.gcd(gain, each))
                    for high, each in inner
                ]
        return _shortest(found)

    def within(self, low: int, high: int = NEVER) -> Points:
        ranks = [self.base.count(t) if 0 <= t < NEVER else t for t in (low, high)]
        return Pick(self.base, self.ranks.within(*ranks))


def pick(base: Points, ranks: Points) -> Points:
    """Every point of `base` that `ranks` names.

    >>> pick(Stride(4), Stride(10)).nth(3)  # every 10th of every 4th
    120
    """
    if ranks is ALL or base is ALL:
        return base if ranks is ALL else ranks
    if isinstance(base, Pick) and not base.ranks.count(0) and not ranks.count(0):
        return pick(base.base, pick(base.ranks, ranks))
    if isinstance(base, Ranks):  # back on the scale that the set was picked on
        if ranks is base.grid:
            return ALL
        if isinstance(ranks, Pick) and ranks.base is base.grid:
            return ranks.ranks
    return Pick(base, ranks)


class Ranks(Points):
    """For each tick, the rank of the first point of `grid` at or after it. Build one with `ranked`."""

    def __init__(self, grid: Points) -> None:
        self.grid = grid

    def count(self, t: Ints) -> Any:
        return _nth_or_zero(self.grid, clamp(t, 0, self.grid.size))

    def nth(self, k: Ints) -> Any:
        return self.grid.count(k - 1) + 1

    def cycles(self, t: int) -> Cycles:
        tick, found = self.count(t), [(t, 1)]
        for until, period in self.grid.cycles(tick).items():
            if tick + period <= until:
                gain = self.grid.count(tick + period) - t
                if gain > 0 and self.count(t + gain) == tick + period:
                    found.append((self.grid.count(until), gain))
        return _shortest(found)


def ranked(points: Points, grid: Points) -> Points:
    """`points` on the scale of `grid`: each becomes the rank of the first grid point at or after it.

    `grid` has no point twice, and none at 0.

    >>> ranked(Listed([3, 4, 9]), Stride(4)).nth(np.arange(1, 4)).tolist()
    [1, 1, 3]
    """
    return points if grid is ALL else pick(Ranks(grid), points)


class Sum(Points):
    """All the points of `plus`, less those of `minus`, which must be among them."""

    def __init__(self, plus: Sequence[Points], minus: Sequence[Points] = ()) -> None:
        self.plus, self.minus = tuple(plus), tuple(minus)

    def count(self, t: Ints) -> Any:
        found = 0
        for part in self.minus:  # first, so that no partial sum wraps
            found = found - part.count(t)
        for part in self.plus:
            found = found + part.count(t)
        return found

    @functools.cached_property
    def _turns(self) -> tuple[list[int], list[Points]] | None:
        """If each part ends by the time that the next begins, so that no search is needed: the ranks before each."""
        if self.minus:
            return None
        parts = sorted(
            (part for part in self.plus if part.size),
            key=lambda part: (part.nth(1), part.nth(part.size)),
        )
        if any(a.nth(a.size) > b.nth(1) for a, b in zip(parts, parts[1:])):
            return None
        return [0, *itertools.accumulate(part.size for part in parts[:-1])], parts

    def nth(self, k: Ints) -> Any:
        if self._turns:
            before, parts = self._turns
            return _by_piece(before, k, lambda i, ranks: parts[i].nth(ranks - before[i]))
        if type(k) is int:
            low, high = self._bracket(k)
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (low, middle) if self.count(middle) >= k else (middle, high)
            return high
        if not k.size:
            return k
        first, last = self.nth(int(k.min())), self.nth(int(k.max()))
        found = np.full_like(k, last)
        for bit in reversed(range((last - first).bit_length())):
            earlier = np.maximum(found - (1 << bit), first)
            found = np.where(self.count(earlier) >= k, earlier, found)
        return found

    def _bracket(self, k: int) -> tuple[int, int]:
        """Ticks on both sides of the k-th point. Counts are near linear, so a guess lands close."""
        guess = min(part.first_tick_at(k) for part in self.plus)
        if guess == NEVER:
            guess = max(part.first_tick_at(part.size) for part in self.plus)
        for _ in range(2):
            guess = guess * k // max(1, self.count(guess))
        low, high, step = guess - 1, guess, 1
        while self.count(high) < k:
            low, high, step = high, high + step, step * 4
        while self.count(low) >= k:
            low, high, step = max(-1, low - step), low, step * 4
        return low, high

    def cycles(self, t: int) -> Cycles:
        return joint_cycles([*self.plus, *self.minus], t)


def total(parts: Iterable[Points]) -> Points:
    """All the points of all the parts, repeats kept: the sum of counters."""
    rate, rest = 0, []
    for part in parts:  # counters that rise evenly add up to another, which needs no search
        if (
            isinstance(part, Stride)
            and part.first == part.step
            and part.step.numerator == 1
            and part.size == NEVER
        ):
            rate += part.step.denominator
        elif part is not NOTHING:
            rest.append(part)
    rest += [each_tick(rate)] if rate else []
    return Sum(rest) if len(rest) > 1 else rest[0] if rest else NOTHING


def each_tick(n: int, after: int = 0) -> Points:
    """The counter that rises by n at every tick above `after`."""
    if n == 1:
        return Stride(1, after + 1) if after else ALL
    return Stride(Fraction(1, n), Fraction(after * n + 1, n))


def only(tick: int, n: int = 1) -> Points:
    """n points at one tick."""
    return Stride(Fraction(1, n), Fraction((tick - 1) * n + 1, n), n) if n else NOTHING


def delayed(points: Points, by: int) -> Points:
    """Each point above 0, `by` ticks later. Points at 0 are a counter's opening value, and stay."""
    return pick(each_tick(1, by), points)


def joint_cycles(sets: Sequence[Points], t: int) -> Cycles:
    """Ways in which all the sets repeat together from t on."""
    found = {NEVER: 1}
    for points in sets:
        own = points.cycles(t).items()
        found = _shortest((min(a, b), lcm(p, q)) for a, p in found.items() for b, q in own)
    return found


def _cut(cycles: Cycles, high: int) -> Cycles:
    return _shortest((min(until, high), period) for until, period in cycles.items())


def _shortest(cycles: Iterable[tuple[int, int]]) -> Cycles:
    found: Cycles = {}
    for until, period in cycles:
        found[until] = min(period, found.get(until, period))
    return found


class _Constant(Stride):
    """A set that is recognised by identity, so copies and pickles must give back the same object."""

    def __reduce__(self) -> str:
        return "ALL" if self.size else "NOTHING"


ALL: Points = _Constant(1)
NOTHING: Points = _Constant(1, size=0)
