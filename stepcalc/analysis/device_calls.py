"""`device_calls`: how many updates an accelerator runs before the host has control again."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import attrs
import numpy as np

from stepcalc._math.divisors import largest_divisor
from stepcalc._run.planner import RunOrigin
from stepcalc._run.resolved import ResolvedRun
from stepcalc.amounts import Amount, AmountLike, amount, updates
from stepcalc.analysis.call_boundaries import (
    Boundaries,
    moved_rule,
    spacing,
    updates_due,
    updates_within,
)
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.cadences import Every
from stepcalc.model.fields import FrozenMap, Where, check_bool, check_int
from stepcalc.model.run import is_built_in
from stepcalc.planning.origin import Finding, Origin, Row, moves_events, resolved_run
from stepcalc.planning.plan import Plan, as_plan, assemble, internals
from stepcalc.points import Array
from stepcalc.tables import Table, Tabular, pluralize

_EVENTS_SEEN = 16
_CALLS_SEEN, _UPDATES_SEEN = 1024, 64  # how closely `staleness` looks


@attrs.frozen
class Limit:
    """What an event or an argument allows: any size up to `free`, and any divisor of `multiple`."""

    name: str
    free: int
    multiple: int
    reason: str


@attrs.frozen(slots=False)  # RunOnCalls can inherit slots from only one of its bases
class OnCalls(Origin):
    """The origin of a plan that is `wanted` with its events moved onto `boundaries`."""

    wanted: Plan
    boundaries: Boundaries

    @property
    def title(self) -> str:
        origin = internals(self.wanted).origin
        while isinstance(origin, OnCalls):
            origin = internals(origin.wanted).origin
        return f"{origin.title}, in calls of {pluralize(self.boundaries.size, 'update')}"

    @property
    def resume_with(self) -> str:
        return f"{internals(self.wanted).origin.resume_with} on the plan that the device calls were made from"

    @property
    def keep_last(self) -> int | None:
        return internals(self.wanted).origin.keep_last

    def global_size(self, tick: int) -> int:
        return internals(self.wanted).origin.global_size(tick)

    def batch_change_ticks(self) -> Sequence[int]:
        return internals(self.wanted).origin.batch_change_ticks()

    def assumptions(self) -> Iterable[str]:
        return self.wanted.assumptions

    def _resolved_run(self) -> ResolvedRun | None:
        return resolved_run(internals(self.wanted).origin)

    def _moves_events(self) -> bool:
        return True

    def facts(self, plan: Plan) -> Iterable[Row]:
        return internals(self.wanted).origin.facts(plan)

    def working(self, plan: Plan) -> Iterator[Row]:
        yield from internals(self.wanted).origin.working(self.wanted)
        yield "device calls", _sizes(self.boundaries)
        for name in host_events(plan):
            if self.boundaries.furthest_move(updates_due(self.wanted, name)):
                yield name, f"each moves to the nearest end of a call: {plan.events[name]}"

    def findings(self, plan: Plan) -> Iterator[Finding]:
        """Those of the moved events; but a cadence is uneven only if it was so before the moves that were asked for."""
        origin = internals(self.wanted).origin
        yield from (
            finding for finding in origin.findings(plan) if finding.code != "uneven-cadence"
        )
        yield from (
            finding for finding in origin.findings(self.wanted) if finding.code == "uneven-cadence"
        )


@attrs.frozen
class RunOnCalls(OnCalls, RunOrigin):
    """The same for a Run, which `resume` can carry on."""


@attrs.frozen(repr=False)
class DeviceCalls(Tabular):
    """A run as `count` calls of `updates_per_call` updates, of which the last may be short. It prints as a table.

    `plan` has the events moved onto the calls' boundaries, and is otherwise the plan that was given.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="101 updates", events={"log": sc.times(4)})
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
        """The events and arguments that together hold the size down; none if one call is the whole run.

        >>> events = {"log": "40 updates", "validation": "120 updates", "checkpoint": "100 updates"}
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="900 updates", events=events))
        >>> sc.device_calls(plan).limited_by, sc.device_calls(plan, most=10).limited_by
        (('log', 'checkpoint'), ('most',))
        """
        return tuple(limit.name for limit in self._limits)

    @property
    def moved(self) -> Mapping[str, int]:
        """For each name whose events moved, the most updates that any did.

        If events and calls take more than 10**6 events to repeat together, this is its bound: half a call.

        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="101 updates", events={"log": sc.times(4)})
        >>> [sc.device_calls(sc.plan(run), tolerance=sc.updates(n)).moved for n in (0, 5)]
        [{}, {'log': 4}]
        """
        due = {name: updates_due(self._wanted, name) for name in host_events(self.plan)}
        furthest = {name: self._boundaries.furthest_move(each) for name, each in due.items()}
        return FrozenMap((name, distance) for name, distance in furthest.items() if distance)

    def staleness(self, optimizer: str | None = None) -> float:
        """How far the rate is from the plan's, at worst, on a device that holds it through each call.

        This is exact for up to 1,024 calls of up to 64 updates. Beyond that it is the worst of that
        many, evenly spread, and of the calls in which the curve changes its shape.

        >>> model = sc.Optimizer("model", lr=sc.lr.linear(1.0))
        >>> plan = sc.plan(sc.Run(data=sc.Data(), batch=sc.Batch(8), length="8 updates", optimizers=[model]))
        >>> [sc.device_calls(plan, most=n).staleness() for n in (1, 4)]
        [0.0, 0.375]
        """
        rate, closes, boundaries = (
            self.plan._lr_schedule(optimizer),
            internals(self.plan).clock.updates,
            self._boundaries,
        )
        first, last, size = boundaries.first, boundaries.last, boundaries.size
        if not self.count:
            return 0.0
        bends = rate.breakpoints()
        bent = [(closes.count(min(tick, self.plan.end.batches)) - first) // size for tick in bends]
        near = [
            call + side for call in bent for side in (-1, 0, 1) if 0 <= call + side < self.count
        ]
        opened = first + size * np.unique([*_spread(self.count, _CALLS_SEEN), *near])[:, None]
        seen = opened + np.minimum(
            1 + _spread(size, _UPDATES_SEEN), last - opened
        )  # a row of updates for each call
        rates = rate.at(closes.nth(seen.ravel()) - 1).reshape(seen.shape)
        return float(np.abs(rates - rates[:, :1]).max())

    def _table(self) -> Table:
        reasons = [limit.reason for limit in self._limits] or ["the length of the run"]
        rows: list[Row] = [("calls", _sizes(self._boundaries)), ("limited by", "; ".join(reasons))]
        for name in internals(self.plan).lr_schedules:
            if worst := self.staleness(name):
                label = f"rate of {name}" if len(internals(self.plan).lr_schedules) > 1 else "rate"
                held = pluralize(self.updates_per_call - 1, "update")
                rows.append(
                    (
                        label,
                        f"if held through a call, up to {held} old and seen to be off by {worst:.3g}",
                    )
                )
        moved, names = self.moved, host_events(self.plan)
        rows += [("", "wanted", "achieved", "moved")] * bool(names)
        for name in names:
            distance = f"by up to {pluralize(moved[name], 'update')}" if name in moved else "no"
            rows.append(
                (name, str(self._wanted.events[name]), str(self.plan.events[name]), distance)
            )
        return Table(f"Device calls of {pluralize(self.updates_per_call, 'update')}", rows)


def device_calls(
    plan: Plan,
    *,
    tolerance: AmountLike | Mapping[str, AmountLike] = "0 updates",
    most: int | None = None,
    short_last: bool = True,
    cross_epochs: bool = True,
) -> DeviceCalls:
    """Choose how many updates go in one call, for a device whose host can act only between calls.

    Calls count from the plan's start. The run's own events and "swa_average" must land on their
    boundaries. With no tolerance the size is the gcd of those events, or its largest divisor within
    `most`. With a tolerance of t updates, for all events or by name, it is at least the smaller of
    2t + 1 and the least gap between events of one name, and each event moves to its nearest boundary.
    No event is lost or merged, and the end stays where it is.

    With `short_last=False` the size also divides the run, and with `cross_epochs=False` each epoch.

    >>> run = sc.Run(data=sc.Data(997), batch=sc.Batch(1), length="3 epochs", events={"log": sc.times(10, per="epoch")})
    >>> [sc.device_calls(sc.plan(run), tolerance=sc.updates(t)).updates_per_call for t in (0, 10, 50)]
    [1, 21, 99]
    """
    first, last = as_plan(plan, "device_calls").start.updates, plan.end.updates
    tolerances = _tolerances(tolerance, host_events(plan))
    own = {name: _event_limit(plan, name, each) for name, each in tolerances.items()}
    limits = [*own.values(), *_other_limits(plan, most, short_last, cross_epochs)]
    size = _largest(limits, last - first)
    boundaries = Boundaries(first, last, size)
    moving = {name for name, limit in own.items() if limit.multiple % size}
    rules = [
        moved_rule(plan, rule, boundaries) if rule.name in moving else rule
        for rule in internals(plan).rules
    ]
    origin = OnCalls(plan, boundaries)
    source = internals(plan).origin
    if isinstance(source, RunOrigin):
        origin = RunOnCalls(resolved=source.resolved, wanted=plan, boundaries=boundaries)
    moved = assemble(
        origin,
        internals(plan).clock,
        rules,
        internals(plan).lr_schedules,
        plan.start.batches,
        plan.run,
    )
    return DeviceCalls(
        size, boundaries.count, moved, plan, boundaries, _decisive(limits, last - first)
    )


def host_events(plan: Plan) -> list[str]:
    """The events that the host handles. Optimizers and schedulers step inside a call."""
    return [name for name in plan.events if name == "swa_average" or not is_built_in(name)]


def _tolerances(given: object, names: Sequence[str]) -> dict[str, Amount]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(names, amount(given, "device_calls(tolerance=...)"))
    found = dict.fromkeys(names, updates(0))
    for name, value in given.items():
        where = f"device_calls(tolerance={{{short_repr(name)}: ...}})"
        if name not in names:
            fix = choices(name, names) if names else "leave the tolerance out."
            raise ConfigError(f"{where}: the plan has no event of that name that can move; {fix}")
        found[name] = amount(value, where)
    return found


def _event_limit(plan: Plan, name: str, tolerance: Amount) -> Limit:
    """No point is further than t from a multiple of 2t + 1, and points a call apart never round to one boundary."""
    first, last = plan.start.updates, plan.end.updates
    due, slack = updates_due(plan, name), updates_within(tolerance, plan)
    # The first few events often settle the limit, and one period of them all can be long.
    multiple, gap = spacing(due.within(-1, due.first_tick_at(_EVENTS_SEEN)), first, last)
    if due.size > _EVENTS_SEEN and (
        multiple != 1 or min(2 * slack + 1, gap) > _surely_apart(plan, name)
    ):
        multiple, gap = spacing(due, first, last)
    free = min(2 * slack + 1, gap)
    if multiple >= free:
        return Limit(name, free, multiple, f"{name!r} falls on multiples of {multiple:,}")
    reason = (
        f"has events {pluralize(gap, 'update')} apart"
        if free == gap
        else f"may move {pluralize(slack, 'update')}"
    )
    return Limit(name, free, multiple, f"{name!r} {reason}")


def _surely_apart(plan: Plan, name: str) -> int:
    """No two of a name's events are fewer updates apart than this, as its cadence alone shows."""
    cadence = plan.run.events.get(name) if plan.run and not plan.run.changes else None
    steady = (
        isinstance(cadence, Every)
        and cadence == Every(cadence.amount)
        and not moves_events(internals(plan).origin)
    )
    return max(1, updates_within(cadence.amount, plan)) if cadence and steady else 1  # type: ignore[attr-defined]


def _other_limits(
    plan: Plan, most: object, short_last: object, cross_epochs: object
) -> Iterator[Limit]:
    first, last = plan.start.updates, plan.end.updates
    if not check_bool(cross_epochs, Where("device_calls", "cross_epochs", cross_epochs)):
        multiple, _ = spacing(updates_due(plan, "epoch_end"), first, last)
        yield Limit(
            "cross_epochs",
            1,
            multiple,
            f"cross_epochs=False, and epochs end on multiples of {multiple:,}",
        )
    if not check_bool(short_last, Where("device_calls", "short_last", short_last)):
        yield Limit(
            "short_last",
            1,
            last - first,
            f"short_last=False, and there are {pluralize(last - first, 'update')}",
        )
    if most is not None:
        most = check_int(most, Where("device_calls", "most", most), fix="leave it out for no limit")
        yield Limit("most", most, 1, f"most={most:,}")


def _largest(limits: Iterable[Limit], length: int) -> int:
    """The largest size that all the limits allow: it divides the multiples of those that it is too large for."""
    best, multiple = 1, 0
    for limit in sorted(limits, key=lambda limit: limit.free):
        best = max(best, largest_divisor(multiple, max(1, min(limit.free, length))))
        multiple = math.gcd(multiple, limit.multiple)
    return max(best, largest_divisor(multiple, max(1, length)))


def _decisive(limits: Sequence[Limit], length: int) -> tuple[Limit, ...]:
    """Limits that give the same size by themselves, with none to spare."""
    size, kept = _largest(limits, length), list(limits)
    for limit in reversed(limits):
        if _largest((each for each in kept if each is not limit), length) == size:
            kept.remove(limit)
    return tuple(kept)


def _sizes(boundaries: Boundaries) -> str:
    full, rest = divmod(boundaries.last - boundaries.first, boundaries.size)
    return f"{full:,} of {pluralize(boundaries.size, 'update')}" + (
        f", then 1 of {rest:,}" if rest else ""
    )


def _spread(n: int, most: int) -> Array:
    """The numbers below n, or `most` of them from the first to the last."""
    return np.array(
        [k * (n - 1) // (most - 1) for k in range(most)] if n > most else range(n), dtype=np.int64
    )
