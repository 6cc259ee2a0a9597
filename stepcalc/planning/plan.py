"""The Plan: what a run does, whoever described it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import attrs

from stepcalc.errors import ConfigError, NotModelled, choices, short_repr
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.clock import Clock, Position
from stepcalc.planning.events import (
    Event,
    Events,
    Rule,
    When,
    in_order,
    locate,
    resolve_tick,
    validate_array_size,
    validate_on_plan,
)
from stepcalc.planning.formatting import format_epochs, format_totals
from stepcalc.planning.origin import Origin
from stepcalc.planning.rates import LRSchedule
from stepcalc.points import Array, Points, total
from stepcalc.tables import Table, Tabular

if TYPE_CHECKING:
    from stepcalc.model.run import Run


class _EventsByName(FrozenMap[str, Events]):
    __slots__ = ()

    def __getitem__(self, name: str) -> Events:
        if name not in self._items:
            raise KeyError(f"the plan has no event {short_repr(name)}; {choices(name, self)}")
        return self._items[name]


@attrs.frozen(repr=False)
class Plan(Tabular):
    """Every counter, event and rate of a run, from `start` to `end`. It prints as a table.

    `events` maps each name to its events. `run` is None if the plan came from a framework's arguments.

    >>> plan = sc.plan(sc.Run(data=sc.Data(10), batch=sc.Batch(1, accumulation=4), length="2 epochs"))
    >>> plan.end.updates, [event.at for event in plan.events["optimizer/model"]]
    (6, [4, 8, 10, 14, 18, 20])
    """

    run: Run | None
    start: Position
    end: Position
    events: Mapping[str, Events] = attrs.field(eq=False)
    _origin: Origin
    _clock: Clock = attrs.field(eq=False)
    _rules: Sequence[Rule] = attrs.field(
        eq=lambda rules: tuple((rule.name, rule.done) for rule in rules)
    )
    _rates: Mapping[str, LRSchedule] = attrs.field(eq=False)

    def at(self, when: When) -> Position:
        """Every counter at an amount or an event.

        >>> plan = sc.plan(sc.Run(data=sc.Data(10), batch=sc.Batch(1, accumulation=4), length="2 epochs"))
        >>> plan.at("5 batches").batches, plan.at("5 samples").batches
        (5, 8)
        """
        return self._clock.position(resolve_tick(when, self._clock))

    def lr(self, when: When, optimizer: str | None = None) -> float:
        """The rate in force at that moment, which the next step uses.

        >>> model = sc.Optimizer("model", lr=sc.lr.linear(1.0))
        >>> sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=[model])).lr("1 update")
        0.75
        """
        return self._rate(optimizer).lr_at(resolve_tick(when, self._clock))

    def lrs(self, optimizer: str | None = None, *, steps: slice = slice(None)) -> Array:
        """A fresh array of the rate that each of the optimizer's steps uses, or a slice of that.

        >>> model = sc.Optimizer("model", lr=sc.lr.linear(1.0))
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(1), length="4e12 updates", optimizers=[model]))
        >>> plan.lrs(steps=slice(None, None, 10**12)).tolist()
        [1.0, 0.75, 0.5, 0.25]
        """
        rate = self._rate(optimizer)
        if not isinstance(steps, slice):
            raise ConfigError(
                f"lrs(steps={short_repr(steps)}): steps is a slice, such as slice(0, 1000)."
            )
        earlier = range(rate.steps.count(self.start.batches), rate.steps.count(self.end.batches))[
            steps
        ]
        validate_array_size(
            len(earlier),
            f"lrs(steps=slice(0, 10**6)) or lrs(steps=slice(None, None, {len(earlier) // 10**6 + 1}))",
        )
        return rate.used(earlier)

    def timeline(self, after: When | None = None) -> Iterator[Event]:
        """All events in the order they happen, lazily: from the start, or those after an event or a moment.

        >>> plan = sc.plan(sc.Run(data=sc.Data(2), batch=sc.Batch(1), length="1 epoch", events={"log": "2 updates"}))
        >>> [(event.at, event.name) for event in plan.timeline("1 update")]
        [(2, 'optimizer/model'), (2, 'epoch_end'), (2, 'log')]
        """
        return in_order(
            self._rules if after is None else rules_after(self, after), self.end.batches
        )

    def explain(self) -> str:
        """The working, with each rounding and its cause.

        >>> print(sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="100 samples")).explain())
        Plan for 100 samples
          data         an endless stream
          batch        8 x 1 replica x 1 accumulated = 8 samples
          length       100 samples falls between two updates: rounding='down' ends at 96 samples
          total        12 updates, 12 batches, 96 samples
          global_step  12: one for each update
        """
        return Table(self._origin.title, list(self._origin.working(self))).text()

    def _rate(self, optimizer: str | None) -> LRSchedule:
        names = self._clock.optimizers
        if optimizer is not None and optimizer not in names:
            raise ConfigError(
                f"optimizer={short_repr(optimizer)}: the plan has no such optimizer; {choices(optimizer, names)}"
            )
        rates = [rate for name, rate in self._rates.items() if optimizer in (None, name)]
        if len(rates) > 1:
            raise ConfigError(
                f"optimizer=None: several optimizers have a rate; {choices(None, self._rates)}"
            )
        if rates:
            return rates[0]
        if self.run is None:
            raise NotModelled(
                f"{self._origin.title}: these arguments do not give the rate, only when its scheduler steps."
            )
        raise ConfigError(
            f"Optimizer({optimizer or names[0]!r}, lr=None): it has no rate; give it a number or a curve."
        )

    def _table(self) -> Table:
        return summary(self)


def internals(plan: Plan) -> Internals:
    return Internals(plan._origin, plan._clock, plan._rules, plan._rates)


@attrs.frozen
class Internals:
    origin: Origin
    clock: Clock
    rules: Sequence[Rule]
    lr_schedules: Mapping[str, LRSchedule]


def assemble(
    origin: Origin,
    clock: Clock,
    rules: Sequence[Rule],
    rates: Mapping[str, LRSchedule],
    start: int = 0,
    run: Run | None = None,
) -> Plan:
    """The plan that goes from tick `start` to the clock's end. Rules may reach past the end."""
    clock.validate_range()
    named: dict[str, list[Rule]] = {}
    for rule in rules:
        named.setdefault(rule.name, []).append(rule)
    events = _EventsByName((name, Events(own, clock)) for name, own in named.items())
    return Plan(
        run,
        clock.position(start),
        clock.position(clock.end),
        events,
        origin,
        clock,
        tuple(rules),
        rates,
    )


