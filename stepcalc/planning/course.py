"""A Run worked out: its layout, end, counters, events and rates, one change after another."""

from __future__ import annotations

import math
from collections.abc import Sequence

import attrs

from stepcalc.amounts import RUN, Amount, updates
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.model.cadences import Every
from stepcalc.model.data import Batch, Data, phases_of
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Change, Run, counted_optimizers
from stepcalc.periods import Uncounted
from stepcalc.planning.clock import Clock, Position
from stepcalc.planning.events import Rule
from stepcalc.planning.firing import Firing, amounts_of, continued
from stepcalc.planning.layout import Boundary, Layout
from stepcalc.planning.marks import Marking
from stepcalc.planning.schedules import Schedule
from stepcalc.points import ALL, LIMIT, NEVER, NOTHING, Number, Points, delayed, each_tick, pick, ranked, splice, total

_EVERY_UPDATE = Every(updates(1))


@attrs.frozen
class Place:
    """A point in the data: so many samples into an epoch, or into a stream."""

    epoch: int
    offset: int


class Course:
    """A run as it stands after a change, or with no `earlier` course as it first was.

    All that happened up to the change is taken over from `earlier`, which is not kept.
    """

    def __init__(self, run: Run, earlier: Course | None = None, change: Change | None = None) -> None:
        change = change or Change(at=0)
        self.run, self.start, self._earlier = run, change.at, earlier
        self.names = [optimizer.name for optimizer in run.optimizers]
        if earlier and (change.at > earlier.clock.end or not (change.at == 0 or earlier.clock.updates.has(change.at))):
            raise ConfigError(
                f"Run(changes=...): batch {change.at} is not an update of this run; let sc.resume record changes."
            )
        self.length: Amount = change.length or (earlier.length if earlier else run.length)
        self.goal: Amount | Place = self._goal(change)
        self.boundaries: Sequence[tuple[Amount, Batch, int]]  # each phase's start as given, its batch, and its tick
        self.layout = self._layout(change)
        end = self._end()
        if end < self.start:
            raise ConfigError(
                f"resume(length='{self.length}'): the run is already past that; a length counts from the original start."
            )
        self.stepped: dict[str, Points] = {}  # for each optimizer, the updates at which it steps
        self.firing = self._count_steps(self.layout.clock(self.names, end), end, self.stepped)
        self.clock = self.firing.clock
        self.clock.refuse_overflow()
        self.schedules: dict[str, Schedule] = {each.name: self._schedule(each, change) for each in run.optimizers}
        self.events: dict[str, Points] = {}
        for name, cadence in run.events.items():
            ticks = self.firing.ticks(name, cadence)
            self.events[name] = continued(earlier.events[name], ticks, self.start) if earlier else ticks
        self.rules = self._rules()
        # Where a change made something due at its own tick: the position and event counts there before it.
        self.joints: dict[int, tuple[Position, dict[str, int]]] = dict(earlier.joints) if earlier else {}
        if earlier and self.firing.marking.floor == self.start:
            counts = {rule.name: rule.ticks.count(self.start) for rule in earlier.rules}
            self.joints.setdefault(self.start, (earlier.clock.position(self.start), counts))
        self._earlier = self.firing.marking.earlier = None

    def _goal(self, change: Change) -> Amount | Place:
        earlier = self._earlier
        if not earlier or change.length:
            return self.length
        if change.batch is None or (change.keep == "samples" and isinstance(earlier.goal, Place)):
            return earlier.goal  # the place first aimed for, so that roundings do not add up
        if change.keep == "updates":
            return updates(earlier.clock.updates.count(earlier.clock.end))
        return Place(*earlier.layout.place(earlier.clock.end))

    def _layout(self, change: Change) -> Layout:
        earlier, data = self._earlier, self.run.data
        if not earlier:
            given = phases_of(self.run.batch)
        elif change.batch is not None:
            length = earlier.layout.phase_at(self.start).batch.sequence_length
            given = [(start, _with_length(batch, length)) for start, batch in phases_of(change.batch)]
        else:
            given = [(start, batch) for start, batch, tick in earlier.boundaries if tick > self.start]
            flushed = self.start and not earlier.layout.counters["updates"].has(self.start)
            if not flushed and not (change.length and any(start.share for start, _ in given)):
                self.boundaries = earlier.boundaries
                return earlier.layout
            given.insert(0, (Amount(0, "batches"), earlier.layout.phase_at(self.start).batch))
        counted = dict.fromkeys(["tokens"] * bool(given[0][1].sequence_length), ALL)
        units = Clock(counted, self.names, data.samples or data.epoch, 0)  # says which units this run has
        units.unit(data.epoch.unit if data.epoch else "samples")
        schedule: list[Boundary] = [(self._phase_start(start, units), batch) for start, batch in given]
        layout = Layout(data, schedule, earlier.layout if earlier else None, self.start)
        self.boundaries = [(*phase, tick) for phase, tick in zip(given, layout.begins)]
        return layout

    def _phase_start(self, start: Amount, units: Clock) -> Amount:
        """A phase's start in a unit that the data alone decides."""
        if not start.value:
            return Amount(0, "batches")
        if start.share:
            if start.unit not in (RUN, self.length.unit):
                raise ConfigError(
                    f"batch: '{start}' depends on the phases themselves; use a bare share, which counts {self.length.unit}."
                )
            start = Amount(start.value * self.length.value, self.length.unit)
        unit = units.unit(start.unit)
        if not unit.endswith("steps"):
            return start
        rhythms = {each.unit for optimizer in self.run.optimizers for each in amounts_of(optimizer.every)}
        restarts = any(
            getattr(rule, "per", "run") == "epoch" for each in self.run.optimizers for rule in each.every.rules
        )
        if restarts or not all(each == "updates" or each.endswith("steps") for each in rhythms):
            raise NotModelled(
                f"batch: '{start}' depends on optimizers whose rhythm depends on the batch; start the phase in updates."
            )
        plain = attrs.evolve(self.run, data=Data(), batch=Batch(1), length=start, events={}, rounding="up", changes=())
        bare = [attrs.evolve(optimizer, lr=None, swa=None) for optimizer in self.run.optimizers]
        return updates(Course(attrs.evolve(plain, optimizers=bare)).clock.end)

    def _end(self) -> int:
        clock, goal = self.layout.clock(self.names, NEVER), self.goal
        if isinstance(goal, Place):
            goal = self._amount_at(goal, clock)
        unit, value, up = clock.unit(goal.unit), goal.value, self.run.rounding == "up"
        if unit == "batches":
            return math.ceil(value) if up else math.floor(value)
        if unit == "epochs" and value.denominator == 1:
            return clock.reach(unit, value)
        if unit.endswith("steps"):
            if any(each.share for optimizer in self.run.optimizers for each in amounts_of(optimizer.every)):
                raise ConfigError(
                    f"length='{goal}': an optimizer's rhythm is a share of the run that it decides; give the length in updates."
                )
            clock = self._reaching(unit, value, NEVER)
        tick = clock.tick(unit, value)
        if tick >= NEVER:
            raise ConfigError(
                f"length='{goal}': the run never gets that far; shorten it, or let the optimizer step more often."
            )
        return tick if up or clock.reading(unit, tick) == value else int(clock.updates.latest(tick - 1))

    def _amount_at(self, place: Place, clock: Clock) -> Amount:
        if not (self.run.data.samples and clock.epochs):
            return Amount(place.offset, "samples")
        opened, closed = (clock.reading("samples", clock.epochs.ends.reach(place.epoch + n)) for n in (0, 1))
        if 0 < place.offset < closed - opened:
            return Amount(opened + place.offset, "samples")
        return Amount(place.epoch + (place.offset > 0), "epochs")

    def _reaching(self, unit: str, value: Number, end: int) -> Clock:
        """A clock whose step counters go as far as this reading, which may lie beyond the end."""
        clock = attrs.evolve(self.layout.clock(self.names, NEVER), end=end)
        horizons = [max(2**16, 2 * self.start), LIMIT] if unit.endswith("steps") else [clock.tick(unit, value)]
        for horizon in horizons:
            found = self._count_steps(clock, min(horizon, clock.reach("samples", LIMIT), LIMIT), {}).clock
            if found.tick(unit, value) <= horizon:
                break
        return found

    def _count_steps(self, clock: Clock, horizon: int, stepped: dict[str, Points]) -> Firing:
        """Add the step counters to a clock, each optimizer after those that its rhythm counts."""
        run, earlier, counters = self.run, self._earlier, dict(clock.counters)
        clock = attrs.evolve(clock, counters=counters)
        counted = counted_optimizers(run)
        rises = {
            f"{each.name} steps": (each.repeats * (each.every == _EVERY_UPDATE), each.repeats)
            for each in run.optimizers
        }
        least, most = zip(*[rises[f"{name} steps"] for name in counted] or [(1, 1)])
        rises["steps"] = (sum(least), sum(most))
        marking = Marking(
            clock, self.layout.counters["updates"], self.start, earlier.firing.marking if earlier else None
        )
        firing, waiting, per_update = Firing(marking, self.layout, horizon, rises), list(run.optimizers), {}
        while True:
            if "steps" not in counters and all(name in per_update for name in counted):
                counters["steps"] = pick(clock.updates, total(per_update[name] for name in counted) if counted else ALL)
            if not waiting:
                return firing
            known = {"batches", "epochs", *counters}
            ready = next(
                (each for each in waiting if all(clock.unit(a.unit) in known for a in amounts_of(each.every))), None
            )
            if ready is None:
                raise ConfigError(
                    f"Optimizer({waiting[0].name!r}, every={waiting[0].every!r}): that counts its own steps; use updates."
                )
            waiting.remove(ready)
            stepped[ready.name] = self._stepped(ready, firing)
            per_update[ready.name] = pick(stepped[ready.name], each_tick(ready.repeats))
            counters[f"{ready.name} steps"] = pick(clock.updates, per_update[ready.name])

    def _stepped(self, optimizer: Optimizer, firing: Firing) -> Points:
        if optimizer.every == _EVERY_UPDATE:
            return ALL
        ticks = firing.ticks(f"optimizer/{optimizer.name}", optimizer.every, updates_only=True)
        if isinstance(ticks, Uncounted):
            raise NotModelled(
                f"Optimizer({optimizer.name!r}): {optimizer.every!r} is too irregular to count; use one rule."
            )
        ranks, earlier = ranked(ticks, firing.clock.updates), self._earlier
        return (
            splice([(0, earlier.stepped[optimizer.name]), (firing.clock.updates.count(self.start), ranks)])
            if earlier
            else ranks
        )

    def _schedule(self, optimizer: Optimizer, change: Change) -> Schedule:
        clock = self.clock

        def reaching(unit: str, value: Number) -> Clock:
            return clock if clock.reading(unit, clock.end) >= value else self._reaching(unit, value, clock.end)

        earlier = self._earlier.schedules[optimizer.name] if self._earlier else None
        stepped = pick(clock.updates, self.stepped[optimizer.name])
        return Schedule(optimizer, stepped, self.firing, reaching, earlier, change.lr.get(optimizer.name))

    def _rules(self) -> list[Rule]:
        clock, counted = self.clock, counted_optimizers(self.run)
        global_step, steps = clock.counter("steps"), {name: clock.counter(f"{name} steps") for name in self.names}
        rules = []
        # An optimizer's label has this update's steps of those before it, but not yet of those after.
        for i, name in enumerate(self.names):
            others = [
                steps[each] if j < i else delayed(steps[each], 1)
                for j, each in enumerate(self.names)
                if j != i and each in counted
            ]
            rules.append(
                Rule(f"optimizer/{name}", steps[name], total(others) if counted else global_step, name in counted)
            )
        scheduled = {name: ticks for schedule in self.schedules.values() for name, ticks in schedule.events.items()}
        for name in sorted(scheduled, key=lambda name: name.startswith("swa")):
            own = "scheduler" in name
            rules.append(Rule(name, scheduled[name], NOTHING if own else global_step, own))
        ends = {"epoch_end": clock.epochs.ends} if clock.epochs else {}
        return rules + [Rule(name, ticks, global_step) for name, ticks in {**ends, **self.events}.items()]


def _with_length(batch: Batch, length: int | None) -> Batch:
    """A new batch keeps the run's sequence length unless it has its own."""
    if batch.sequence_length and not length:
        raise ConfigError(
            f"resume(batch={batch!r}): the run so far counted no tokens; give its first Batch a sequence_length too."
        )
    return (
        batch
        if batch.sequence_length == length or batch.sequence_length
        else attrs.evolve(batch, sequence_length=length)
    )


def course_of(run: Run) -> Course:
    course = Course(run)
    for change in run.changes:
        course = Course(run, course, change)
    return course
