"""Filter, intersect and unite sets of points that have no formula for the result.

"Every 4 batches or every 6" happens at 4, 6, 8, 12, and then the same again every 12 batches. So
it is enough to list one period and repeat it, however long the run is. Each set says where it
repeats (`Points.cycles`). Ticks that belong to no period, such as a short first epoch, are listed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from stepcalc.errors import NotModelled
from stepcalc.points import (
    NEVER,
    NOTHING,
    Array,
    IntOrArray,
    Listed,
    Points,
    Stride,
    Sum,
    Tile,
    ceil_div,
    joint_cycles,
    lcm,
    numbers_after,
    splice,
)

MAX_POINTS = 10**6  # a set that needs more than this listed is refused
_MAX_SEARCHES = 2500
_WORTH_A_SEARCH = 1024  # listing this many points costs about as much as looking for their period
_FIRST_SKIP = 16  # the points to list before searching again, after a search finds no period
_CHUNK = 1024


def between(points: Points, start: int, stop: int) -> Array:
    """List the ticks after `start` and up to `stop` that have a point, each once."""
    skipped = points.count(start)
    size = points.count(stop) - skipped
    if size > stop - start:  # there are fewer ticks than points, as in a counter of samples
        ticks = numbers_after(start, stop - start)
        return ticks[points.has(ticks)]
    if not size:
        return np.zeros(0, dtype=np.int64)
    ticks = points.nth(numbers_after(skipped, size))
    differs_from_previous = ticks[1:] > ticks[:-1]
    is_new = np.concatenate([[True], differs_from_previous])
    return ticks[is_new]


def select(
    source: Points, keep: Callable[[Array], Array] | None, reads: Sequence[Points], stop: int
) -> Points:
    """Filter a set, testing only one period of each pattern in it.

    Args:
        source: The set to filter. A tick with several points comes out once.
        keep: Maps an array of ticks to a mask of those to keep. None keeps all.
        reads: The sets that `keep` looks at. It must repeat wherever they and `source` all do.
        stop: The last tick to consider.

    Raises:
        NotModelled: The period is too long to list.

    Examples:
        >>> sixes = select(Stride(2), keep=Stride(3).has, reads=[Stride(3)], stop=10**15)
        >>> sixes.count(10**15), sixes.nth(2)
        (166666666666666, 12)
    """
    return _Selection(source, keep, reads).build(-1, stop)


def visit_periods(
    source: Points, visit: Callable[[Array], None], reads: Sequence[Points], stop: int
) -> None:
    """Call `visit` on enough of a set's ticks to show every case that occurs, as `select` would."""

    def keep_none(ticks: Array) -> Array:
        visit(ticks)
        return np.zeros(len(ticks), dtype=bool)

    select(source, keep=keep_none, reads=reads, stop=stop)


