"""Which interval lands on every epoch's end, or on every event of another interval."""

from __future__ import annotations

import math

import attrs
import numpy as np

from stepcalc._math.divisors import divisors, largest_divisor
from stepcalc._math.periodic import visit_periods
from stepcalc.amounts import Amount, AmountLike
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.cadences import Cadence
from stepcalc.model.fields import Where
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import ALL, Array
from stepcalc.solve._counts import format_count, nearest_multiples, parse_count
from stepcalc.tables import Table, Tabular

_EPOCH_END = "epoch_end"


@attrs.frozen(repr=False)
class DivisorOptions(Tabular):
    """The nearest intervals that divide a period, from `solve.dividing`. It prints as a table.

    Attributes:
        wanted: The interval that was asked for.
        period: What it must divide.
        best: The nearer of `below` and `above`. On a tie it is `below`.
        below: The longest interval up to `wanted` that divides the period.
        above: The shortest from `wanted` up that does, or None if `wanted` exceeds the period.

    Examples:
        >>> import stepcalc as sc
        >>> options = sc.solve.dividing("300 updates", "1000 updates")
        >>> options.below, options.above
        (Amount('250 updates'), Amount('500 updates'))
        >>> options.best
        Amount('250 updates')
    """

    wanted: Amount
    period: Amount
    best: Amount
    below: Amount
    above: Amount | None
    _event: str | None  # the plan's event that gave the period

    def _table(self) -> Table:
        rows = [self._row(self.below)]
        if self.above is not None and self.above != self.below:
            rows.append(self._row(self.above))
        return Table(
            heading=f"Intervals near {format_count(self.wanted)} that divide {self.period.value:,}",
            rows=rows,
            notes=self._notes(),
            columns=("every", "in a period", "miss"),
        )

    def _row(self, interval: Amount) -> list[str]:
        per_period = self.period.value // interval.value
        cells = [format_count(interval), f"{per_period:,}"]
        miss = interval.value - self.wanted.value
        if not miss:
            return [*cells, "exact"]
        return [*cells, f"{miss:+,}"]

    def _notes(self) -> list[str]:
        wanted = int(self.wanted.value)
        period = int(self.period.value)
        divides = period % wanted == 0
        notes = []
        if self._event:
            notes.append(f"{self._event!r} falls on multiples of {format_count(self.period)}.")
        elif not divides:
            multiples = sorted(nearest_multiples(period, wanted))
            alternatives = " or ".join(f"{multiple:,}" for multiple in multiples)
            notes.append(f"Or keep {wanted:,}, and make the other interval {alternatives}.")
        if self._event == _EPOCH_END and not divides:
            notes.append(
                "sc.times(n, per='epoch') also lands on each epoch's last update, for any n."
            )
        return notes


def dividing(
    interval: AmountLike | Cadence, period: Plan | AmountLike | Cadence, *, event: str | None = None
) -> DivisorOptions:
    """Find the nearest interval that divides the epoch, or another interval.

    Use it to make a checkpoint land on each epoch's end, or a validation on each checkpoint.

    Args:
        interval: The interval that you would like, such as "300 updates".
        period: Another interval in the same unit, or a Plan. For a Plan, the answer lands on the
            end of every epoch.
        event: With a Plan, land on all the events of this name instead, except an extra one at
            the very end. The period is then the greatest common divisor of where they happen.

    Returns:
        The nearest dividing interval on each side.

    Examples:
        >>> import stepcalc as sc
        >>> plan = sc.plan(sc.Run(data=sc.Data(50_000), batch=sc.Batch(128), length="90 epochs"))
        >>> sc.solve.dividing("20 updates", plan)
        Intervals near 20 updates that divide 391
          every       in a period  miss
          17 updates  23           -3
          23 updates  17           +3
        'epoch_end' falls on multiples of 391 updates.
        sc.times(n, per='epoch') also lands on each epoch's last update, for any n.
    """
    wanted, unit = parse_count(interval, Where("solve.dividing", "interval", interval))
    if isinstance(period, Plan):
        if event is None:
            event = _EPOCH_END
        _validate_event(period, event, unit)
        size = _event_period(period, event, unit)
    else:
        size = _parse_period(period, event, unit)

    below = largest_divisor(size, wanted)
    above = next((divisor for divisor in divisors(size) if divisor >= wanted), None)
    best = below
    if above is not None and above - wanted < wanted - below:
        best = above
    return DivisorOptions(
        wanted=Amount(wanted, unit),
        period=Amount(size, unit),
        best=Amount(best, unit),
        below=Amount(below, unit),
        above=None if above is None else Amount(above, unit),
        event=event,
    )


def _parse_period(period: AmountLike | Cadence, event: str | None, unit: str) -> int:
    where = Where("solve.dividing", "period", period)
    if event is not None:
        raise ConfigError(
            f"{where}: only a plan has events; pass one, or leave out event={short_repr(event)}."
        )
    size, period_unit = parse_count(period, where)
    if period_unit != unit:
        raise ConfigError(
            f"{where}: only a plan can turn {period_unit} into {unit}; pass one, or use one unit."
        )
    return size


def _validate_event(plan: Plan, event: object, unit: str) -> None:
    if event == _EPOCH_END:
        internals(plan).clock.unit("epochs")  # its error says why a stream has no such event
    if not isinstance(event, str) or event not in plan.events:
        raise ConfigError(
            f"solve.dividing(event={short_repr(event)}): the plan has none; "
            f"{choices(event, plan.events)}"
        )
    if unit == "epochs":
        raise ConfigError(
            "solve.dividing: count the interval in updates, or use sc.times(n, per='epoch')."
        )


def _event_period(plan: Plan, event: str, unit: str) -> int:
    """The gcd of a counter's values at some events, taken from one period of their pattern."""
    clock = internals(plan).clock
    counter = clock.counter(clock.unit(unit))
    allowed_ticks = ALL if unit == "batches" else clock.updates

    all_ticks = event_ticks(plan, event)
    start = plan.start.batches
    stop = plan.end.batches
    if all_ticks.latest(stop) <= start:
        raise ConfigError(
            f"solve.dividing: {event!r} never happens after the plan's start; "
            "give an amount instead."
        )
    if event != _EPOCH_END and all_ticks.latest(stop - 1) > start:
        stop -= 1  # a final checkpoint, say, need not follow the interval
    ticks = all_ticks.within(start, stop)
    gcd = 0

    def include(visited: Array) -> None:
        nonlocal gcd
        # Take each event's successor too, so that the step from one period to the next counts.
        next_ranks = np.minimum(ticks.count(visited) + 1, ticks.size)
        seen = np.concatenate([visited, ticks.nth(next_ranks)])
        can_fire = counter.has(seen) & allowed_ticks.has(seen)
        if not can_fire.all():
            first_missed = seen[~can_fire].min()
            raise ConfigError(
                f"solve.dividing: {event!r} happens after batch {first_missed:,}, "
                f"where no interval in {unit} can fire; give the interval in batches."
            )
        values = counter.count(seen)
        gcd = math.gcd(gcd, int(np.gcd.reduce(values)))

    visit_periods(ticks, include, reads=[counter, allowed_ticks], stop=stop)
    return gcd
