"""Cadences with per="epoch", whose count restarts each epoch.

Most epochs are alike, so only one period of them is worked out, and then repeated.
"""

from __future__ import annotations

from collections.abc import Sequence

from stepcalc._math.periodic import distinct
from stepcalc._run.cadence_state import CadenceState
from stepcalc._run.crossings import AllowedTicks
from stepcalc._run.thresholds import bounds_the_run
from stepcalc.errors import NotModelled
from stepcalc.model.cadences import Every, Times, cadence_amounts
from stepcalc.planning.clock import Clock
from stepcalc.points import ALL, NEVER, NOTHING, Points, Tile, joint_cycles, only, ranked, splice

MAX_DIFFERENT_EPOCHS = 50_000


def active_ticks(rule: Every | Times, state: CadenceState) -> tuple[int, int]:
    """The ticks after which, and up to which, the rule may fire."""
    start = -1
    stop = NEVER
    if isinstance(rule, Every):
        if rule.start and bounds_the_run(rule.start):
            start = state.moments[rule.start] - 1
        if rule.until and bounds_the_run(rule.until):
            stop = state.moments[rule.until]
    return start, stop


def firing_ranks(rule: Every | Times, state: CadenceState, allowed: AllowedTicks) -> list[Points]:
    """Sets of ranks among the allowed ticks. The rule fires at their union."""
    start, stop = active_ticks(rule, state)
    start = max(start, allowed.start)
    stop = min(stop, allowed.horizon)
    ranks_before = allowed.ticks.count(start)
    last_rank = allowed.ticks.count(max(start, stop))

    def to_ranks(ticks: Points, *, may_repeat: bool) -> Points:
        ranks = ranked(ticks, allowed.ticks).within(ranks_before, last_rank)
        return distinct(ranks, last_rank) if may_repeat else ranks

    # A window that is carried over an epoch's end gathers thresholds from both sides of it.
    data = allowed.layout.phases[0].data
    carries = data.leftover == "carry" and allowed.ticks is not ALL
    may_cross_two = _may_cross_two(rule, state, allowed, carries=carries)
    sets = [to_ranks(_ticks_in_all_epochs(rule, state, stop), may_repeat=may_cross_two)]
    if fires_at_epoch_starts(rule):
        sets.append(to_ranks(_later_epoch_starts(allowed.clock), may_repeat=carries))
    return sets


def _may_cross_two(
    rule: Every | Times, state: CadenceState, allowed: AllowedTicks, *, carries: bool
) -> bool:
    """Whether one allowed tick might cross two of the rule's thresholds."""
    unit = state.thresholds[rule].unit
    max_rise = allowed.rise(unit).max_rise
    if unit != "epochs" and max_rise <= 1:
        return False
    if carries or not isinstance(rule, Every) or rule.amount.share:
        return True
    return rule.amount.value < max_rise


def fires_at_epoch_starts(rule: object) -> bool:
    if not isinstance(rule, Every) or rule.per != "epoch":
        return False
    return rule.start is not None and rule.start.value == 0


def _later_epoch_starts(clock: Clock) -> Points:
    """The start of each of the run's epochs but the first."""
    assert clock.epochs
    return clock.epochs.ends.within(-1, clock.end - 1)


def is_due_at_resume(rule: Every | Times, state: CadenceState, previous: CadenceState) -> bool:
    """Whether a change has made the rule due at its own tick, by starting an epoch there."""
    tick = state.point.tick
    _, stop = active_ticks(rule, state)
    if not fires_at_epoch_starts(rule) or tick > stop:
        return False
    starts_now = _later_epoch_starts(state.point.clock).has(tick)
    started_before = _later_epoch_starts(previous.point.clock).has(tick)
    return bool(starts_now and not started_before)


def _ticks_in_all_epochs(rule: Every | Times, state: CadenceState, stop: int) -> Points:
    """For each threshold in each epoch, the tick that crosses it. Exact up to tick `stop`."""
    clock = state.point.clock
    assert clock.epochs
    epoch_ends = clock.epochs.ends
    units = {clock.unit(amount.unit) for amount in cadence_amounts(rule)} - {"epochs"}
    counters = [epoch_ends, clock.updates, *map(clock.counter, units)]

    pieces = []
    epoch = state.point.epoch
    if state.point.is_resume:  # the epoch of a resume is like no other
        pieces += _ticks_in_epoch(rule, state, epoch)
        epoch += 1

    epochs_needed = epoch_ends.count(stop - 1) + 1
    epochs_worked_out = 0
    start = epoch_ends.first_tick_at(epoch)
    while start < stop:
        repeats_until, period = _longest_repetition(counters, epoch_ends, start)
        last_epoch = min(epoch_ends.count(repeats_until), epochs_needed)
        epochs_covered = max(1, last_epoch - epoch)
        epochs_in_period = max(1, epoch_ends.count(start + period) - epoch)
        epochs_in_period = min(epochs_in_period, epochs_covered)

        epochs_worked_out += epochs_in_period
        if epochs_worked_out > MAX_DIFFERENT_EPOCHS:
            raise NotModelled(
                f"{rule!r} differs over more than {MAX_DIFFERENT_EPOCHS:,} epochs; use per='run'."
            )
        ticks = _ticks_in_epochs(rule, state, range(epoch, epoch + epochs_in_period))
        if epochs_covered > epochs_in_period:
            ticks = Tile(ticks, start, period)
        pieces.append((start, ticks))

        epoch += epochs_covered
        start = epoch_ends.first_tick_at(epoch)

    pieces.append((start, NOTHING))
    return splice(pieces)


def _longest_repetition(
    counters: Sequence[Points], epoch_ends: Points, start: int
) -> tuple[int, int]:
    """The last tick up to which the counters repeat in whole epochs, and the period. Or zeros."""
    repetitions = [(0, 0)]
    for until, period in joint_cycles(counters, start).items():
        if start + period <= until and epoch_ends.has(start + period):
            repetitions.append((until, period))
    return max(repetitions)


def _ticks_in_epochs(rule: Every | Times, state: CadenceState, epochs: range) -> Points:
    pieces = []
    for epoch in epochs:
        pieces += _ticks_in_epoch(rule, state, epoch)
    return splice(pieces)


def _ticks_in_epoch(
    rule: Every | Times, state: CadenceState, epoch: int
) -> list[tuple[int, Points]]:
    """The ticks that cross one epoch's thresholds, as pieces to splice."""
    point = state.point
    thresholds = state.thresholds_in(rule, epoch)
    epoch_start, epoch_stop = point.tick_range(epoch)
    start = max(epoch_start, point.tick)
    stop = min(epoch_stop, thresholds.stop)

    first_tick = NOTHING
    if start < thresholds.start <= stop:  # a start in another unit is itself the first threshold
        first_tick = only(thresholds.start)
    start = min(max(start, thresholds.start), epoch_stop)
    later_ticks = NOTHING
    if start < stop:
        later_ticks = thresholds.ticks(point.clock, start, stop)
    return [(epoch_start, first_tick), (start, later_ticks)]
