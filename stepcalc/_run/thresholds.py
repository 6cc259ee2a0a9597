"""The counter values at which a periodic cadence is due, in a run or in one of its epochs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

import attrs

from stepcalc.amounts import Amount
from stepcalc.model.cadences import Every, Times
from stepcalc.planning.clock import Clock
from stepcalc.points import NEVER, Number, Points, Stride, pick

EXPIRED = -1  # the `stop` of thresholds of which none is left


@attrs.frozen(kw_only=True, eq=False, repr=False)
class ResumePoint:
    """The point from which a run is planned: tick 0, or a resume.

    Shortening a run can move an event such as `at("50%")` into the past. It then fires at
    `catch_up_tick`: the next update, or at once if the run or an epoch now ends here.

    Attributes:
        clock: The run's counters after the resume.
        unflushed_updates: The updates as they would go on, with no flush at the run's end.
        tick: Where the resume is.
        epoch: The epoch that was under way before the resume.
        catch_up_tick: Where overdue events fire.
        is_resume: False for the start of a new run.
    """

    clock: Clock
    unflushed_updates: Points
    tick: int = 0
    epoch: int = 0
    catch_up_tick: int = 0
    is_resume: bool = False

    def tick_range(self, epoch: int | None) -> tuple[int, int]:
        """The ticks between which an epoch runs, or for None, the whole run."""
        if epoch is None or not self.clock.epochs:
            return 0, self.clock.end
        ends = self.clock.epochs.ends
        return ends.first_tick_at(epoch), ends.first_tick_at(epoch + 1)


def find_resume_point(run_start: ResumePoint, tick: int, previous_clock: Clock) -> ResumePoint:
    """Move the point to a resume at this tick."""
    clock = run_start.clock
    epoch = _epochs_done(previous_clock, tick)
    ends_here = clock.end == tick or _epochs_done(clock, tick) > epoch
    return ResumePoint(
        clock=clock,
        unflushed_updates=run_start.unflushed_updates,
        tick=tick,
        epoch=epoch,
        catch_up_tick=tick if ends_here else clock.next_update(tick + 1),
        is_resume=True,
    )


def _epochs_done(clock: Clock, tick: int) -> int:
    return int(clock.epochs.ends.count(tick)) if clock.epochs else 0


@attrs.frozen(kw_only=True, repr=False)
class Thresholds:
    """The values first, first + step, ... of a counter. A cadence is due when it crosses one.

    Attributes:
        unit: The counter's unit.
        first: The first threshold.
        step: The distance between two.
        max_value: No threshold is above this.
        start: None is crossed before this tick.
        stop: None is crossed after this tick.
        done: How many came before `first`.
    """

    unit: str
    first: Number
    step: Number
    max_value: Number = NEVER
    start: int = 0
    stop: int = NEVER
    done: int = 0

    def crossed(self, clock: Clock, tick: int) -> int:
        """How many thresholds the run has crossed by this tick."""
        tick = min(tick, self.stop)
        if tick < self.start:
            return self.done
        value = min(self.max_value, clock.value_at(self.unit, tick))
        if value < self.first:
            return self.done
        return self.done + (value - self.first) // self.step + 1

    def after(self, crossed: int) -> Thresholds:
        """Those that are left when so many have been crossed."""
        first = self.first + (crossed - self.done) * self.step
        stop = self.stop if first <= self.max_value else EXPIRED
        return attrs.evolve(self, first=first, stop=stop, done=crossed)

    def is_overdue(self, clock: Clock, tick: int) -> bool:
        """Whether the run is already past the first threshold at this tick, and it still counts."""
        if tick < self.start or self.stop == EXPIRED:
            return False
        # With a max_value, `stop` only says where the last one is crossed, and is no deadline.
        past_deadline = tick > self.stop and self.max_value >= NEVER
        return not past_deadline and self.first <= clock.value_at(self.unit, tick)

    def whole_values(self) -> Points:
        """The thresholds of a counter of whole numbers, each value once."""
        if self.step > 1:
            return Stride(self.step, self.first)
        return Stride(1, math.ceil(self.first))

    def ticks(self, clock: Clock, start: int, stop: int) -> Points:
        """For each threshold, the tick that crosses it, if that is after `start` and by `stop`."""
        if self.unit == "epochs" and clock.epochs:
            ticks = clock.epochs.thresholds(self.first, self.step, start, stop)
            return ticks.within(start, stop)
        counter = clock.counter(self.unit)
        last_value = counter.count(stop) if stop < NEVER else NEVER
        return pick(counter, self.whole_values().within(counter.count(start), last_value))

    def spread(self, count: int, after: int) -> Thresholds:
        """So many thresholds, evenly from the value `after` to `max_value`, at least 1 apart."""
        room = self.max_value - after
        step = Fraction(room, count) if 0 < count < room else 1
        return attrs.evolve(
            self,
            first=min(after + step, self.max_value),
            step=step,
            stop=self.stop if count > 0 else EXPIRED,
        )


def run_thresholds(
    rule: Every | Times, point: ResumePoint, moments: Mapping[Amount, int]
) -> Thresholds:
    """A rule's thresholds over the whole run. `moments` has the ticks of `bounds_as_moments`."""
    if isinstance(rule, Times):
        return _times_thresholds(rule, point, epoch=None)
    scope = _Scope(point.clock, start=0, stop=point.clock.end, moments=moments)
    return _every_thresholds(rule.amount, scope, start=rule.start, until=rule.until)


