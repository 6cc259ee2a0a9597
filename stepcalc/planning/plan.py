"""The Plan: what a run does, whoever described it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs
import numpy as np
from numpy.typing import NDArray

import stepcalc  # its names load when they are used, and a framework's plan needs no Run
from stepcalc.errors import ConfigError, NotModelled, choices, short_repr
from stepcalc.model.data import Batch
from stepcalc.model.event_names import USER_EVENT, EventRole, built_in_events
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.arrays import validate_array_size
from stepcalc.planning.batch_size import batch_after
from stepcalc.planning.clock import Clock, Position
from stepcalc.planning.due import DueEvents
from stepcalc.planning.events import Events, in_order
from stepcalc.planning.findings import Finding
from stepcalc.planning.moments import Event, When, resolve_tick
from stepcalc.planning.origin import Origin, Row
from stepcalc.planning.progress import mark_done
from stepcalc.planning.rates import LRSchedule
from stepcalc.planning.rules import Rule
from stepcalc.points import Points, total
from stepcalc.tables import Table, Tabular


class _EventsByName(FrozenMap[str, Events]):
    __slots__ = ()

    def __getitem__(self, name: str) -> Events:
        if name not in self._items:
            raise KeyError(f"the plan has no event {short_repr(name)}; {choices(name, self)}")
        return self._items[name]


def _progress(rules: Sequence[Rule]) -> tuple[tuple[str, int], ...]:
    return tuple((rule.name, rule.done) for rule in rules)


@attrs.frozen(kw_only=True, repr=False)
class Internals:
    """What a plan is made of: the one view of its insides, which `internals(plan)` gives.

    Attributes:
        origin: The Run or the framework's arguments that it came from.
        clock: Its counters.
        rules: The sources of its events, in the order in which they fire at one tick.
        lr_schedules: The learning rate of each optimizer that has one.
        added_assumptions: Those beyond the origin's, such as a config file's.
        added_findings: The same for findings.
        recipe: A picklable call that builds the plan again. A pickle holds only this.
    """

    origin: Origin
    clock: Clock = attrs.field(eq=False)
    rules: Sequence[Rule] = attrs.field(eq=_progress)
    lr_schedules: Mapping[str, LRSchedule] = attrs.field(eq=False)
    added_assumptions: tuple[str, ...] = attrs.field(default=(), eq=False)
    added_findings: tuple[Finding, ...] = attrs.field(default=(), eq=False)
    recipe: Callable[[], Plan] | None = attrs.field(default=None, eq=False)


@attrs.frozen(repr=False)
class Plan(Tabular):
    """Every counter, event and learning rate of a run. It prints as a table.

    Attributes:
        run: The Run that was planned. None if the plan came from a framework's own loop.
        start: The counters where the plan starts: zero, or a checkpoint's after a resume.
        end: The counters where it ends.
        events: The events of each name, such as `plan.events["checkpoint"]`.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(1, accumulation=4)
        >>> plan = sc.plan(sc.Run(data=sc.Data(10), batch=batch, length="2 epochs"))
        >>> plan.end.updates
        6
        >>> [event.at for event in plan.events["optimizer/model"]]
        [4, 8, 10, 14, 18, 20]
    """

    run: stepcalc.Run | None
    start: Position
    end: Position
    events: Mapping[str, Events] = attrs.field(eq=False)
    _internals: Internals
    _due: DueEvents = attrs.field(init=False, eq=False)

    def __attrs_post_init__(self) -> None:
        object.__setattr__(self, "_due", DueEvents(self._internals.rules, self.end.batches))

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What this plan took on trust or could not see, as sentences. Its table shows them.

        Examples:
            >>> from stepcalc.frameworks import transformers
            >>> plan = transformers.plan(dataset_size=100, world_size=1, version="4.57.1")
            >>> plan.assumptions
            ()
        """
        parts = self._internals
        return tuple(dict.fromkeys([*parts.origin.assumptions(), *parts.added_assumptions]))

    def at(self, when: When) -> Position:
        """Read every counter at one moment.

        Args:
            when: An amount such as "2 epochs", an Event or a Position. An amount that falls
                between two updates means the later one, unless it is in batches.

        Returns:
            The counters at that moment.

        Examples:
            >>> import stepcalc as sc
            >>> batch = sc.Batch(1, accumulation=4)
            >>> plan = sc.plan(sc.Run(data=sc.Data(10), batch=batch, length="2 epochs"))
            >>> plan.at("5 batches").batches, plan.at("5 samples").batches
            (5, 8)
        """
        clock = self._internals.clock
        return clock.position(resolve_tick(when, clock))

    def due(self, when: When) -> tuple[str, ...]:
        """Name the events that happen at one moment. It is quick enough to ask at every batch.

        Args:
            when: An amount, a Position, or an Event, which stands for its whole batch.

        Returns:
            A name for each event, in order. Those that a resumed plan has behind it are left out.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "2 updates"}
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="9 updates", events=events)
            >>> sc.plan(run).due(sc.updates(4))
            ('optimizer/model', 'log')
        """
        return self._due.names_at(resolve_tick(when, self._internals.clock))

    def batch_at(self, when: When) -> Batch:
        """Look up the batch size at one moment.

        Args:
            when: An amount, an Event or a Position.

        Returns:
            The Batch of the next update. It has the full size even if an epoch's end cuts that
            update short.

        Examples:
            >>> import stepcalc as sc
            >>> phases = {"0 updates": sc.Batch(8), "10 updates": sc.Batch(8, accumulation=4)}
            >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=phases, length="20 updates"))
            >>> plan.batch_at("9 updates").global_size, plan.batch_at("10 updates").global_size
            (8, 32)
        """
        parts = self._internals
        return batch_after(parts.origin, parts.clock, resolve_tick(when, parts.clock))

    def lr(self, when: When, optimizer: str | None = None) -> float:
        """Look up the learning rate at one moment.

        Args:
            when: An amount, an Event or a Position.
            optimizer: The optimizer's name. Needed only if several have a learning rate.

        Returns:
            The learning rate that the next optimizer step will use.

        Examples:
            >>> import stepcalc as sc
            >>> optimizers = [sc.Optimizer("model", lr=sc.lr.linear(1.0))]
            >>> run = sc.Run(
            ...     data=sc.Data(), batch=sc.Batch(1), length="4 updates", optimizers=optimizers
            ... )
            >>> sc.plan(run).lr("1 update")
            0.75
        """
        return lr_schedule(self, optimizer).lr_at(resolve_tick(when, self._internals.clock))

    def lrs(
        self, optimizer: str | None = None, *, steps: slice = slice(None)
    ) -> NDArray[np.float64]:
        """List the learning rate that each optimizer step uses.

        Args:
            optimizer: The optimizer's name. Needed only if several have a learning rate.
            steps: Which of the plan's steps to return. By default, all.

        Returns:
            A new array with one learning rate for each step.

        Examples:
            >>> import stepcalc as sc
            >>> optimizers = [sc.Optimizer("model", lr=sc.lr.linear(1.0))]
            >>> run = sc.Run(
            ...     data=sc.Data(), batch=sc.Batch(1), length="4e12 updates", optimizers=optimizers
            ... )
            >>> sc.plan(run).lrs(steps=slice(None, None, 10**12)).tolist()
            [1.0, 0.75, 0.5, 0.25]
        """
        schedule = lr_schedule(self, optimizer)
        if not isinstance(steps, slice):
            raise ConfigError(
                f"lrs(steps={short_repr(steps)}): steps is a slice, such as slice(0, 1000)."
            )
        first = schedule.steps.count(self.start.batches)
        last = schedule.steps.count(self.end.batches)
        chosen = range(first, last)[steps]
        stride = len(chosen) // 10**6 + 1
        smaller = f"lrs(steps=slice(0, 10**6)) or lrs(steps=slice(None, None, {stride}))"
        validate_array_size(len(chosen), smaller)
        lrs: NDArray[np.float64] = schedule.used(chosen)
        return lrs

    def timeline(self, after: When | None = None) -> Iterator[Event]:
        """Iterate over all events in the order in which they happen.

        Args:
            after: Start after this Event, Position or amount. By default, from the start.

        Returns:
            A lazy iterator, so a long run costs nothing until it is read.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "2 updates"}
            >>> run = sc.Run(data=sc.Data(2), batch=sc.Batch(1), length="1 epoch", events=events)
            >>> [(event.at, event.name) for event in sc.plan(run).timeline("1 update")]
            [(2, 'optimizer/model'), (2, 'epoch_end'), (2, 'log')]
        """
        rules = self._internals.rules if after is None else rules_after(self, after)
        return in_order(rules, self.end.batches)

    def explain(self) -> str:
        """Return a step-by-step derivation of the totals, showing each rounding.

        Examples:
            >>> import stepcalc as sc
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="96 samples")
            >>> print(sc.plan(run).explain())
            Plan for 96 samples
              data         an endless stream
              batch        8 x 1 replica x 1 accumulated = 8 samples
            ...
              total        12 updates, 12 batches, 96 samples
              global_step  12: one for each update
        """
        origin = self._internals.origin
        return Table(origin.title, [*origin.working(self), *assumption_rows(self)]).text()

    def __reduce__(self) -> tuple[Callable[..., Plan], tuple[object, ...]]:
        parts = self._internals
        if parts.recipe is None:  # built by hand with `assemble`, so its inputs are not known
            return Plan, (self.run, self.start, self.end, self.events, parts)
        return _unpickle_plan, (parts.recipe, parts.added_assumptions, parts.added_findings)

    def _table(self) -> Table:
        from stepcalc.planning.plan_table import summary_rows  # not needed for a first plan

        parts = self._internals
        rows = [*summary_rows(self, parts), *assumption_rows(self)]
        return Table(parts.origin.title, rows, warning_lines(plan_findings(self)))


