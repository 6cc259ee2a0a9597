"""`device_calls`: how many updates an accelerator runs before the host has control again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from stepcalc.amounts import Amount, AmountLike, amount, updates
from stepcalc.analysis.call_boundaries import Boundaries, host_events, move_rule
from stepcalc.analysis.call_limits import (
    Limit,
    argument_limits,
    binding_limits,
    event_limit,
    largest_size,
)
from stepcalc.analysis.call_origin import DeviceCallOrigin
from stepcalc.analysis.event_updates import event_updates
from stepcalc.analysis.staleness import max_lr_error
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.origin import Row
from stepcalc.planning.plan import (
    Plan,
    as_plan,
    assemble,
    assumption_rows,
    internals,
    lr_schedule,
    with_recipe,
)
from stepcalc.tables import Table, Tabular, pluralize


@attrs.frozen(repr=False)
class DeviceCalls(Tabular):
    """A run divided into device calls, as `sc.device_calls` returns it. It prints as a table.

    Attributes:
        updates_per_call: The updates in each call. The last call may have fewer.
        count: The number of calls.
        plan: The plan that was given, with its events moved onto the calls' boundaries.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"log": sc.times(4)}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="101 updates", events=events)
        >>> sc.device_calls(sc.plan(run), tolerance="5 updates")
        Device calls of 11 updates
          calls       9 of 11 updates, then 1 of 2
          limited by  'log' may move 5 updates
                      wanted               achieved             moved
          log         26, 51, 76, 101 (4)  22, 55, 77, 101 (4)  by up to 4 updates
    """

    updates_per_call: int
    count: int
    plan: Plan
    _wanted: Plan
    _boundaries: Boundaries
    _limits: Sequence[Limit]

    @property
    def limited_by(self) -> tuple[str, ...]:
        """The events and arguments that together keep the calls from being longer.

        It is empty if one call is the whole run.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "40 updates", "eval": "120 updates", "checkpoint": "100 updates"}
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="900 updates", events=events)
            >>> sc.device_calls(sc.plan(run)).limited_by
            ('log', 'checkpoint')
            >>> sc.device_calls(sc.plan(run), most=10).limited_by
            ('most',)
        """
        return tuple(limit.name for limit in self._limits)

    @property
    def moved(self) -> Mapping[str, int]:
        """For each name whose events moved, the furthest that any moved, in updates.

        If the pattern of events and calls takes more than a million events to repeat, the
        number is an upper bound: half a call.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": sc.times(4)}
            >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="101 updates", events=events)
            >>> sc.device_calls(sc.plan(run)).moved
            {}
            >>> sc.device_calls(sc.plan(run), tolerance="5 updates").moved
            {'log': 4}
        """
        distances = {}
        for name in host_events(self.plan):
            distance = self._boundaries.furthest_move(event_updates(self._wanted, name))
            if distance:
                distances[name] = distance
        return FrozenMap(distances)

    def staleness(self, optimizer: str | None = None) -> float:
        """Measure the error of a device that keeps one learning rate through each call.

        The answer is exact for up to 1,024 calls of up to 64 updates. Beyond that it comes from
        that many, evenly spaced, and from the calls in which the curve changes its shape.

        Args:
            optimizer: The optimizer's name. Needed only if several have a learning rate.

        Returns:
            The largest difference between the planned learning rate of an update and that of
            the first update in its call.

        Examples:
            >>> import stepcalc as sc
            >>> optimizers = [sc.Optimizer("model", lr=sc.lr.linear(1.0))]
            >>> run = sc.Run(
            ...     data=sc.Data(), batch=sc.Batch(8), length="8 updates", optimizers=optimizers
            ... )
            >>> sc.device_calls(sc.plan(run), most=1).staleness()
            0.0
            >>> sc.device_calls(sc.plan(run), most=4).staleness()
            0.375
        """
        return max_lr_error(self.plan, lr_schedule(self.plan, optimizer), self._boundaries)

    def _table(self) -> Table:
        reasons = "; ".join(limit.reason for limit in self._limits)
        rows = [
            ("calls", self._boundaries.describe()),
            ("limited by", reasons or "the length of the run"),
            *self._staleness_rows(),
            *self._event_rows(),
            *assumption_rows(self.plan),
        ]
        return Table(f"Device calls of {pluralize(self.updates_per_call, 'update')}", rows)

    def _staleness_rows(self) -> Iterator[Row]:
        optimizers = internals(self.plan).lr_schedules
        age = pluralize(self.updates_per_call - 1, "update")
        for name in optimizers:
            error = self.staleness(name)
            if not error:
                continue
            label = f"lr of {name}" if len(optimizers) > 1 else "lr"
            yield (
                label,
                f"if held through a call, up to {age} old and seen to be off by {error:.3g}",
            )

    def _event_rows(self) -> Iterator[Row]:
        names = host_events(self.plan)
        if not names:
            return
        yield "", "wanted", "achieved", "moved"
        moved = self.moved
        for name in names:
            distance = "no"
            if name in moved:
                distance = f"by up to {pluralize(moved[name], 'update')}"
            yield name, str(self._wanted.events[name]), str(self.plan.events[name]), distance


def device_calls(
    plan: Plan,
    *,
    tolerance: AmountLike | Mapping[str, AmountLike] = "0 updates",
    most: int | None = None,
    short_last: bool = True,
    cross_epochs: bool = True,
) -> DeviceCalls:
    """Choose how many updates to run in one call, on a device that the host cannot interrupt.

    The host can log, validate and save only between calls, so your events and "swa_average"
    must fall there. Calls are counted from the plan's start.

    With no tolerance, the size is the greatest common divisor of the events' updates. With a
    tolerance of t updates, each event moves to the nearest end of a call, and the size is at
    least 2t + 1, or the least gap between two events of one name if that is smaller. No event is
    lost or merged, and the end of the run stays where it is.

    Args:
        plan: The plan to divide into calls.
        tolerance: How far an event may move. One amount for all, or amounts by event name, in
            which case the other events stay where they are.
        most: The most updates that one call may have.
        short_last: Whether the last call may be shorter than the others.
        cross_epochs: Whether a call may span the end of an epoch.

    Returns:
        The largest calls that are allowed, and the plan with its events moved.

    Raises:
        ConfigError: If an event happens inside an accumulation window, where no call can end.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"log": sc.times(10, per="epoch")}
        >>> run = sc.Run(data=sc.Data(997), batch=sc.Batch(1), length="3 epochs", events=events)
        >>> plan = sc.plan(run)
        >>> sc.device_calls(plan).updates_per_call
        1
        >>> sc.device_calls(plan, tolerance="10 updates").updates_per_call
        21
    """
    plan = as_plan(plan, "device_calls")
    tolerances = _parse_tolerances(tolerance, host_events(plan))
    event_limits = [event_limit(plan, name, allowed) for name, allowed in tolerances.items()]
    limits = [
        *event_limits,
        *argument_limits(plan, most=most, short_last=short_last, cross_epochs=cross_epochs),
    ]
    length = plan.end.updates - plan.start.updates
    size = largest_size(limits, length)
    boundaries = Boundaries(first=plan.start.updates, last=plan.end.updates, size=size)

    off_boundaries = {limit.name for limit in event_limits if limit.divisors_of % size}
    moved_plan = _move_events(plan, off_boundaries, boundaries)
    recipe = functools.partial(
        device_calls,
        plan,
        tolerance=tolerances,
        most=most,
        short_last=short_last,
        cross_epochs=cross_epochs,
    )
    return DeviceCalls(
        updates_per_call=size,
        count=boundaries.count,
        plan=with_recipe(moved_plan, functools.partial(_unpickle_moved_plan, recipe)),
        wanted=plan,
        boundaries=boundaries,
        limits=binding_limits(limits, length),
    )


def _unpickle_moved_plan(recipe: Callable[[], DeviceCalls]) -> Plan:
    """Pickles name this function, so it must keep its name and its module."""
    return recipe().plan


def _parse_tolerances(tolerance: object, names: Sequence[str]) -> dict[str, Amount]:
    """The tolerance of each of these events."""
    if not isinstance(tolerance, Mapping):
        return dict.fromkeys(names, amount(tolerance, "device_calls(tolerance=...)"))
    tolerances = dict.fromkeys(names, updates(0))
    for name, value in tolerance.items():
        where = f"device_calls(tolerance={{{short_repr(name)}: ...}})"
        if name not in names:
            fix = choices(name, names) if names else "leave the tolerance out."
            raise ConfigError(f"{where}: the plan has no event of that name that can move; {fix}")
        tolerances[name] = amount(value, where)
    return tolerances


def _move_events(plan: Plan, names: set[str], boundaries: Boundaries) -> Plan:
    """The plan with the events of these names on their nearest boundaries."""
    parts = internals(plan)
    rules = []
    for rule in parts.rules:
        if rule.name in names:
            rule = move_rule(plan, rule, boundaries)
        rules.append(rule)
    return assemble(
        origin=DeviceCallOrigin(wanted=plan, boundaries=boundaries),
        clock=parts.clock,
        rules=rules,
        rates=parts.lr_schedules,
        start=plan.start.batches,
        run=plan.run,
    )
