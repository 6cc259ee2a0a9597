"""Where device calls end, and events moved there. All of it is on the scale of updates."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import attrs
import numpy as np

from stepcalc._math.periodic import gaps, select
from stepcalc.amounts import Amount
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.planning.clock import Clock
from stepcalc.planning.events import Rule
from stepcalc.planning.plan import Plan, internals, rules_named
from stepcalc.points import (
    NOTHING,
    Array,
    Number,
    Pick,
    Points,
    Stride,
    ceil_div,
    only,
    pick,
    ranked,
    splice,
    total,
)


@attrs.frozen
class Boundaries:
    """The updates at which the host has control: `first`, each `size` after it, and `last`.

    >>> Boundaries(0, 10, 4).ends.nth(np.arange(1, 4)).tolist()
    [4, 8, 10]
    """

    first: int
    last: int
    size: int

    @property
    def count(self) -> int:
        return ceil_div(self.last - self.first, self.size)

    @property
    def ends(self) -> Points:
        """The last update of each call."""
        full = Stride(self.size, self.first + self.size)
        return (
            splice([(self.first, full), (self.last - 1, only(self.last))])
            if self.count
            else NOTHING
        )

    def nearest(self, updates: Points) -> Points:
        """Each of `updates` on its nearest boundary, the later of two. Points `size` apart stay apart.

        >>> Boundaries(0, 10, 4).nearest(Stride(4, 1, 3)).nth(np.arange(1, 4)).tolist()
        [0, 4, 10]
        """
        first, last, size = self.first, self.last, self.size
        # Up to these two updates, the start is nearer than any other boundary and some other is nearer than the end.
        early, late = first + (size - 1) // 2, (first + (self.count - 1) * size + last - 1) // 2
        calls = ranked(updates.within(early, late), Stride(size, early + size))
        return splice(
            [
                (first - 1, only(first, updates.count(early))),
                (first, pick(Stride(size, first + size), calls)),
                (last - 1, only(last, updates.count(last) - updates.count(late))),
            ]
        )

    def furthest_move(self, updates: Points) -> int:
        """How far `nearest` moves any of them; half a call, if the two patterns take too long to repeat."""
        try:
            seen = specimens(updates, [self.ends], self.last)
        except NotModelled:
            return self.size // 2
        past = (seen - self.first) % self.size
        return int(np.minimum(past, np.minimum(self.size - past, self.last - seen)).max(initial=0))


def specimens(points: Points, reads: Sequence[Points], high: int) -> Array:
    """Enough of the points to stand for all: one period of each pattern that they make with `reads`."""
    found = [np.zeros(0, dtype=np.int64)]

    def note(ticks: Array) -> Array:
        found.append(ticks)
        return ticks < 0

    select(points, note, reads, high)
    return np.concatenate(found)


def updates_due(plan: Plan, name: str) -> Points:
    """The update at which each of a name's events in the plan happens."""
    return total(_updates_due(plan, rule) for rule in rules_named(plan, name))


def _updates_due(plan: Plan, rule: Rule) -> Points:
    start, end, updates = plan.start.batches, plan.end.batches, internals(plan).clock.updates
    # A resume that went back to a window's start has done some events after the plan's own start.
    later = rule.ticks.within(max(start, rule.ticks.first_tick_at(rule.done)), end)
    if not (isinstance(later, Pick) and later.base is updates):
        inside = select(later, lambda ticks: ~updates.has(ticks), [updates], end)
        if inside.size:
            fix = (
                "use Data(leftover='flush')"
                if rule.name == "epoch_end"
                else "give its cadence in updates"
            )
            raise ConfigError(
                f"device_calls: {rule.name!r} happens inside an accumulation window, after batch {inside.nth(1):,}, "
                f"where no call can end; {fix}."
            )
    first, waiting = plan.start.updates, max(0, rule.ticks.count(start) - rule.done)
    ranks = ranked(later, updates)
    return splice([(first - 1, only(first, waiting)), (first, ranks)]) if waiting else ranks


def moved_rule(plan: Plan, rule: Rule, boundaries: Boundaries) -> Rule:
    """The rule with its events on their nearest boundaries. Those done before the plan stay before it."""
    start, first = plan.start.batches, boundaries.first
    moved = boundaries.nearest(_updates_due(plan, rule))
    past = min(rule.done, rule.ticks.count(start - 1))
    at_start = only(start, rule.done - past + moved.count(first))
    later = pick(internals(plan).clock.updates, moved.within(first))
    return attrs.evolve(
        rule, ticks=splice([(-1, rule.ticks), (start - 1, at_start), (start, later)])
    )


def spacing(updates: Points, first: int, last: int) -> tuple[int, int]:
    """The gcd of the distances from `first` to the points before `last`, and the least gap between two points.

    The gcd is 0 if there is no such distance, and the gap is the whole length if there are no two points.

    >>> spacing(splice([(0, Stride(4)), (9, only(10))]), 0, 10)
    (4, 2)
    """
    before = updates.count(last - 1)
    if not before:
        return 0, last - first
    inner = gaps(updates, first - 1, last - 1) - {0}
    closing = [last - updates.nth(before)] * updates.has(last)
    return functools.reduce(math.gcd, inner, updates.nth(1) - first), min(
        [*inner, *closing, last - first]
    )


def updates_within(tolerance: Amount, plan: Plan) -> int:
    """How many updates fit in an amount wherever they fall: each counts as much as the plan's largest."""
    clock, start, end = internals(plan).clock, plan.start, plan.end
    unit, value = clock.absolute(tolerance)
    if unit == "updates" or not value:
        return math.floor(value)
    if unit == "epochs":
        largest = max(_parts_of_epochs(clock, start.batches, end.batches), default=0)
    else:
        counter, updates = clock.counter(unit), clock.updates
        seen = updates.count(
            specimens(updates.within(start.batches, end.batches), [counter], end.batches)
        )
        ranks = np.concatenate(
            [seen, seen[seen < end.updates] + 1]
        )  # the window on each side of a specimen
        closed = updates.nth(ranks) if len(ranks) else ranks
        largest = int(
            (counter.count(closed) - counter.count(updates.latest(closed - 1))).max(initial=0)
        )
    return value // largest if largest else end.updates - start.updates


def _parts_of_epochs(clock: Clock, start: int, end: int) -> Iterator[Number]:
    """Parts of an epoch that one update covers, the largest among them."""
    assert clock.epochs
    lines = [(max(start, tick), pace) for tick, _, pace in clock.epochs.lines(start, end)]
    for (low, pace), high in zip(lines, [*(tick for tick, _ in lines[1:]), end]):
        yield from (Fraction(gap) / pace for gap in gaps(clock.updates, low - 1, high))
        for tick in (
            (low + 1, high) if low < high else ()
        ):  # these windows may span a change of pace
            opened, closed = clock.updates.latest(tick - 1), clock.next_update(tick)
            yield clock.value_at("epochs", closed) - clock.value_at("epochs", opened)
