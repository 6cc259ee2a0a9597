"""A Run worked out: its layout, end, counters, rates and events, one change after another."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import attrs

from stepcalc._run.batches import Layout
from stepcalc._run.lr_curves import Ruler
from stepcalc._run.lr_schedule import Schedule
from stepcalc._run.optimizer_steps import Stepping, far_clock
from stepcalc._run.phases import AT_ONCE, schedule_of, with_sequence_length
from stepcalc._run.triggers import continued
from stepcalc.amounts import Amount, updates
from stepcalc.errors import ConfigError, error_context
from stepcalc.model.cadences import Cadence, cadence_amounts
from stepcalc.model.data import Batch, batch_phases
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Change, Run
from stepcalc.planning.clock import Clock
from stepcalc.planning.events import Rule
from stepcalc.planning.rates import LRSchedule
from stepcalc.points import NEVER, NOTHING, Number, Points, pick


@attrs.frozen
class DataPosition:
    """A point in the data: so many samples into an epoch, or into a stream."""

    epoch: int
    offset: int


class ResolvedRun:
    """A run as it stands after a change, or with no `earlier` resolved as it first was.

    All that happened up to the change is taken over from `earlier`, which is not kept.
    """

    def __init__(
        self, run: Run, earlier: ResolvedRun | None = None, change: Change | None = None
    ) -> None:
        change = change or Change(at=0)
        self.run, self.start, self._earlier = run, change.at, earlier
        self.names = [optimizer.name for optimizer in run.optimizers]
        if earlier and (
            change.at > earlier.clock.end or earlier.clock.updates.latest(change.at) != change.at
        ):
            raise ConfigError(
                f"Change(at={change.at}): that batch is no update of this run; let sc.resume record it."
            )
        self.length: Amount = change.length or (earlier.length if earlier else run.length)
        self.goal: Amount | DataPosition = self._goal(change)
        self.phases: Sequence[
            tuple[Amount, Batch, int]
        ]  # each phase's start as given, its batch, and its tick
        self.layout: Layout = self._layout(change)
        end = self._end()
        if end < self.start:
            fix = "a length counts from the original start"
            raise ConfigError(
                f"resume(length='{self.length}'): the run is already past that; {fix}."
            )
        clock = self.layout.clock(self.names, end)
        clock.validate_range()
        self.stepping: Stepping = Stepping(
            run, self.layout, clock, end, self.start, earlier.stepping if earlier else None
        )
        self.clock: Clock = self.stepping.clock
        self.clock.validate_range()
        self.schedules: dict[str, Schedule] = {
            each.name: self._schedule(each, change) for each in run.optimizers
        }
        self.cadences: Mapping[str, Cadence] = {
            **(earlier.cadences if earlier else run.events),
            **change.events,
        }
        self.events: dict[str, Points] = {name: self._event(name, change) for name in self.cadences}
        self.rules: list[Rule] = list(self._rules())
        self._earlier = None
        self.stepping.firing.finish()

    def batch_at(self, tick: int) -> Batch:
        """The Batch of the update that follows this tick."""
        return self.layout.phase_at(tick).batch

    def lr_schedules(self) -> dict[str, LRSchedule]:
        schedules = self.schedules.items()
        return {name: schedule.rate(self.clock) for name, schedule in schedules if schedule.terms}

    def _goal(self, change: Change) -> Amount | DataPosition:
        earlier = self._earlier
        if not earlier or change.length:
            return self.length
        if change.batch is None or (
            change.keep == "samples" and isinstance(earlier.goal, DataPosition)
        ):
            return earlier.goal  # the place first aimed for, so that roundings do not add up
        if change.keep == "updates":
            return updates(earlier.clock.updates.count(earlier.clock.end))
        return DataPosition(*earlier.layout.place(earlier.clock.end))

    def _layout(self, change: Change) -> Layout:
        earlier, phases = self._earlier, batch_phases(change.batch or self.run.batch)
        if earlier:
            batch = earlier.layout.phase_at(self.start).batch
            if change.batch:
                phases = [
                    (start, with_sequence_length(new, batch.sequence_length))
                    for start, new in phases
                ]
            else:
                phases = [(AT_ONCE, batch)] + [
                    phase[:2] for phase in earlier.phases if phase[2] > self.start
                ]
                flushed = earlier.layout.counters["updates"].latest(self.start) != self.start
                if self.goal == earlier.goal or not (
                    flushed or any(start.share for start, _ in phases)
                ):
                    self.phases = earlier.phases
                    return earlier.layout
        layout = Layout(
            self.run.data,
            schedule_of(self.run, phases, self.length),
            earlier.layout if earlier else None,
            self.start,
        )
        self.phases = [(*phase, tick) for phase, tick in zip(phases, layout.begins)]
        return layout

    def _end(self) -> int:
        clock, goal = self.layout.clock(self.names, NEVER), self.goal
        if isinstance(goal, DataPosition):
            goal = self._amount_at(goal, clock)
        with error_context(f"length='{goal}'"):
            unit, value, up = clock.unit(goal.unit), goal.value, self.run.rounding == "up"
        if unit == "batches":
            return math.ceil(value) if up else math.floor(value)
        if unit == "epochs" and value.denominator == 1:
            return clock.first_tick_at(unit, value)
        if unit.endswith("steps"):
            if any(
                each.share
                for optimizer in self.run.optimizers
                for each in cadence_amounts(optimizer.every)
            ):
                raise ConfigError(
                    f"length='{goal}': an optimizer's rhythm is a share of this; use updates instead."
                )
            clock = self._far_clock(NEVER, unit, value)
        tick = clock.tick(unit, value)
        if tick >= NEVER:
            raise ConfigError(
                f"length='{goal}': the optimizers stop before that; shorten it, or let them go on."
            )
        return (
            tick
            if up or clock.value_at(unit, tick) == value
            else int(clock.updates.latest(tick - 1))
        )

    def _amount_at(self, place: DataPosition, clock: Clock) -> Amount:
        if not (self.run.data.samples and clock.epochs):
            return Amount(place.offset, "samples")
        opened, closed = (
            clock.value_at("samples", clock.epochs.first_tick_at(place.epoch + n)) for n in (0, 1)
        )
        if 0 < place.offset < closed - opened:
            return Amount(opened + place.offset, "samples")
        return Amount(place.epoch + (place.offset > 0), "epochs")

    def _far_clock(self, end: int, unit: str, value: Number) -> Clock:
        return far_clock(
            self.run,
            self.layout,
            end,
            self.start,
            self._earlier.stepping if self._earlier else None,
            unit,
            value,
        )

    def _schedule(self, optimizer: Optimizer, change: Change) -> Schedule:
        clock, name = self.clock, optimizer.name

        def reaching(unit: str, value: Number) -> Clock:
            return (
                clock
                if clock.value_at(unit, clock.end) >= value
                else self._far_clock(clock.end, unit, value)
            )

        def ruler(unit: str | None, origin: int) -> Ruler:
            axis = clock.unit(unit or f"{name} steps")
            return Ruler(clock, reaching, axis, origin, clock.value_at(axis, origin))

        stepped, earlier = (
            pick(clock.updates, self.stepping.stepped[name]),
            self._earlier.schedules[name] if self._earlier else None,
        )
        new = change.lr.get(name)
        with error_context(f"the lr or swa of Optimizer({name!r})"):
            return Schedule(optimizer, stepped, self.stepping.firing, ruler, earlier, new)

    def _event(self, name: str, change: Change) -> Points:
        firing, cadence = self.stepping.firing, self.cadences[name]
        if name in change.events:
            firing.replace(name)
        with error_context(f"events[{name!r}]={cadence!r}"):
            ticks = firing.ticks(name, cadence)
        return (
            continued(self._earlier.events.get(name, NOTHING), ticks, self.start)
            if self._earlier
            else ticks
        )

    def _rules(self) -> Iterator[Rule]:
        yield from self.stepping.rules()
        scheduled = {
            name: ticks
            for schedule in self.schedules.values()
            for name, ticks in schedule.events.items()
        }
        global_step = self.clock.counter("steps")
        for name in sorted(scheduled, key=lambda name: name.startswith("swa")):
            counts_itself = "scheduler" in name
            yield Rule(
                name, scheduled[name], NOTHING if counts_itself else global_step, counts_itself
            )
        if self.clock.epochs:
            yield Rule("epoch_end", self.clock.epochs.ends, global_step)
        for name, ticks in self.events.items():
            yield Rule(name, ticks, global_step)


def resolve_run(run: Run) -> ResolvedRun:
    resolved = ResolvedRun(run)
    for change in run.changes:
        resolved = ResolvedRun(run, resolved, change)
    return resolved