def _unpickle_plan(
    recipe: Callable[[], Plan], assumptions: Iterable[str], findings: Iterable[Finding]
) -> Plan:
    """Pickles name this function, so it must keep its name and its module."""
    return with_findings(with_assumptions(recipe(), assumptions), findings)


def assumption_rows(plan: Plan) -> list[Row]:
    return [("assumed", sentence) for sentence in plan.assumptions]


def warning_lines(findings: Iterable[Finding]) -> list[str]:
    """What a table shows of some findings."""
    return [str(finding) for finding in findings if finding.severity == "warning"]


def assemble(
    origin: Origin,
    clock: Clock,
    rules: Sequence[Rule],
    rates: Mapping[str, LRSchedule],
    start: int = 0,
    run: stepcalc.Run | None = None,
    *,
    recipe: Callable[[], Plan] | None = None,
) -> Plan:
    """The plan that goes from tick `start` to the clock's end. Rules may reach past the end."""
    clock.validate_range()
    parts = Internals(
        origin=origin, clock=clock, rules=tuple(rules), lr_schedules=rates, recipe=recipe
    )
    return Plan(
        run=run,
        start=clock.position(start),
        end=clock.position(clock.end),
        events=build_events(parts),
        internals=parts,
    )


def build_events(parts: Internals) -> Mapping[str, Events]:
    rules_by_name: dict[str, list[Rule]] = {}
    for rule in parts.rules:
        rules_by_name.setdefault(rule.name, []).append(rule)
    return _EventsByName(
        (name, Events(rules, parts.clock, lr_schedules=parts.lr_schedules))
        for name, rules in rules_by_name.items()
    )