def epoch_thresholds(rule: Every | Times, point: ResumePoint, epoch: int) -> Thresholds:
    """The thresholds, in one epoch, of a rule that restarts each epoch."""
    if isinstance(rule, Times):
        return _times_thresholds(rule, point, epoch)
    epoch_start, epoch_stop = point.tick_range(epoch)
    scope = _Scope(point.clock, start=epoch_start, stop=epoch_stop, moments=None)
    start = _within_epoch(rule.start)
    until = _within_epoch(rule.until)
    return _every_thresholds(rule.amount, scope, start=start, until=until)


def _within_epoch(bound: Amount | None) -> Amount | None:
    return None if bounds_the_run(bound) else bound


def bounds_the_run(bound: Amount | None) -> bool:
    """Whether a per-epoch cadence's start or until is too large to lie within an epoch."""
    if bound is None or bound.share:
        return False
    return bound.unit == "epochs" and bound.value >= 1


def bounds_as_moments(rule: Every, clock: Clock) -> list[Amount]:
    """Those of a rule's start and until that are moments of the run, not values of its counter."""
    bounds = [bound for bound in (rule.start, rule.until) if bound and bound.value]
    if rule.per == "epoch":
        return [bound for bound in bounds if bounds_the_run(bound)]
    if not bounds or clock.absolute(rule.amount)[1] == 0:  # a share of nothing never fires
        return []
    return [bound for bound in bounds if not _is_same_kind(bound, rule.amount, clock)]


def _is_same_kind(bound: Amount, interval: Amount, clock: Clock) -> bool:
    same_unit = clock.unit(bound.unit) == clock.unit(interval.unit)
    return same_unit and bound.share == interval.share


def _times_thresholds(rule: Times, point: ResumePoint, epoch: int | None) -> Thresholds:
    clock = point.clock
    start, stop = point.tick_range(epoch)
    # An epoch that the run's end cuts short keeps the spacing of a full one.
    updates = point.unflushed_updates if stop > clock.end else clock.updates
    updates_before = updates.count(start)
    last_update = updates.count(stop)
    last_tick = EXPIRED
    if last_update > updates_before:
        last_tick = clock.updates.first_tick_at(last_update)
    only_last = Thresholds(
        unit="updates", first=last_update, step=1, max_value=last_update, stop=last_tick
    )
    return only_last.spread(rule.n, after=updates_before)


@attrs.frozen(repr=False)
class _Scope:
    """The ticks over which a rule counts: the whole run, which has `moments`, or one epoch."""

    clock: Clock
    start: int
    stop: int
    moments: Mapping[Amount, int] | None

    def size(self, amount: Amount) -> tuple[str, Number]:
        return self.clock.absolute(amount, self.start, self.stop)

    def value(self, amount: Amount) -> Number:
        """The counter's value when the amount has passed since the scope's start."""
        unit, size = self.size(amount)
        if self.start == 0:
            return size
        return self.clock.value_at(unit, self.start) + size

    def tick(self, amount: Amount) -> int:
        if self.moments is not None:
            return self.moments[amount]
        unit = self.clock.unit(amount.unit)
        tick = self.clock.tick(unit, self.value(amount))
        return max(self.start, tick)


def _every_thresholds(
    interval: Amount, scope: _Scope, *, start: Amount | None, until: Amount | None
) -> Thresholds:
    clock = scope.clock
    unit, step = scope.size(interval)
    if step == 0:  # a share of nothing
        return Thresholds(unit=unit, first=1, step=1, stop=EXPIRED)

    # Zero is the same in any unit.
    if start and start.value == 0:
        start = attrs.evolve(interval, value=0)
    if until and until.value == 0:
        until = attrs.evolve(interval, value=0)

    start_tick = 0
    if start is None:
        first = scope.value(interval)
    elif _is_same_kind(start, interval, clock):
        first = scope.value(start)
    else:
        start_tick = scope.tick(start)
        if unit != "batches":
            start_tick = clock.next_update(start_tick)
        first = clock.value_at(unit, start_tick)

    max_value: Number = NEVER
    if until is None:
        stop_tick = NEVER
    elif _is_same_kind(until, interval, clock):
        max_value = scope.value(until)
        stop_tick = EXPIRED
        if first <= max_value:
            last = max_value - (max_value - first) % step
            stop_tick = max(start_tick, clock.tick(unit, last))
    else:
        stop_tick = scope.tick(until)
        if unit != "batches":
            stop_tick = clock.updates.latest(stop_tick)

    return Thresholds(
        unit=unit, first=first, step=step, max_value=max_value, start=start_tick, stop=stop_tick
    )
