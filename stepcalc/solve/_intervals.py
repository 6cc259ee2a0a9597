"""Which interval gives a wanted number of events."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from stepcalc.amounts import Amount, AmountLike
from stepcalc.errors import ConfigError
from stepcalc.model.cadences import Cadence, Every, at
from stepcalc.model.fields import FrozenMap, Where, check_bool, check_int
from stepcalc.planning.plan import Plan
from stepcalc.points import ceil_div
from stepcalc.solve._counts import format_count, parse_count
from stepcalc.tables import Table, Tabular, pluralize


@attrs.frozen(repr=False)
class IntervalOptions(Tabular):
    """The intervals that give a number of events, from `solve.intervals`. It prints as a table.

    Attributes:
        length: The run's length. Every interval is in its unit.
        n: The number of events that was asked for.
        final: Whether an event at the very end is counted.
        best: Of the intervals that come closest to `n` events, the one that spaces them most
            evenly.
        exact: The intervals that give exactly `n` events. There may be none.
        near: The nearest other numbers of events, one on each side, each with its intervals.

    Examples:
        >>> import stepcalc as sc
        >>> options = sc.solve.intervals("100 updates", 40)
        >>> list(options.exact)
        []
        >>> options.near
        {33: range(3, 4), 50: range(2, 3)}
        >>> options.best
        Amount('3 updates')
    """

    length: Amount
    n: int
    final: bool
    best: Amount
    exact: range
    near: Mapping[int, range]

    @property
    def cadence(self) -> Cadence:
        """The best interval, as a cadence for a Run's `events`.

        Examples:
            >>> import stepcalc as sc
            >>> sc.solve.intervals("1221 updates", 10, final=True).cadence
            every('123 updates') | at('100%')
        """
        if self.final:
            return Every(self.best) | at("100%")
        return Every(self.best)

    def _table(self) -> Table:
        events = pluralize(self.n, "event")
        heading = f"Intervals for {events} in {format_count(self.length)}"
        if self.final:
            heading += ", counting one at the end"

        rows = []
        intervals_by_count = {self.n: self.exact, **self.near}
        for count in sorted(intervals_by_count):
            text = _format_range(intervals_by_count[count])
            if self.final and count == 1:  # an interval longer than the run leaves the final event
                text += " or more"
            rows.append((f"{count:,}", text))

        notes = []
        has_enough_updates = self.length.unit == "updates" and self.n <= self.length.value
        if not self.exact and has_enough_updates:
            notes.append(
                f"sc.times({self.n}) gives exactly that many, with gaps that differ by one update."
            )
        columns = ("events", f"every so many {self.length.unit}")
        return Table(heading=heading, rows=rows, notes=notes, columns=columns)


def _format_range(numbers: range) -> str:
    if not numbers:
        return "none"
    if len(numbers) == 1:
        return f"{numbers[0]:,}"
    return f"{numbers[0]:,} to {numbers[-1]:,}"


def intervals(length: Plan | AmountLike, n: int, *, final: bool = False) -> IntervalOptions:
    """Find the whole intervals that give exactly `n` events in a run.

    An interval k gives `floor(length / k)` events, or `ceil(length / k)` with `final`.

    Args:
        length: A number of updates, batches, epochs or steps (one for each update). A Plan stands
            for its updates from the run's very start, even after a resume.
        n: The number of events that you want.
        final: Whether the run also has an event at its end, if the interval does not land there.
            That event counts towards `n`.

    Returns:
        The exact intervals, and those for the nearest other numbers of events.

    Examples:
        >>> import stepcalc as sc
        >>> sc.solve.intervals("1221 updates", 10, final=True)
        Intervals for 10 events in 1,221 updates, counting one at the end
          events  every so many updates
          9       136 to 152
          10      123 to 135
          11      111 to 122
    """
    size, unit = _parse_length(length)
    n = check_int(
        n, Where("solve.intervals", "n", n), fix="leave the event out if it should never fire"
    )
    final = check_bool(final, Where("solve.intervals", "final", final))

    exact = _intervals_giving(n, size, final)
    near = {}
    just_longer = exact.stop
    just_shorter = exact.start - 1
    for interval in (just_longer, just_shorter):
        if 1 <= interval <= size:
            count = _count_events(interval, size, final)
            near[count] = _intervals_giving(count, size, final)

    closest = exact
    if not exact:
        closest_count = min(near, key=lambda count: abs(count - n))
        closest = near[closest_count]
    # With a final event, the shortest interval makes the last gap most like the others. Without
    # one, the longest leaves the least of the run after the last event.
    best = closest[0] if final else closest[-1]
    return IntervalOptions(
        length=Amount(size, unit),
        n=n,
        final=final,
        best=Amount(best, unit),
        exact=exact,
        near=FrozenMap(near),
    )


def _parse_length(length: Plan | AmountLike) -> tuple[int, str]:
    if isinstance(length, Plan):
        if not length.end.updates:
            raise ConfigError(
                "solve.intervals: the plan makes no update, so no interval fires; "
                "plan a longer run."
            )
        return length.end.updates, "updates"
    where = Where("solve.intervals", "length", length)
    size, unit = parse_count(length, where)
    if unit in ("samples", "tokens"):
        raise ConfigError(
            f"{where}: events fall on updates, which {unit} alone do not place; pass the plan."
        )
    return size, unit


def _count_events(interval: int, size: int, final: bool) -> int:
    if final:
        return ceil_div(size, interval)
    return size // interval


def _intervals_giving(count: int, size: int, final: bool) -> range:
    """The intervals up to `size` that give exactly this many events."""
    longest = _longest_interval(count, size, final)
    too_short = _longest_interval(count + 1, size, final)
    return range(too_short + 1, longest + 1)


def _longest_interval(count: int, size: int, final: bool) -> int:
    """The longest interval up to `size` that gives this many events or more, or 0 if none does."""
    if not final:
        return size // count
    if count == 1:
        return size
    return (size - 1) // (count - 1)  # all events but the final one come before the end