def internals(plan: Plan) -> Internals:
    """The origin, clock, rules and learning-rate schedules of a plan."""
    return plan._internals


def lr_schedule(plan: Plan, optimizer: str | None) -> LRSchedule:
    """An optimizer's learning rate. None means the only optimizer that has one."""
    schedules = plan._internals.lr_schedules
    if optimizer is None and len(schedules) == 1:  # the usual question, which a loop may ask
        (schedule,) = schedules.values()
        return schedule
    names = internals(plan).clock.optimizers
    if optimizer is None:
        if schedules:
            raise ConfigError(
                "optimizer=None: several optimizers have a learning rate; "
                f"{choices(None, schedules)}"
            )
        optimizer = names[0]
    elif optimizer not in names:
        raise ConfigError(
            f"optimizer={short_repr(optimizer)}: the plan has no such optimizer; "
            f"{choices(optimizer, names)}"
        )
    if optimizer in schedules:
        return schedules[optimizer]
    if plan.run is None:
        raise NotModelled(
            f"{internals(plan).origin.title}: these arguments do not give the learning rate, "
            "only when its scheduler steps."
        )
    raise ConfigError(
        f"Optimizer({optimizer!r}, lr=None): it has no learning rate; give it a number or a curve."
    )


def peak_lr(plan: Plan) -> float | None:
    """The peak learning rate as configured, which a short run may never reach. None if unknown."""
    return internals(plan).origin.configured_lr()


