"""Sets with no closed form, worked out by listing one period of each pattern and repeating it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stepcalc.errors import NotModelled
from stepcalc.points import (
    NEVER,
    NOTHING,
    Array,
    Ints,
    Listed,
    Points,
    Stride,
    Sum,
    Tile,
    ceil_div,
    joint_cycles,
    lcm,
    splice,
)

MOST_POINTS = 10**6
_MOST_SEARCHES = 2500
_WORTH_A_SEARCH = 1024  # listing this many points costs about as much as looking for their period


def between(points: Points, low: int, high: int) -> Array:
    """The different ticks that `points` has above `low` and up to `high`."""
    first, last = points.count(low), points.count(high)
    if last - first > high - low:
        ticks = low + 1 + np.arange(high - low, dtype=np.int64)
        return ticks[points.has(ticks)]
    if first == last:
        return np.zeros(0, dtype=np.int64)
    ticks = points.nth(first + 1 + np.arange(last - first, dtype=np.int64))
    return ticks[np.concatenate([[True], ticks[1:] > ticks[:-1]])]


def select(
    source: Points, keep: Callable[[Array], Array] | None, reads: Sequence[Points], high: int
) -> Points:
    """The ticks of `source` up to `high` that `keep` accepts, each once.

    `keep` maps ticks to a mask, and its answer must repeat whenever `source` and `reads` all do.

    >>> sixes = select(Stride(2), Stride(3).has, [Stride(3)], 10**15)
    >>> sixes.count(10**15), sixes.nth(2)
    (166666666666666, 12)
    """
    listed = searches = 0

    def weight(low: int, high: int) -> int:
        return int(min(source.count(high) - source.count(low), high - low))

    def longest_cycle(low: int, high: int) -> tuple[int, int] | None:
        for until, period in sorted(joint_cycles([source, *reads], low).items(), reverse=True):
            until = min(
                until, source.latest(high) - 1
            )  # always list the last point, so that `keep` sees the seam
            if low + 2 * period <= until and weight(low + period, until) > _WORTH_A_SEARCH:
                return until, period
        return None

    def tabulate(low: int, high: int) -> Points:
        nonlocal listed, searches
        parts: list[tuple[int, Points]] = []
        length = 16
        while low < high:
            until = high
            if weight(low, high) > 2 * _WORTH_A_SEARCH and searches < _MOST_SEARCHES:
                searches += 1
                cycle = longest_cycle(low, high) if low >= 0 else None
                if cycle:
                    parts.append((low, Tile(tabulate(low, low + cycle[1]), low, cycle[1])))
                    low, length = cycle[0], 16
                    continue
                # Step past whatever is irregular here, by more each time that it goes on.
                until = min(
                    high, max(low + length, source.first_tick_at(source.count(low) + length))
                )
                length *= 2
            listed += weight(low, until)
            if listed > MOST_POINTS:
                raise _too_irregular()
            ticks = between(source, low, until)
            parts.append((low, Listed(ticks[keep(ticks)] if keep and len(ticks) else ticks)))
            low = until
        return splice([*parts, (high, NOTHING)])

    return tabulate(-1, high)


def distinct(points: Points, high: int) -> Points:
    """Each tick of `points` up to `high`, once."""
    return select(points, None, [], high)


def common(a: Points, b: Points, high: int) -> Points:
    """The ticks up to `high` that both sets have."""
    if _whole(a) and _whole(b):
        return _coincidences(a, b).within(-1, high)
    sparse, dense = sorted([a, b], key=lambda points: points.count(high))
    return select(sparse, dense.has, [dense], high)


def _whole(points: Points) -> bool:
    return isinstance(points, Stride) and points.step.denominator == 1


def _coincidences(a: Any, b: Any) -> Points:
    """Where two whole-numbered strides meet, by the Chinese remainder theorem."""
    p, q, x, y = int(a.step), int(b.step), a.nth(1), b.nth(1)
    divisor, step = math.gcd(p, q), lcm(p, q)
    if (y - x) % divisor or not a.size or not b.size:
        return NOTHING
    meeting = x + p * ((y - x) // divisor * pow(p // divisor, -1, q // divisor))
    return Stride(step, meeting % step).within(max(x, y) - 1, min(a.nth(a.size), b.nth(b.size)))


def union(parts: Sequence[Points], high: int) -> Points:
    """The ticks that any part has, each once. No part has a tick twice, or one above `high`.

    >>> union([Stride(4).within(0, 10**15), Stride(6).within(0, 10**15)], 10**15).count(24)
    8
    """
    plus = sorted(parts, key=lambda points: -points.count(high))
    joined, minus = plus[0] if plus else NOTHING, []
    for i, part in enumerate(plus[1:], 2):
        minus.append(common(joined, part, high))
        joined = Sum(plus[:i], minus)
    return joined


def gaps(points: Points, low: int, high: int) -> set[int]:
    """Every distance between neighbouring points above `low` and up to `high`."""
    inside = points.within(low, high)
    size, found = inside.size, set()
    if (
        isinstance(inside, Stride) and size > 1
    ):  # its gaps are its step, rounded one way or the other
        span = inside.nth(size) - inside.nth(1)
        return {span // (size - 1), ceil_div(span, size - 1)}

    def note(ticks: Array) -> Array:
        first, last = inside.count(ticks - 1) + 1, inside.count(ticks)
        found.update([0] if (first < last).any() else [])
        for ranks in (first[first > 1] - 1, last[last < size]):
            found.update(
                np.unique(inside.nth(ranks + 1) - inside.nth(ranks)).tolist() if len(ranks) else []
            )
        return ticks < 0

    select(inside, note, [], high)
    return found


class Uncounted(Points):
    """A union of sets with no repeats, too irregular to count as a whole. It can still be walked."""

    def __init__(self, parts: Sequence[Points], high: int) -> None:
        self.parts, self.high = tuple(parts), high

    def within(self, low: int, high: int = NEVER) -> Points:
        high = min(high, self.high)
        if max(part.count(high) - part.count(low) for part in self.parts) > MOST_POINTS:
            raise _too_irregular()
        return Listed(self._ticks(low, high))

    def count(self, t: Ints) -> Any:
        return self.within(-1, t if type(t) is int else int(t.max(initial=0))).count(t)

    def nth(self, k: Ints) -> Any:
        wanted = high = k if type(k) is int else int(k.max(initial=0))
        while (known := self.within(-1, high)).size < wanted and high < self.high:
            high = max(
                2 * high, min(part.first_tick_at(2 * part.count(high) + 1) for part in self.parts)
            )
        return known.nth(k)

    def latest(self, t: Ints) -> Any:
        found = [part.latest(t) for part in self.parts]
        return max(found) if type(t) is int else np.maximum.reduce(found)

    def chunks(self, done: int, high: int) -> Iterator[Array]:
        low, high = -1, min(high, self.high)
        while low < high:
            until = min(high, *(part.first_tick_at(part.count(low) + 1024) for part in self.parts))
            ticks = self._ticks(low, until)
            yield ticks[done:]
            low, done = until, max(0, done - len(ticks))

    def bounds(self, high: int, done: int) -> tuple[int, int]:
        """The fewest and the most points that there can be after the first `done`, up to `high`."""
        counts = [part.count(high) for part in self.parts]
        return max(0, max(counts) - done), sum(counts) - done

    def _ticks(self, low: int, high: int) -> Array:
        return np.unique(
            np.concatenate([between(part, low, max(low, high)) for part in self.parts])
        )


def _too_irregular() -> NotModelled:
    return NotModelled(
        f"these rules have no common period of at most {MOST_POINTS:,} events, so their events can be iterated "
        "but not counted; give each rule a name of its own, or use intervals that divide each other."
    )
