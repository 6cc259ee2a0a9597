"""The ticks at which a cadence fires. `counters` is always a `Counters`."""

import math
from fractions import Fraction

import attrs

from tests.helpers.simulator.rows import epoch_ends, kind


@attrs.frozen(kw_only=True)
class _Scope:
    """What a rule counts within: the whole run, or one epoch."""

    start: int
    stop: int  # a share is a part of what happens from `start` to here
    last_tick: int  # `every` goes on to here, which for the whole run is past its end


def firing_ticks(counters, cadence):
    """The set of ticks at which any rule of the cadence fires, also after the run's end."""
    ticks = set()
    for rule in cadence.rules:
        ticks.update(_rule_ticks(counters, rule))
    return {tick for tick in ticks if tick <= counters.last_tick}


def spread_evenly(n, updates):
    """The ones of these updates at which `times(n)` fires."""
    if not updates:
        return set()
    return {updates[math.ceil(Fraction(k * len(updates), n)) - 1] for k in range(1, n + 1)}


def _rule_ticks(counters, rule):
    if kind(rule) == "At":
        return [counters.when(amount) for amount in rule.amounts]
    if kind(rule) == "Doubling":
        return _doubling_ticks(counters, rule)
    if rule.per == "epoch":
        return _per_epoch_ticks(counters, rule)
    whole_run = _Scope(start=0, stop=counters.end, last_tick=counters.last_tick)
    if kind(rule) == "Times":
        return _times_ticks(counters, rule, whole_run)
    return _every_ticks(counters, rule, whole_run)


def _doubling_ticks(counters, rule):
    unit, until = counters.measure(rule.until)
    threshold = 1
    while threshold <= until:
        yield counters.due_tick(unit, threshold)
        threshold *= 2


def _times_ticks(counters, rule, scope):
    rows = counters.rows
    if scope.stop > counters.end:
        rows = counters.unflushed_rows  # a partial last epoch keeps a full one's spacing
    updates_before = rows[scope.start]["updates"]
    updates = range(updates_before + 1, rows[scope.stop]["updates"] + 1)
    return [counters.due_tick("updates", update) for update in spread_evenly(rule.n, updates)]


def _every_ticks(counters, rule, scope):
    unit, interval = counters.measure(rule.amount, scope.start, scope.stop)
    if interval == 0:  # a share of nothing
        return
    tick, threshold = _first_threshold(counters, rule, scope)

    max_threshold = math.inf
    last_firing = counters.last_tick
    if rule.until:
        bound = _bound_as_threshold(counters, rule, rule.until, scope)
        if bound is None:
            last_firing = counters.when(rule.until, scope.start, scope.stop)
        else:
            max_threshold = bound

    while threshold <= max_threshold:
        tick = counters.first_tick_at(unit, threshold, tick)
        if tick > scope.last_tick:
            return
        firing = counters.round_to_update(unit, tick)
        if firing <= last_firing:
            yield firing
        threshold += interval


def _first_threshold(counters, rule, scope):
    """The tick from which `every` watches its counter, and the first value that it waits for."""
    unit, interval = counters.measure(rule.amount, scope.start, scope.stop)
    if not rule.start:
        return scope.start, counters.rows[scope.start][unit] + interval
    bound = _bound_as_threshold(counters, rule, rule.start, scope)
    if bound is not None:
        return scope.start, bound
    tick = counters.when(rule.start, scope.start, scope.stop)
    tick = counters.round_to_update(unit, tick)
    return tick, counters.rows[min(tick, counters.last_tick)][unit]


def _bound_as_threshold(counters, rule, bound, scope):
    """A `start` or `until` as a value of the rule's counter, or None if it counts another way."""
    unit, _ = counters.measure(rule.amount, scope.start, scope.stop)
    bound_unit, size = counters.measure(bound, scope.start, scope.stop)
    counts_alike = bound_unit == unit and bound.share == rule.amount.share
    if counts_alike or bound.value == 0:  # 0 is the same in every unit
        return counters.rows[scope.start][unit] + size
    return None


def _per_epoch_ticks(counters, rule):
    if kind(rule) == "Times":
        return _ticks_in_each_epoch(counters, rule, _times_ticks)

    first_firing = 0
    last_firing = counters.last_tick
    if _bounds_the_whole_run(rule.start):
        first_firing = counters.when(rule.start)
        rule = attrs.evolve(rule, start=None)
    if _bounds_the_whole_run(rule.until):
        last_firing = counters.when(rule.until)
        rule = attrs.evolve(rule, until=None)
    ticks = _ticks_in_each_epoch(counters, rule, _every_ticks)
    return [tick for tick in ticks if first_firing <= tick <= last_firing]


def _bounds_the_whole_run(bound):
    return bound is not None and bound.unit == "epochs" and not bound.share and bound.value >= 1


def _ticks_in_each_epoch(counters, rule, ticks_in_scope):
    boundaries = [0, *epoch_ends(counters.rows)]
    for start, stop in zip(boundaries, boundaries[1:]):
        if counters.flush and 0 < counters.end <= start:
            return  # the run's last update belongs to no later epoch
        epoch = _Scope(start=start, stop=stop, last_tick=stop)
        starts_at_run_end = 0 < counters.end == start
        for tick in ticks_in_scope(counters, rule, epoch):
            if starts_at_run_end and tick == start:
                continue  # no epoch opens there
            yield tick
