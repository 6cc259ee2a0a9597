"""When each thing happens in a run that is never interrupted.

That time is a sum of counters: each speed's counter times its cost, and each event's count times
its pause. So it is known at any tick without a loop, and a search finds the tick at any time.
"""

from __future__ import annotations

import functools
from bisect import bisect_right
from collections.abc import Iterator
from datetime import timedelta
from fractions import Fraction
from typing import NamedTuple

import attrs

from stepcalc._math.periodic import Uncounted
from stepcalc.analysis.timing.inputs import CHECKPOINT, Setup
from stepcalc.analysis.timing.search import last_within, last_within_near
from stepcalc.analysis.timing.speed import Speed
from stepcalc.durations import MICROSECOND, MICROSECONDS_PER_SECOND
from stepcalc.errors import ConfigError
from stepcalc.planning.plan import internals
from stepcalc.planning.rules import Rule, locate
from stepcalc.points import Points, lcm, total

CACHE_SIZE = 2**14


class Save(NamedTuple):
    """A place that a job can go on from: a checkpoint, a save on exit, or the plan's start.

    Attributes:
        time: When the unbroken run gets past it.
        tick: The batches completed when it is saved.
        checkpoints: How many of the plan's checkpoints are done by then.
        resume_tick: Where training goes on. Gradients are not saved, so that is the last update.
        catch_up: The time that it takes to train from `resume_tick` to `tick` again.
    """

    time: int
    tick: int
    checkpoints: int
    resume_tick: int
    catch_up: int


class _Phase(NamedTuple):
    """While one speed holds, the training time is `offset + cost * counter`."""

    counter: Points
    cost: int
    offset: int


