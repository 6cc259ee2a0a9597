"""Reverse questions: from the outcome that is wanted to the settings that give it, or that come closest."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping

import attrs
import numpy as np

from stepcalc._math.divisors import divisors, largest_divisor
from stepcalc._math.periodic import select
from stepcalc.amounts import Amount, AmountLike, amount, updates
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.cadences import Cadence, Every, at
from stepcalc.model.data import Batch
from stepcalc.model.fields import FrozenMap, Where, check_bool, check_int
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import ALL, LIMIT, Array, ceil_div
from stepcalc.tables import Table, Tabular, pluralize

__all__ = ["BatchOptions", "DivisorOptions", "IntervalOptions", "batches", "dividing", "intervals"]

_MOST_ROWS = 8


@attrs.frozen(repr=False)
class BatchOptions(Tabular):
    """The batches that give the `wanted` global size, in samples. It prints as a table.

    `exact` has all of them, largest micro-batch first. `near` has the misses, nearest first: the nearest
    size on each side if none is exact, and the nearest that fill a device if no exact one does.
    `best` is the first of all these.

    >>> options = sc.solve.batches(96, replicas=8, largest_micro=4)
    >>> [(batch.micro, batch.accumulation) for batch in options.exact], options.near
    ([(4, 3), (3, 4), (2, 6), (1, 12)], ())
    """

    wanted: int
    best: Batch
    exact: tuple[Batch, ...]
    near: tuple[Batch, ...]

    def _table(self) -> Table:
        rows = []
        for batch in (*self.exact[:_MOST_ROWS], *self.near):
            miss = batch.global_size - self.wanted
            cells = (f"{n:,}" for n in (batch.micro, batch.accumulation, batch.global_size))
            rows.append((*cells, f"{miss:+,} ({miss / self.wanted:+.1%})" if miss else "exact"))
        verdict = pluralize(len(self.exact), "exact way") if self.exact else "no exact way"
        heading = f"A global batch of {self.wanted:,} on {pluralize(self.best.replicas, 'replica')}: {verdict}"
        notes = [f"The table shows the first {_MOST_ROWS}; .exact has them all."] * (
            len(self.exact) > _MOST_ROWS
        )
        return Table(heading, rows, notes, ("micro", "accumulation", "global batch", "miss"))


def batches(
    size: int | AmountLike,
    *,
    replicas: int = 1,
    largest_micro: int | None = None,
    sequence_length: int | None = None,
) -> BatchOptions:
    """Which micro-batch and accumulation give a global batch of `size`, if a device holds at most `largest_micro`?

    `size` is in samples. An amount in tokens becomes the nearest number of whole sequences.

    >>> sc.solve.batches(128, replicas=6, largest_micro=4)
    A global batch of 128 on 6 replicas: no exact way
      micro  accumulation  global batch  miss
      3      7             126           -2 (-1.6%)
      2      11            132           +4 (+3.1%)
      4      5             120           -8 (-6.2%)
      4      6             144           +16 (+12.5%)
    """
    replicas = check_int(
        replicas, Where("solve.batches", "replicas", replicas), fix="use 1 for a single device"
    )
    most = LIMIT
    if largest_micro is not None:
        most = check_int(
            largest_micro,
            Where("solve.batches", "largest_micro", largest_micro),
            fix="leave it out",
        )
    if sequence_length is not None:
        sequence_length = check_int(
            sequence_length, Where("solve.batches", "sequence_length", sequence_length)
        )
    wanted = _samples(size, sequence_length)

    def split(each: int, micro: int) -> Batch:
        return Batch(
            micro, replicas=replicas, accumulation=each // micro, sequence_length=sequence_length
        )

    each, rest = divmod(wanted, replicas)
    exact = (
        [] if rest else [split(each, micro) for micro in reversed(divisors(each)) if micro <= most]
    )
    grains = (
        (1, most) if most * replicas < wanted else (1,)
    )  # a device cannot be filled by more than is wanted
    sides = {grain * n for grain in grains for n in _around(wanted, grain * replicas)}
    near = [
        split(each, largest_divisor(each, most))
        for each in sides
        if each * replicas != wanted and each <= LIMIT
    ]
    near.sort(key=lambda batch: (abs(batch.global_size - wanted), -batch.micro, batch.global_size))
    return BatchOptions(wanted, (exact or near)[0], tuple(exact), tuple(near))


def _samples(size: object, sequence_length: int | None) -> int:
    where = Where("solve.batches", "size", size)
    if not isinstance(size, (str, Amount)):
        return check_int(size, where)
    n, unit = _count(size, where)
    if unit == "samples":
        return n
    if unit != "tokens" or not sequence_length:
        raise ConfigError(
            f"{where}: a global batch is a number of samples; give that, or tokens and sequence_length."
        )
    return max(1, (2 * n + sequence_length) // (2 * sequence_length))


def _around(n: int, by: int) -> set[int]:
    """The quotient rounded down and up, but never to 0."""
    return {max(1, n // by), ceil_div(n, by)}


@attrs.frozen(repr=False)
class IntervalOptions(Tabular):
    """The intervals that give `n` events in `length`, in its unit. It prints as a table.

    `exact` is their range, which may be empty. `near` maps the nearest other counts, one on each side,
    to their ranges. `best` is the most even interval of those that come closest to `n`, and `cadence` uses it.

    >>> options = sc.solve.intervals("100 updates", 40)
    >>> list(options.exact), options.near, options.best
    ([], {33: range(3, 4), 50: range(2, 3)}, Amount('3 updates'))
    """

    length: Amount
    n: int
    final: bool
    best: Amount
    exact: range
    near: Mapping[int, range]

    @property
    def cadence(self) -> Cadence:
        """The best interval as a Run's `events` take it.

        >>> sc.solve.intervals("1221 updates", 10, final=True).cadence
        every('123 updates') | at('100%')
        """
        return Every(self.best) | at("100%") if self.final else Every(self.best)

    def _table(self) -> Table:
        rows = []
        for count, found in sorted({self.n: self.exact, **self.near}.items()):
            endless = " or more" * (self.final and count == 1)
            ends = " to ".join(f"{each:,}" for each in sorted({*found[:1], *found[-1:]}))
            rows.append((f"{count:,}", ends + endless or "none"))
        heading = f"Intervals for {pluralize(self.n, 'event')} in {_text(self.length)}"
        has_room = not self.exact and self.n <= self.length.value and self.length.unit == "updates"
        notes = [
            f"sc.times({self.n}) gives exactly that many, with gaps that differ by one update."
        ] * has_room
        columns = "events", f"every so many {self.length.unit}"
        return Table(heading + ", counting one at the end" * self.final, rows, notes, columns)


def intervals(length: Plan | AmountLike, n: int, *, final: bool = False) -> IntervalOptions:
    """Which whole intervals give exactly `n` events in a run?

    `length` is a plan, which counts its updates from the run's very start, or a number of updates, batches,
    epochs or steps (one an update). With `final`, the end has an event too if the interval does not land there,
    and it counts. So an interval k gives floor(length / k) events, or with `final` ceil(length / k).

    >>> sc.solve.intervals("1221 updates", 10, final=True)
    Intervals for 10 events in 1,221 updates, counting one at the end
      events  every so many updates
      9       136 to 152
      10      123 to 135
      11      111 to 122
    """
    where = Where("solve.intervals", "length", length)
    if isinstance(length, Plan) and not length.end.updates:
        raise ConfigError(
            "solve.intervals: the plan makes no update, so no interval fires; plan a longer run."
        )
    size, unit = _count(updates(length.end.updates) if isinstance(length, Plan) else length, where)
    if unit in ("samples", "tokens"):
        raise ConfigError(
            f"{where}: events fall on updates, which {unit} alone do not place; pass the plan."
        )
    n = check_int(
        n, Where("solve.intervals", "n", n), fix="leave the event out if it should never fire"
    )
    final = check_bool(final, Where("solve.intervals", "final", final))

    def longest(count: int) -> int:
        """The longest interval within the run that gives this many events or more; 0 if none does."""
        return (size - final) // (count - final) if count > final else size

    def giving(count: int) -> range:
        return range(longest(count + 1) + 1, longest(count) + 1)

    exact = giving(n)
    counts = [(size - final) // k + final for k in (exact.stop, exact.start - 1) if 1 <= k <= size]
    closest = exact or giving(min(counts, key=lambda count: abs(count - n)))
    # Most even: the gap before the final event is the longest, or else the stretch left after the last is the shortest.
    best = Amount(closest[0] if final else closest[-1], unit)
    return IntervalOptions(
        Amount(size, unit), n, final, best, exact, FrozenMap((k, giving(k)) for k in counts)
    )


@attrs.frozen(repr=False)
class DivisorOptions(Tabular):
    """The intervals nearest to `wanted` that divide `period`. It prints as a table.

    `below` and `above` are the nearest on each side, and both are `wanted` if that divides already.
    `above` is None if `wanted` is longer than the period. `best` is the nearer, or on a tie the shorter.

    >>> options = sc.solve.dividing("300 updates", "1000 updates")
    >>> options.below, options.above, options.best
    (Amount('250 updates'), Amount('500 updates'), Amount('250 updates'))
    """

    wanted: Amount
    period: Amount
    best: Amount
    below: Amount
    above: Amount | None
    _event: str | None

    def _table(self) -> Table:
        wanted, period = int(self.wanted.value), int(self.period.value)
        rows = []
        for each in dict.fromkeys(filter(None, (self.below, self.above))):
            miss = int(each.value) - wanted
            rows.append(
                (_text(each), f"{period // each.value:,}", f"{miss:+,}" if miss else "exact")
            )
        notes = []
        if self._event:
            notes.append(f"{self._event!r} falls on multiples of {_text(self.period)}.")
        elif period % wanted:
            others = " or ".join(f"{n * wanted:,}" for n in sorted(_around(period, wanted)))
            notes.append(f"Or keep {wanted:,}, and make the other interval {others}.")
        if period % wanted and self._event == "epoch_end":
            notes.append(
                "sc.times(n, per='epoch') also lands on each epoch's last update, for any n."
            )
        heading = f"Intervals near {_text(self.wanted)} that divide {period:,}"
        return Table(heading, rows, notes, ("every", "in a period", "miss"))


def dividing(
    interval: AmountLike | Cadence, period: Plan | AmountLike | Cadence, *, event: str | None = None
) -> DivisorOptions:
    """Which interval nearest to `interval` divides the epoch, or another interval?

    `period` is an amount in the same unit, or a plan. For a plan the answer lands on the end of every epoch,
    or with `event` on all the events of that name, bar an extra one at the very end. Their gcd is the period.

    >>> plan = sc.plan(sc.Run(data=sc.Data(50_000), batch=sc.Batch(128), length="90 epochs"))
    >>> sc.solve.dividing("20 updates", plan)
    Intervals near 20 updates that divide 391
      every       in a period  miss
      17 updates  23           -3
      23 updates  17           +3
    'epoch_end' falls on multiples of 391 updates.
    sc.times(n, per='epoch') also lands on each epoch's last update, for any n.
    """
    wanted, unit = _count(interval, Where("solve.dividing", "interval", interval))
    where = Where("solve.dividing", "period", period)
    if isinstance(period, Plan):
        event = "epoch_end" if event is None else event
        size = _common_reading(period, event, unit)
    elif event is not None:
        raise ConfigError(
            f"{where}: only a plan has events; pass one, or leave out event={short_repr(event)}."
        )
    else:
        size, its_unit = _count(period, where)
        if its_unit != unit:
            raise ConfigError(
                f"{where}: only a plan can turn {its_unit} into {unit}; pass one, or use one unit."
            )
    found = divisors(size)
    sides = [found[bisect_right(found, wanted) - 1], *found[bisect_left(found, wanted) :][:1]]
    best = min(sides, key=lambda each: abs(each - wanted))
    below, *above = (Amount(each, unit) for each in sides)
    return DivisorOptions(
        Amount(wanted, unit),
        Amount(size, unit),
        Amount(best, unit),
        below,
        above[0] if above else None,
        event,
    )


def _common_reading(plan: Plan, name: str, unit: str) -> int:
    """The gcd of a counter's readings at a name's events, from one period of their pattern."""
    clock = internals(plan).clock
    if name == "epoch_end":
        clock.unit("epochs")
    if not isinstance(name, str) or name not in plan.events:
        raise ConfigError(
            f"solve.dividing(event={short_repr(name)}): the plan has none; {choices(name, plan.events)}"
        )
    if unit == "epochs":
        raise ConfigError(
            "solve.dividing: count the interval in updates, or use sc.times(n, per='epoch')."
        )
    counter, grid = clock.counter(clock.unit(unit)), ALL if unit == "batches" else clock.updates
    ticks, start, end = event_ticks(plan, name), plan.start.batches, plan.end.batches
    if ticks.latest(end) <= start:
        raise ConfigError(
            f"solve.dividing: {name!r} never happens after the plan's start; give an amount instead."
        )
    if name != "epoch_end" and ticks.latest(end - 1) > start:
        end -= 1
    ticks, common = ticks.within(start, end), 0
    size = ticks.size

    def note(found: Array) -> Array:
        nonlocal common
        seen = np.concatenate(
            [found, ticks.nth(np.minimum(ticks.count(found) + 1, size))]
        )  # across a period's end
        missed = seen[~(counter.has(seen) & grid.has(seen))]
        if len(missed):
            raise ConfigError(
                f"solve.dividing: {name!r} happens after batch {missed.min():,}, where no interval in {unit} "
                "can fire; give the interval in batches."
            )
        common = math.gcd(common, int(np.gcd.reduce(counter.count(seen))))
        return found < 0  # nothing needs keeping

    select(ticks, note, [counter, grid], end)
    return common


def _count(given: object, where: object) -> tuple[int, str]:
    """The size and unit of a whole amount, or of the plain `every` that has it."""
    if isinstance(given, Cadence):
        if not isinstance(given, Every) or given != Every(given.amount):
            raise ConfigError(
                f"{where}: that is not a single interval; give an amount, such as '500 updates'."
            )
        given = given.amount
    found = amount(given, where)
    if found.share or found.value < 1 or found.value.denominator != 1:
        raise ConfigError(
            f"{where}: that is not a whole number of 1 or more; give one, such as '500 updates'."
        )
    return int(found.value), found.unit


def _text(size: Amount) -> str:
    return str(size) if size.value == 1 else f"{size.value:,} {size.unit}"