class _Selection:
    """One call of `select`, and the work that it has done so far."""

    def __init__(
        self, source: Points, keep: Callable[[Array], Array] | None, reads: Sequence[Points]
    ) -> None:
        self._source = source
        self._keep = keep
        self._reads = reads
        self._points_listed = 0
        self._searches = 0

    def build(self, start: int, stop: int) -> Points:
        """The selected ticks after `start` and up to `stop`."""
        pieces: list[tuple[int, Points]] = []
        skip = _FIRST_SKIP
        while start < stop:
            if not self._is_worth_searching(start, stop):
                pieces.append((start, self._list(start, stop)))
                break
            cycle = self._longest_cycle(start, stop)
            if cycle is None:
                # Step past whatever is irregular here, by more each time that it goes on.
                until = min(stop, self._tick_after_skipping(start, skip))
                pieces.append((start, self._list(start, until)))
                skip *= 2
            else:
                until, period = cycle
                pattern = self.build(start, start + period)  # it may have shorter periods inside
                pieces.append((start, Tile(pattern, start, period)))
                skip = _FIRST_SKIP
            start = until
        return splice([*pieces, (stop, NOTHING)])

    def _cost_to_list(self, start: int, stop: int) -> int:
        points = self._source.count(stop) - self._source.count(start)
        return min(points, stop - start)

    def _is_worth_searching(self, start: int, stop: int) -> bool:
        is_long = self._cost_to_list(start, stop) > 2 * _WORTH_A_SEARCH
        return is_long and self._searches < _MAX_SEARCHES

    def _longest_cycle(self, start: int, stop: int) -> tuple[int, int] | None:
        """The (until, period) that reaches furthest, of those that would save enough listing."""
        self._searches += 1
        if start < 0:  # tick 0 is special to every set
            return None
        cycles = joint_cycles([self._source, *self._reads], start)
        # The last point is always listed, so that `keep` sees where the pattern breaks off.
        before_last_point = self._source.latest(stop) - 1
        for cycle_end, period in sorted(cycles.items(), reverse=True):
            until = min(cycle_end, before_last_point)
            fits_twice = start + 2 * period <= until
            if fits_twice and self._cost_to_list(start + period, until) > _WORTH_A_SEARCH:
                return until, period
        return None

    def _tick_after_skipping(self, start: int, skip: int) -> int:
        """The first tick that lies both `skip` ticks and `skip` points after `start`."""
        rank = self._source.count(start) + skip
        return max(start + skip, self._source.first_tick_at(rank))

    def _list(self, start: int, stop: int) -> Points:
        self._points_listed += self._cost_to_list(start, stop)
        if self._points_listed > MAX_POINTS:
            raise _too_irregular()
        ticks = between(self._source, start, stop)
        if self._keep is not None and len(ticks):
            ticks = ticks[self._keep(ticks)]
        return Listed(ticks)


def distinct(points: Points, stop: int) -> Points:
    """The ticks up to `stop` that have a point, each once."""
    return select(points, keep=None, reads=[], stop=stop)


def common(first: Points, second: Points, stop: int) -> Points:
    """The ticks up to `stop` that both sets have.

    >>> common(Stride(4), Stride(6), 100).nth(np.arange(1, 4)).tolist()
    [12, 24, 36]
    """
    if isinstance(first, Stride) and isinstance(second, Stride):
        has_whole_steps = first.step.denominator == second.step.denominator == 1
        if has_whole_steps:
            return _intersect_strides(first, second).within(-1, stop)
    sparse, dense = sorted([first, second], key=lambda points: points.count(stop))
    return select(sparse, keep=dense.has, reads=[dense], stop=stop)