def as_plan(given: object, caller: str, source: str = "sc.plan(run)") -> Plan:
    if not isinstance(given, Plan):
        raise ConfigError(
            f"{caller}(plan={short_repr(given)}): that is not a Plan; pass {source}, or a Resume's .plan."
        )
    return given


def rules_named(plan: Plan, name: str) -> list[Rule]:
    return [rule for rule in plan._rules if rule.name == name]


def event_ticks(plan: Plan, name: str) -> Points:
    """Where a name's events happen over the whole run, those before a resume included."""
    return total(rule.ticks for rule in rules_named(plan, name))


def all_events(plan: Plan, name: str) -> Events:
    """A name's events over the whole run, those before a resume included."""
    return Events([attrs.evolve(rule, done=0) for rule in rules_named(plan, name)], plan._clock)


def rules_after(plan: Plan, when: When) -> list[Rule]:
    """The plan's rules with all that happens up to an event, or through a whole tick, marked as done."""
    tick = resolve_tick(when, plan._clock)
    if not isinstance(when, Event):
        return [attrs.evolve(rule, done=rule.ticks.count(tick)) for rule in plan._rules]
    own = rules_named(plan, when.name)
    if not own:
        raise ConfigError(
            f"{when}: the plan has no event of that name; {choices(when.name, plan.events)}"
        )
    before, through = map(event_ticks(plan, when.name).count, (tick - 1, tick))
    if not before <= when.index < through:
        found = f"its index is {before}" if before < through else "none happens"
        raise ConfigError(
            f"{when} is not on the plan: at batch {tick} {found}; use the plan of the run that saved it."
        )
    source, rank = locate(own, tick, when.index)
    validate_on_plan(when, Event(when.name, tick, source.step(tick, rank), when.index))
    place = plan._rules.index(source)
    done = [
        rank if i == place else rule.ticks.count(tick - (i > place))
        for i, rule in enumerate(plan._rules)
    ]
    return [attrs.evolve(rule, done=n) for rule, n in zip(plan._rules, done)]


def summary(plan: Plan) -> Table:
    end, clock = plan.end, internals(plan).clock
    rows = [("total", format_totals(end) + (f", {format_epochs(clock)}" if clock.epochs else ""))]
    if plan.start.batches:
        rows.append(("starts after", format_totals(plan.start)))
    if end.global_step != end.updates:
        rows.append(("global_step", f"{end.global_step:,}"))
    rows += [(label, text) for label, text in internals(plan).origin.facts(plan)]
    rows.append(("", "at steps (how many)"))
    rows += [(name, str(events)) for name, events in plan.events.items()]
    warnings = [
        str(finding)
        for finding in internals(plan).origin.findings(plan)
        if finding.severity == "warning"
    ]
    return Table(internals(plan).origin.title, rows, warnings)
