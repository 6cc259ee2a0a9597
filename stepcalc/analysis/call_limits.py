"""What limits the number of updates in a device call, and the largest number that is allowed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction

import attrs
import numpy as np

from stepcalc._math.divisors import largest_divisor
from stepcalc._math.periodic import gaps
from stepcalc.amounts import Amount
from stepcalc.analysis.event_updates import event_updates, measure_spacing, representative_ticks
from stepcalc.model.cadences import Every
from stepcalc.model.fields import Where, check_bool, check_int
from stepcalc.planning.clock import Clock
from stepcalc.planning.origin import moves_events
from stepcalc.planning.plan import Plan, internals
from stepcalc.points import Number, Points
from stepcalc.tables import pluralize

_FIRST_EVENTS = 16  # measured before all the others, since they often settle a limit


@attrs.frozen(kw_only=True)
class Limit:
    """The call sizes that one event or argument allows.

    Attributes:
        name: The event or the argument.
        any_up_to: Every size up to this one is allowed.
        divisors_of: So is every divisor of this number. If it is 0, all sizes are.
        reason: The limit in words.
    """

    name: str
    any_up_to: int
    divisors_of: int
    reason: str


def event_limit(plan: Plan, name: str, tolerance: Amount) -> Limit:
    """The sizes that keep a name's events within the tolerance, and merge no two of them."""
    first = plan.start.updates
    last = plan.end.updates
    events = event_updates(plan, name)
    max_move = updates_within(tolerance, plan)
    # No update is further than t from a multiple of 2t + 1.
    max_size = 2 * max_move + 1

    # One period of all the events can be very long. The later ones cannot change the limit if
    # the gcd is 1 already and none of their gaps can be smaller than the size found so far.
    first_events = events.within(-1, events.first_tick_at(_FIRST_EVENTS))
    gcd, min_gap = measure_spacing(first_events, first, last)
    if events.size > _FIRST_EVENTS:
        size_so_far = min(max_size, min_gap)
        if gcd != 1 or size_so_far > _guaranteed_gap(plan, name):
            gcd, min_gap = measure_spacing(events, first, last)

    # Events that are a whole call apart never move to the same boundary.
    any_up_to = min(max_size, min_gap)
    if gcd >= any_up_to:
        reason = f"falls on multiples of {gcd:,}"
    elif any_up_to == min_gap:
        reason = f"has events {pluralize(min_gap, 'update')} apart"
    else:
        reason = f"may move {pluralize(max_move, 'update')}"
    return Limit(name=name, any_up_to=any_up_to, divisors_of=gcd, reason=f"{name!r} {reason}")


def _guaranteed_gap(plan: Plan, name: str) -> int:
    """The fewest updates between two events of a name, as far as its cadence alone shows."""
    run = plan.run
    if run is None or run.changes or moves_events(internals(plan).origin):
        return 1
    cadence = run.events.get(name)
    if isinstance(cadence, Every) and cadence == Every(cadence.amount):  # a plain interval
        return max(1, updates_within(cadence.amount, plan))
    return 1


def argument_limits(
    plan: Plan, *, most: int | None, short_last: bool, cross_epochs: bool
) -> Iterator[Limit]:
    """The limits that the arguments of `device_calls` set."""
    first = plan.start.updates
    last = plan.end.updates
    if not check_bool(cross_epochs, Where("device_calls", "cross_epochs", cross_epochs)):
        epoch_ends = event_updates(plan, "epoch_end")
        gcd = measure_spacing(epoch_ends, first, last).gcd
        reason = f"cross_epochs=False, and epochs end on multiples of {gcd:,}"
        yield Limit(name="cross_epochs", any_up_to=1, divisors_of=gcd, reason=reason)
    if not check_bool(short_last, Where("device_calls", "short_last", short_last)):
        length = last - first
        reason = f"short_last=False, and there are {pluralize(length, 'update')}"
        yield Limit(name="short_last", any_up_to=1, divisors_of=length, reason=reason)
    if most is not None:
        where = Where("device_calls", "most", most)
        most = check_int(most, where, fix="leave it out for no limit")
        yield Limit(name="most", any_up_to=most, divisors_of=1, reason=f"most={most:,}")


def largest_size(limits: Iterable[Limit], length: int) -> int:
    """The largest size that all the limits allow, in a run of `length` updates."""
    length = max(1, length)
    best = 1
    must_divide = 0
    # Going up in size, each limit that is passed adds a number that the size must divide.
    for limit in sorted(limits, key=lambda limit: limit.any_up_to):
        ceiling = min(limit.any_up_to, length)
        size = largest_divisor(must_divide, max(1, ceiling))
        best = max(best, size)
        must_divide = math.gcd(must_divide, limit.divisors_of)
    return max(best, largest_divisor(must_divide, length))


def binding_limits(limits: Sequence[Limit], length: int) -> tuple[Limit, ...]:
    """Some of the limits that give the same size by themselves, with none to spare."""
    size = largest_size(limits, length)
    binding = list(limits)
    for candidate in reversed(limits):
        others = [limit for limit in binding if limit is not candidate]
        if largest_size(others, length) == size:
            binding = others
    return tuple(binding)


def updates_within(amount: Amount, plan: Plan) -> int:
    """How many updates fit in an amount, even if each is as large as the plan's largest."""
    clock = internals(plan).clock
    unit, value = clock.absolute(amount)
    if unit == "updates" or not value:
        return math.floor(value)

    if unit == "epochs":
        largest = max(_update_sizes_in_epochs(plan), default=0)
    else:
        largest = _largest_update(plan, clock.counter(unit))
    if not largest:  # the counter no longer rises, so the whole plan fits
        return plan.end.updates - plan.start.updates
    return value // largest


def _largest_update(plan: Plan, counter: Points) -> int:
    """The most that a counter rises in one of the plan's updates."""
    updates = internals(plan).clock.updates
    end = plan.end
    remaining = updates.within(plan.start.batches, end.batches)
    ticks = representative_ticks(remaining, [counter], end.batches)
    if not len(ticks):
        return 0
    sampled = updates.count(ticks)

    # Measure the window on both sides of each sampled update.
    following = sampled[sampled < end.updates] + 1
    window_ends = updates.nth(np.concatenate([sampled, following]))
    window_starts = updates.latest(window_ends - 1)
    rises = counter.count(window_ends) - counter.count(window_starts)
    return int(rises.max())


def _update_sizes_in_epochs(plan: Plan) -> Iterator[Number]:
    """The part of an epoch that an update covers, for enough updates to include the largest."""
    clock = internals(plan).clock
    assert clock.epochs
    start = plan.start.batches
    end = plan.end.batches
    # Along each line, all epochs have the same number of batches.
    lines = list(clock.epochs.lines(start, end))
    edges = [max(start, line.start) for line in lines]
    edges.append(end)

    for line, left, right in zip(lines, edges, edges[1:]):
        for batches in gaps(clock.updates, left - 1, right):
            yield Fraction(batches) / line.batches_per_epoch
        if left < right:  # its first and last window may reach into a neighbouring line
            yield _window_in_epochs(clock, left + 1)
            yield _window_in_epochs(clock, right)


def _window_in_epochs(clock: Clock, tick: int) -> Number:
    """The part of an epoch that is covered by the window with the batch that ends at `tick`."""
    window_start = clock.updates.latest(tick - 1)
    window_end = clock.next_update(tick)
    return clock.value_at("epochs", window_end) - clock.value_at("epochs", window_start)