def _intersect_strides(first: Stride, second: Stride) -> Points:
    """Where two strides with whole steps meet, by the Chinese remainder theorem.

    They meet never, or once in every least common multiple of their steps. No period is listed,
    so the steps may be of any size.
    """
    first_step = int(first.step)
    second_step = int(second.step)
    distance = second.nth(1) - first.nth(1)
    gcd = math.gcd(first_step, second_step)
    if distance % gcd or not first.size or not second.size:
        return NOTHING

    # Solve `steps * first_step == distance`, modulo the second step.
    inverse = pow(first_step // gcd, -1, second_step // gcd)
    steps = distance // gcd * inverse
    meeting = first.nth(1) + steps * first_step

    step = lcm(first_step, second_step)
    both_begun = max(first.nth(1), second.nth(1))
    one_ends = min(first.nth(first.size), second.nth(second.size))
    return Stride(step, meeting % step).within(both_begun - 1, one_ends)


def union(parts: Sequence[Points], stop: int) -> Points:
    """The ticks that any part has, each once. No part may have a tick twice, or one after `stop`.

    It adds the parts and takes off their overlaps: up to 24, every 4th and every 6th tick make
    6 + 4 - 2 ticks.

    >>> parts = [Stride(4).within(0, 10**15), Stride(6).within(0, 10**15)]
    >>> union(parts, 10**15).count(24)
    8
    """
    if not parts:
        return NOTHING
    largest, *others = sorted(parts, key=lambda points: -points.count(stop))
    united = largest
    added = [largest]
    overlaps = []
    for part in others:
        added.append(part)
        overlaps.append(common(united, part, stop))
        united = Sum(added, overlaps)
    return united


def gaps(points: Points, start: int, stop: int) -> set[int]:
    """Every distance between neighbouring points after `start` and up to `stop`.

    >>> sorted(gaps(Tile(Listed([4, 8, 10]), 0, 10), 0, 10**15))
    [2, 4]
    """
    inside = points.within(start, stop)
    size = inside.size
    if isinstance(inside, Stride) and size > 1:  # its gaps are its step, rounded down or up
        span = inside.nth(size) - inside.nth(1)
        return {span // (size - 1), ceil_div(span, size - 1)}

    distances = set()

    def add_gaps_after(ranks: Array) -> None:
        if len(ranks):
            differences = inside.nth(ranks + 1) - inside.nth(ranks)
            distances.update(np.unique(differences).tolist())

    def add_gaps_around(ticks: Array) -> None:
        first_ranks = inside.count(ticks - 1) + 1
        last_ranks = inside.count(ticks)
        if (first_ranks < last_ranks).any():  # several points share a tick
            distances.add(0)
        add_gaps_after(first_ranks[first_ranks > 1] - 1)
        add_gaps_after(last_ranks[last_ranks < size])

    visit_periods(inside, add_gaps_around, reads=[], stop=stop)
    return distances


class Uncounted(Points):
    """A union whose period is too long to list, such as of three large prime intervals.

    It can be iterated, and counted over a short range, but not over the whole run. No part has a
    tick twice, and `last_tick` is where they end.
    """

    def __init__(self, parts: Sequence[Points], last_tick: int) -> None:
        self.parts = tuple(parts)
        self.last_tick = last_tick

    def count(self, tick: IntOrArray) -> IntOrArray:
        return self.within(-1, _largest(tick)).count(tick)

    def nth(self, rank: IntOrArray) -> IntOrArray:
        last_rank = _largest(rank)
        stop = last_rank
        listed = self.within(-1, stop)
        while listed.size < last_rank and stop < self.last_tick:
            stop = self._twice_as_far(stop)
            listed = self.within(-1, stop)
        return listed.nth(rank)

    def definition(self) -> tuple[object, ...]:
        return (self.last_tick, *self.parts)

    def within(self, start: int, stop: int = NEVER) -> Points:
        stop = min(stop, self.last_tick)
        for part in self.parts:
            if part.count(stop) - part.count(start) > MAX_POINTS:
                raise _too_irregular()
        return Listed(self._list(start, stop))

    def latest(self, tick: IntOrArray) -> IntOrArray:
        candidates = [part.latest(tick) for part in self.parts]
        if type(tick) is int:
            return max(candidates)
        return np.maximum.reduce(candidates)

    def chunks(self, done: int, stop: int) -> Iterator[Array]:
        start = -1
        stop = min(stop, self.last_tick)
        while start < stop:
            until = stop
            for part in self.parts:
                last_rank = part.count(start) + _CHUNK
                until = min(until, part.first_tick_at(last_rank))
            ticks = self._list(start, until)
            yield ticks[done:]
            done = max(0, done - len(ticks))
            start = until

    def bounds(self, stop: int, done: int) -> tuple[int, int]:
        """The fewest and the most points that there can be up to `stop`, after the first `done`."""
        counts = [part.count(stop) for part in self.parts]
        if_all_overlap = max(0, max(counts) - done)
        if_none_overlap = sum(counts) - done
        return if_all_overlap, if_none_overlap

    def _twice_as_far(self, tick: int) -> int:
        """At least twice the tick, and far enough for some part to double its points."""
        doubling_ticks = []
        for part in self.parts:
            doubled_count = 2 * part.count(tick) + 1
            doubling_ticks.append(part.first_tick_at(doubled_count))
        return max(2 * tick, min(doubling_ticks))

    def _list(self, start: int, stop: int) -> Array:
        stop = max(start, stop)
        ticks = [between(part, start, stop) for part in self.parts]
        return np.unique(np.concatenate(ticks))


def _largest(values: IntOrArray) -> int:
    if type(values) is int:
        return values
    return int(values.max(initial=0))


def _too_irregular() -> NotModelled:
    return NotModelled(
        f"these rules have no common period of at most {MAX_POINTS:,} events, so their events "
        "can be iterated but not counted; give each rule a name of its own, or use intervals "
        "that divide each other."
    )
