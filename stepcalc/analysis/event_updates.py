"""Events counted in updates instead of batches: where they fall, and how they are spaced."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stepcalc._math.periodic import gaps, select, visit_periods
from stepcalc.errors import ConfigError
from stepcalc.planning.plan import Plan, event_roles, internals, rules_named
from stepcalc.planning.rules import Rule
from stepcalc.points import Array, Pick, Points, only, ranked, splice, total


class Spacing(NamedTuple):
    """How some events lie between the first and the last update of a plan.

    Attributes:
        gcd: Of their distances from the first update, leaving out an event at the last.
            It is 0 if there is no such distance.
        min_gap: The least gap between two of them, or the plan's length if there are no two.
    """

    gcd: int
    min_gap: int


def event_updates(plan: Plan, name: str) -> Points:
    """The update at which each of the plan's events of this name happens."""
    return total(rule_updates(plan, rule) for rule in rules_named(plan, name))


def rule_updates(plan: Plan, rule: Rule) -> Points:
    """The update at which each of a rule's remaining events happens."""
    start = plan.start
    # A resume from inside a window goes back to its start, so some later events may be done.
    last_done = rule.ticks.first_tick_at(rule.done)
    done_until = max(start.batches, last_done)
    later_ticks = rule.ticks.within(done_until, plan.end.batches)
    _validate_on_updates(plan, rule.name, later_ticks)
    updates = internals(plan).clock.updates
    later = ranked(later_ticks, updates)

    due_at_start = rule.ticks.count(start.batches) - rule.done
    if due_at_start <= 0:
        return later
    at_start = only(start.updates, due_at_start)
    return splice([(start.updates - 1, at_start), (start.updates, later)])


def _validate_on_updates(plan: Plan, name: str, ticks: Points) -> None:
    updates = internals(plan).clock.updates
    if is_picked_from(ticks, updates):  # true by construction, so there is nothing to search
        return
    mid_window = select(
        ticks,
        keep=lambda chunk: ~updates.has(chunk),
        reads=[updates],
        stop=plan.end.batches,
    )
    if not mid_window.size:
        return
    if event_roles(plan)[name].kind == "epoch_end":
        fix = "use Data(leftover='flush')"
    else:
        fix = "give its cadence in updates"
    raise ConfigError(
        f"device_calls: {name!r} happens inside an accumulation window, "
        f"after batch {mid_window.nth(1):,}, where no call can end; {fix}."
    )


def is_picked_from(ticks: Points, base: Points) -> bool:
    """Whether the ticks were built by picking some points of `base`."""
    return isinstance(ticks, Pick) and ticks.base is base


def measure_spacing(events: Points, first: int, last: int) -> Spacing:
    """Measure events that lie from update `first` to update `last`.

    Examples:
        >>> from stepcalc.points import Listed
        >>> measure_spacing(Listed([4, 8, 10]), 0, 10)
        Spacing(gcd=4, min_gap=2)
    """
    length = last - first
    before_last = events.count(last - 1)
    if not before_last:
        return Spacing(gcd=0, min_gap=length)

    distances = gaps(events, first - 1, last - 1)
    distances.discard(0)
    first_distance = events.nth(1) - first
    gcd = functools.reduce(math.gcd, distances, first_distance)
    # A call always ends with the run, so an event there counts for the gap but not for the gcd.
    if events.has(last):
        distances.add(last - events.nth(before_last))
    return Spacing(gcd=gcd, min_gap=min([length, *distances]))


def representative_ticks(points: Points, others: Sequence[Points], stop: int) -> Array:
    """Enough points to stand for all up to `stop`: one period of each pattern with `others`."""
    visited = [np.zeros(0, dtype=np.int64)]
    visit_periods(points, visit=visited.append, reads=others, stop=stop)
    return np.concatenate(visited)