def with_recipe(plan: Plan, recipe: Callable[[], Plan] | None) -> Plan:
    """The same plan, which pickles as this call."""
    return attrs.evolve(plan, internals=attrs.evolve(plan._internals, recipe=recipe))


def with_assumptions(plan: Plan, sentences: Iterable[str]) -> Plan:
    """Add assumptions that the plan's origin does not know of, such as a file reader's.

    Args:
        plan: Any plan.
        sentences: What was taken on trust, with no full stop.

    Returns:
        The same plan, with those assumptions after its own.

    Examples:
        >>> import stepcalc as sc
        >>> from stepcalc.frameworks import kit
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="9 updates"))
        >>> kit.with_assumptions(plan, ["one device"]).assumptions
        ('one device',)
    """
    added = tuple(dict.fromkeys([*plan._internals.added_assumptions, *sentences]))
    if added == plan._internals.added_assumptions:
        return plan
    return attrs.evolve(plan, internals=attrs.evolve(plan._internals, added_assumptions=added))


def with_findings(plan: Plan, findings: Iterable[Finding]) -> Plan:
    """The same plan, with findings that its origin does not know of, such as a file reader's."""
    added = tuple(dict.fromkeys([*plan._internals.added_findings, *findings]))
    if added == plan._internals.added_findings:
        return plan
    return attrs.evolve(plan, internals=attrs.evolve(plan._internals, added_findings=added))


def with_additions(plan: Plan, source: Plan) -> Plan:
    """The same plan, with the assumptions and findings that were added to the one it came from."""
    plan = with_assumptions(plan, source._internals.added_assumptions)
    return with_findings(plan, source._internals.added_findings)


def plan_findings(plan: Plan) -> tuple[Finding, ...]:
    parts = plan._internals
    findings = tuple(parts.origin.findings(plan))
    return (*findings, *(added for added in parts.added_findings if added not in findings))


def rest_of(plan: Plan, rules: Sequence[Rule], start: int) -> Plan:
    """The plan from tick `start` on, given its rules with the earlier events marked as done."""
    parts = internals(plan)
    return assemble(parts.origin, parts.clock, rules, parts.lr_schedules, start, plan.run)


def as_plan(given: object, caller: str, source: str = "sc.plan(run)") -> Plan:
    if not isinstance(given, Plan):
        raise ConfigError(
            f"{caller}(plan={short_repr(given)}): that is not a Plan; "
            f"pass {source}, or a Resume's .plan."
        )
    return given


def event_roles(plan: Plan) -> dict[str, EventRole]:
    """What each of the plan's events does, by name."""
    built_in = built_in_events(internals(plan).clock.optimizers)
    return {name: built_in.get(name, USER_EVENT) for name in plan.events}


def rules_named(plan: Plan, name: str) -> list[Rule]:
    return [rule for rule in internals(plan).rules if rule.name == name]


def event_ticks(plan: Plan, name: str) -> Points:
    """Where a name's events happen over the whole run, those before a resume included."""
    return total(rule.ticks for rule in rules_named(plan, name))


def all_events(plan: Plan, name: str) -> Events:
    """A name's events over the whole run, those before a resume included."""
    rules = [attrs.evolve(rule, done=0) for rule in rules_named(plan, name)]
    return Events(rules, internals(plan).clock, lr_schedules=internals(plan).lr_schedules)


def rules_after(plan: Plan, when: When) -> list[Rule]:
    """The plan's rules, with everything up to an Event, or through a whole tick, marked as done."""
    return mark_done(internals(plan).rules, internals(plan).clock, when)