class Stopwatch:
    """The times of the unbroken run, from the plan's start and with no startup.

    A time is an int. Its unit is a part of a microsecond, so small that every time is exact.

    Attributes:
        start: The first tick.
        end: The last tick, which a framework's time budget may bring forward.
        total: The time of the whole run.
        checkpoints: How many checkpoints it saves.
    """

    def __init__(self, setup: Setup) -> None:
        parts = internals(setup.plan)
        self._clock = parts.clock
        self.start = setup.plan.start.batches
        self.end = setup.plan.end.batches

        speeds = list(_speed_phases(setup))
        denominators = [_microseconds_each(speed).denominator for _, speed in speeds]
        self.microsecond = functools.reduce(lcm, denominators)
        self._phase_starts: list[int] = []
        self._phases: list[_Phase] = []
        for tick, speed in speeds:
            self._add_phase(tick, speed)

        self.save_pause = self.time(setup.save_pause)
        self._paused_rules = [
            (_countable(rule, self.end), self.time(setup.pauses.get(rule.name, timedelta(0))))
            for rule in parts.rules
            if rule.name in setup.pauses or rule.name == CHECKPOINT
        ]
        if setup.settings.budget:
            self.end = self._tick_that_spends(setup.settings.budget.duration)
        self.total = self.departure(self.end)

        self._save_rules = [rule for rule, _ in self._paused_rules if rule.name == CHECKPOINT]
        self._save_ticks = total(rule.ticks for rule in self._save_rules)
        self._saves_done = sum(rule.done for rule in self._save_rules)
        self.checkpoints = self._checkpoints_by(self.end)
        self.checkpoint = functools.lru_cache(CACHE_SIZE)(self._checkpoint)

    def _add_phase(self, tick: int, speed: Speed) -> None:
        counter = self._clock.counter(speed.unit)
        cost = int(_microseconds_each(speed) * self.microsecond)
        so_far = self.training(tick) if self._phases else 0
        self._phase_starts.append(tick)
        self._phases.append(_Phase(counter, cost, offset=so_far - cost * counter.count(tick)))

    def _tick_that_spends(self, budget: timedelta) -> int:
        """The first batch to end with the budget spent. A resumed run has spent some already."""
        spent = -self._phases[0].offset
        spent += sum(pause * rule.done for rule, pause in self._paused_rules)
        left = self.time(budget) - spent
        if left <= 0:
            return self.start
        last_in_budget = last_within(self.arrival, left - 1, self.start, self.end)
        return min(last_in_budget + 1, self.end)

    # Converting times.

    def time(self, duration: timedelta) -> int:
        return duration // MICROSECOND * self.microsecond

    def duration(self, time: int) -> timedelta:
        """The nearest timedelta."""
        try:
            return (time + self.microsecond // 2) // self.microsecond * MICROSECOND
        except OverflowError:
            raise ConfigError(
                f"the run takes over {timedelta.max.days:,} days; check the speed and its unit."
            ) from None

    # From ticks to times.

    def training(self, tick: int) -> int:
        """The time spent on batches up to a tick."""
        counter, cost, offset = self._phases[bisect_right(self._phase_starts, tick) - 1]
        return offset + cost * counter.count(tick)

    def arrival(self, tick: int) -> int:
        """When the run gets to a tick, before that tick's pauses."""
        return self.training(tick) + self._paused(tick - 1)

    def departure(self, tick: int) -> int:
        """When that tick's pauses are over."""
        return self.training(tick) + self._paused(tick)

    def _paused(self, tick: int) -> int:
        time = 0
        for rule, pause in self._paused_rules:
            time += pause * _events_by(rule, tick)
        return time

    def event_count(self, name: str) -> int:
        """How often an event that has a pause happens."""
        rules = [rule for rule, _ in self._paused_rules if rule.name == name]
        return sum(_events_by(rule, self.end) for rule in rules)

    # From times to ticks.

    def tick_at(self, time: int, tolerance: int = 0) -> int:
        """The last tick whose batch is complete at this time, give or take `tolerance`."""
        under_way = self._first_departure(time - tolerance)
        if under_way == self.start or self.arrival(under_way) <= time + tolerance:
            return under_way
        # With a speed in updates, batches inside a window take no time, and are not counted yet.
        previous = under_way - 1
        left_at = self.departure(previous)
        if previous == self.start or self.departure(previous - 1) < left_at:
            return previous
        return self._first_departure(left_at)

    def _first_departure(self, time: int) -> int:
        """The first tick that the run leaves at this time or later."""
        return last_within(self.departure, time - 1, self.start - 1, self.end - 1) + 1

    # Places to go on from.

    def _checkpoints_by(self, tick: int) -> int:
        return sum(_events_by(rule, tick) for rule in self._save_rules)

    def _checkpoint(self, number: int) -> Save:
        """One of the plan's checkpoints, counted from 1. Number 0 is the plan's start."""
        if not number:
            return self._save(time=0, tick=self.start, checkpoints=0)
        index = self._saves_done + number - 1
        tick = self._save_ticks.nth(index + 1)
        saving_rule, rank = locate(self._save_rules, tick, index)

        # At its tick, the rules before the checkpoint's have fired, and those after it have not.
        time = self.training(tick)
        fired_until = tick
        for rule, pause in self._paused_rules:
            if rule is saving_rule:
                time += pause * (rank - rule.done)
                fired_until = tick - 1
            else:
                time += pause * _events_by(rule, fired_until)
        return self._save(time=time, tick=tick, checkpoints=number)

    def _save(self, *, time: int, tick: int, checkpoints: int) -> Save:
        resume_tick = max(self.start, self._clock.updates.latest(tick))
        catch_up = 0
        if resume_tick < tick:
            catch_up = self.training(tick) - self.training(resume_tick)
        return Save(time, tick, checkpoints, resume_tick, catch_up)

    def _checkpoint_time(self, number: int) -> int:
        return self.checkpoint(number).time

    def last_save(self, time: int, since: Save) -> Save:
        """The last checkpoint whose pause has ended by this time, or `since` if that is later."""
        if time < since.time:
            return since
        guess = time * self.checkpoints // max(self.total, 1)
        number = last_within_near(
            self._checkpoint_time, time, since.checkpoints, self.checkpoints, guess=guess
        )
        if number == since.checkpoints:
            return since
        return self.checkpoint(number)

    def last_exit(self, time: int) -> tuple[Save, int]:
        """The last update that can be saved by this time, and the pause that this adds."""
        updates = self._clock.updates
        leaves_room = last_within(self.departure, time - self.save_pause, self.start, self.end)

        # An update that has a checkpoint needs no other save, so one more update may fit.
        next_update = min(updates.next_after(leaves_room), self.end)
        checkpoint = self.checkpoint(self._checkpoints_by(next_update))
        if checkpoint.resume_tick == next_update and checkpoint.time <= time:
            return checkpoint, 0

        tick = max(self.start, updates.latest(leaves_room))
        checkpoint = self.checkpoint(self._checkpoints_by(tick))
        if checkpoint.tick == tick:
            return checkpoint, 0
        save = self._save(time=self.departure(tick), tick=tick, checkpoints=checkpoint.checkpoints)
        return save, self.save_pause


def _events_by(rule: Rule, tick: int) -> int:
    """A rule's events up to a tick, without those that a resumed plan has behind it."""
    count = rule.ticks.count(tick) - rule.done
    return count if count > 0 else 0  # `max` would be slower, and every search ends here


def _countable(rule: Rule, end: int) -> Rule:
    """Irregular events are listed for every count, so list them once, or raise NotModelled."""
    if isinstance(rule.ticks, Uncounted):
        return attrs.evolve(rule, ticks=rule.ticks.within(-1, end))
    return rule


def _microseconds_each(speed: Speed) -> Fraction:
    return MICROSECONDS_PER_SECOND / speed.per_second


def _speed_phases(setup: Setup) -> Iterator[tuple[int, Speed]]:
    """The speeds that the plan gets to, in order, each with the tick after which it holds."""
    clock = internals(setup.plan).clock
    phases = []
    for start, speed in setup.speeds.items():
        unit, value = clock.absolute(start)
        phases.append((clock.tick(unit, value), value, speed))
    phases.sort(key=lambda phase: phase[:2])

    first_tick = setup.plan.start.batches
    begun = [speed for tick, _, speed in phases if tick <= first_tick]
    yield first_tick, begun[-1]
    for tick, _, speed in phases:
        if first_tick < tick < clock.end:
            yield tick, speed
