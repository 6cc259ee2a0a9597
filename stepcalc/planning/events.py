"""Events, the rules that make them, and lazy sequences of them."""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
from collections.abc import Iterator
from typing import Sequence, Union, overload

import attrs
import numpy as np
from numpy.typing import NDArray

from stepcalc._math.periodic import Uncounted
from stepcalc.amounts import AmountLike, amount, parse_unit
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.planning.arrays import as_array, validate_array_size
from stepcalc.planning.clock import Clock, Position
from stepcalc.points import ALL, Array, Ints, Points, numbers_after, same_definition, total

_CHUNK = 4096  # the events that a slice computes at a time when it is iterated
_MAX_COMPARED = 10_000  # the events that == compares one by one
_MAX_PRINTED = 4
_SUGGESTED_SLICE = 10**6
_COLUMN_UNITS = {
    "updates": "updates",
    "global_step": "steps",
    "samples": "samples",
    "tokens": "tokens",
}


@attrs.frozen
class Event:
    """One optimizer step, log, validation, checkpoint or other thing that happens in a run.

    Attributes:
        name: What happens, such as "checkpoint".
        at: The batches completed when it happens.
        step: The step number that is reported with it.
        index: Its 0-based position among the events of that name.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(1, accumulation=4)
        >>> events = {"log": "3 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=batch, length="9 updates", events=events)
        >>> sc.plan(run).events["log"][1]
        Event(name='log', at=24, step=6, index=1)
    """

    name: str
    at: int
    step: int
    index: int


When = Union[Position, Event, AmountLike]


@attrs.frozen(eq=False)
class Rule:
    """One source of events. Rules may share a name. At one tick they fire in the plan's order.

    Attributes:
        name: The name of its events.
        ticks: The batches after which they happen.
        label: The counter whose value is an event's `step`.
        counts_itself: Whether `step` also counts this rule's own events so far.
        done: How many of its events happened before the plan starts.

    Examples:
        >>> from stepcalc.frameworks import kit
        >>> clock = kit.make_clock(kit.make_loader(100, 10, drop_last=False), epochs=3)
        >>> saves = kit.Rule("checkpoint", clock.epochs.ends, label=clock.updates)
        >>> str(kit.build_plan(kit.Origin(), clock, [saves]).events["checkpoint"])
        '10, 20, 30 (3)'
    """

    name: str
    ticks: Points
    label: Points
    counts_itself: bool = False
    done: int = 0

    def step(self, tick: Ints, rank: Ints) -> Ints:
        """Work out the step number of one of this rule's events, or of an array of them.

        Args:
            tick: The batches completed when it happens.
            rank: Which of this rule's events it is, from 1.

        Returns:
            The event's `step`.
        """
        step = self.label.count(tick)
        if self.counts_itself:
            return step + rank
        return step


def resolve_tick(when: When, clock: Clock) -> int:
    """The tick that a Position, an Event or an amount means. It must lie within the plan."""
    if isinstance(when, Position):
        _validate_inside(when, when.batches, clock)
        validate_on_plan(when, clock.position(when.batches))
        return when.batches
    if isinstance(when, Event):
        _validate_inside(when, when.at, clock)
        return when.at

    parsed = amount(when, "when")
    unit, value = clock.absolute(parsed)
    tick = clock.tick(unit, value)
    if tick < clock.first and clock.value_at(unit, clock.first) == value:
        tick = clock.first  # the counter got there earlier, and is still there at the start
    _validate_inside(parsed, tick, clock)
    return tick


def _validate_inside(when: When, tick: int, clock: Clock) -> None:
    if tick < clock.first:
        raise ConfigError(
            f"{when}: that is outside the plan, before its start at "
            f"{clock.position(clock.first)}; ask about its start or later."
        )
    if tick > clock.end:
        raise ConfigError(
            f"{when}: that is outside the plan, after its end at {clock.position(clock.end)}; "
            "the end is '100%', which a length may round short of."
        )


def validate_on_plan(actual: Position | Event, expected: Position | Event) -> None:
    """Raise a ConfigError that lists where a user's Position or Event differs from the plan's."""
    if actual == expected:
        return
    differences = []
    for field in attrs.fields(type(expected)):
        value = getattr(actual, field.name)
        planned = getattr(expected, field.name)
        if value != planned:
            differences.append(f"{field.name} is {value} where the plan has {planned}")
    raise ConfigError(
        f"this {type(expected).__name__} is not on the plan: {', '.join(differences)}; "
        "use the plan of the run that saved it."
    )


def in_order(rules: Sequence[Rule], end: int) -> Iterator[Event]:
    """The rules' events that are not yet done, up to tick `end`, in the order they happen."""
    names = [rule.name for rule in rules]
    next_index = dict.fromkeys(names, 0)
    streams = []
    for order, rule in enumerate(rules):
        next_index[rule.name] += rule.done
        streams.append(itertools.chain.from_iterable(_sortable_rows(rule, order, end)))

    for tick, order, step in heapq.merge(*streams):
        name = names[order]
        index = next_index[name]
        next_index[name] = index + 1
        yield Event(name, tick, step, index)  # keywords would slow every event down


def _sortable_rows(rule: Rule, order: int, end: int) -> Iterator[Iterator[tuple[int, int, int]]]:
    """A rule's (tick, order, step) rows, computed by NumPy a chunk at a time."""
    done = rule.done
    for ticks in rule.ticks.chunks(done, end):
        ranks = numbers_after(done, len(ticks))
        steps = rule.step(ticks, ranks)
        done += len(ticks)
        yield zip(ticks.tolist(), itertools.repeat(order), steps.tolist())


def locate(rules: Sequence[Rule], tick: int, index: int) -> tuple[Rule, int]:
    """Which of one name's rules makes the event with this tick and index, and its rank there."""
    earlier_counts = [rule.ticks.count(tick - 1) for rule in rules]
    index_at_tick = index - sum(earlier_counts)
    for rule, earlier in zip(rules, earlier_counts):
        at_tick = rule.ticks.count(tick) - earlier
        if index_at_tick < at_tick:
            break
        index_at_tick -= at_tick
    return rule, earlier + index_at_tick + 1


class Events(Sequence[Event]):
    """The events of one name, such as `plan.events["checkpoint"]`, as a lazy sequence.

    `len`, indexing and slicing cost the same however long the run is.

    Two sequences are equal only if they hold the same events. Up to 10,000 events, that is enough.
    Longer ones must also have been planned in the same way, as two plans of one Run are.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"log": "100 updates"}
        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="1e12 updates", events=events)
        >>> logs = sc.plan(run).events["log"]
        >>> len(logs), logs[-1].step
        (10000000000, 1000000000000)
        >>> logs[:3].to_numpy("samples").tolist()
        [800, 1600, 2400]
        >>> logs == sc.plan(run).events["log"]
        True
    """

    def __init__(
        self, rules: Sequence[Rule], clock: Clock, chosen: range | None = None, among: Points = ALL
    ) -> None:
        # Two filters apply. `among` has a point at index + 1 for each event that passes the first,
        # such as the checkpoints still on disk. `chosen` is a slice of those; None is all not done.
        self._rules = rules
        self._clock = clock
        self._chosen = chosen
        self._among = among
        self._ticks = total(rule.ticks for rule in rules)

    @property
    def _name(self) -> str:
        return self._rules[0].name

    @functools.cached_property
    def _range(self) -> range:
        """The chosen events' places in `among`, from 0. Lazy, since some cannot be counted."""
        if self._chosen is not None:
            return self._chosen
        done = sum(rule.done for rule in self._rules)
        return range(done, self._ticks.count(self._clock.end))

    def count_up_to(self, when: When) -> int:
        """Count the events that happen at or before a moment.

        Args:
            when: An amount, a Position, or an Event, which stands for its whole batch.

        Returns:
            How many of these events have happened by then.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "10 updates"}
            >>> run = sc.Run(data=sc.Data(50), batch=sc.Batch(1), length="1 epoch", events=events)
            >>> logs = sc.plan(run).events["log"]
            >>> logs.count_up_to("19 updates"), logs.count_up_to("20 updates")
            (1, 2)
        """
        places = self._range
        if places.step < 0:
            places = places[::-1]
        tick = resolve_tick(when, self._clock)
        stop = self._among.count(self._ticks.count(tick))
        passed = range(places.start, min(places.stop, stop), places.step)
        return len(passed)

    def next_after(self, when: When) -> Event | None:
        """Find the first event that happens after a moment.

        Args:
            when: An amount, a Position, or an Event, which stands for its whole batch.

        Returns:
            The first of these events at a later batch, or None if there is none.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "10 updates"}
            >>> run = sc.Run(data=sc.Data(50), batch=sc.Batch(1), length="1 epoch", events=events)
            >>> logs = sc.plan(run).events["log"]
            >>> logs.next_after("19 updates").step, logs.next_after("20 updates").step
            (20, 30)
        """
        passed = self.count_up_to(when)
        if passed == len(self):
            return None
        if self._range.step < 0:
            return self[-1 - passed]
        return self[passed]

    def to_numpy(self, unit: str = "batches") -> NDArray[np.int64 | np.float64]:
        """Read one counter at each event.

        Args:
            unit: The counter, such as "updates", "samples" or "epochs".

        Returns:
            A new array with a value for each event: floats for epochs, and int64 otherwise.

        Raises:
            ConfigError: There are more than 100 million events. Take a slice first.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "10 updates"}
            >>> run = sc.Run(data=sc.Data(20), batch=sc.Batch(1), length="1 epoch", events=events)
            >>> sc.plan(run).events["log"].to_numpy("epochs").tolist()
            [0.5, 1.0]
        """
        unit = self._clock.unit(parse_unit(unit, "to_numpy(unit=...)"))
        ticks = self._ticks_at(self._indexes())
        values: NDArray[np.int64 | np.float64] = self._clock.values_at(unit, ticks)
        return values

    def columns(self) -> dict[str, NDArray[np.generic]]:
        """Tabulate the events, in the form that `pandas.DataFrame` takes.

        Returns:
            An array for each field of an Event, and for each counter that the run has.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "5 updates"}
            >>> run = sc.Run(data=sc.Data(20), batch=sc.Batch(2), length="1 epoch", events=events)
            >>> columns = sc.plan(run).events["log"].columns()
            >>> list(columns)
            ['name', 'at', 'step', 'index', 'updates', 'global_step', 'samples', 'epochs']
            >>> columns["samples"].tolist()
            [10, 20]
        """
        indexes = self._indexes()
        ticks = self._ticks_at(indexes)
        columns = {
            "name": np.full(len(ticks), self._name, dtype=object),
            "at": ticks,
            "step": self._steps_at(ticks, indexes),
            "index": indexes,
        }
        for column, unit in _COLUMN_UNITS.items():
            if unit in self._clock.counters:
                columns[column] = self._clock.values_at(unit, ticks)
        if self._clock.epochs:
            columns["epochs"] = self._clock.values_at("epochs", ticks)
        return columns

    def __len__(self) -> int:
        return len(self._range)

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None  # `len` would fail on events too irregular

    @overload
    def __getitem__(self, key: int) -> Event: ...
    @overload
    def __getitem__(self, key: slice) -> Events: ...
    def __getitem__(self, key: int | slice) -> Event | Events:
        if isinstance(key, slice):
            return Events(self._rules, self._clock, chosen=self._range[key], among=self._among)
        size = len(self)
        if not -size <= operator.index(key) < size:
            raise IndexError(f"there are {size:,} {self._name!r} events, so no event [{key}].")
        place = self._range[key]
        index = self._among.nth(place + 1) - 1
        tick = self._ticks.nth(index + 1)
        rule, rank = locate(self._rules, tick, index)
        return Event(name=rule.name, at=tick, step=rule.step(tick, rank), index=index)

    def __iter__(self) -> Iterator[Event]:
        if self._chosen is None:  # this needs no count, so it works on any events
            yield from in_order(self._rules, self._clock.end)
            return
        for first in range(0, len(self), _CHUNK):
            names = itertools.repeat(self._name)
            indexes = self[first : first + _CHUNK]._indexes()
            ticks = self._ticks_at(indexes)
            steps = self._steps_at(ticks, indexes)
            yield from map(Event, names, ticks.tolist(), steps.tolist(), indexes.tolist())

    def __contains__(self, event: object) -> bool:
        if not isinstance(event, Event) or not self._among.has(event.index + 1):
            return False
        place = self._among.count(event.index)
        if place not in self._range:
            return False
        return self[self._range.index(place)] == event

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Events):
            return NotImplemented
        for index, (ours, theirs) in enumerate(itertools.zip_longest(self, other)):
            if ours != theirs:
                return False
            if index == _MAX_COMPARED:  # comparing the rest would cost more for a longer run
                return self._has_same_definition(other)
        return True

    def __hash__(self) -> int:
        return hash(next(iter(self), None))

    def __str__(self) -> str:
        """The steps, with the middle left out: `123, 245 … 1221 (10)`."""
        steps = [str(event.step) for event in itertools.islice(self, _MAX_PRINTED + 1)]
        if not steps:
            return "never"
        if len(steps) <= _MAX_PRINTED:
            return f"{', '.join(steps)} ({len(steps)})"
        opening = f"{steps[0]}, {steps[1]} …"
        try:
            last_step = self[-1].step
            return f"{opening} {last_step} ({len(self):,})"
        except NotModelled:
            assert isinstance(self._ticks, Uncounted)
            done = self._rules[0].done
            min_count, max_count = self._ticks.bounds(self._clock.end, done)
            return f"{opening} ({min_count:,} to {max_count:,})"

    def __repr__(self) -> str:
        return f"<{self._name!r} events at steps {self}>"

    def _indexes(self) -> Array:
        """The `index` of every event."""
        stride = len(self) // _SUGGESTED_SLICE + 1
        validate_array_size(len(self), f"events[:{_SUGGESTED_SLICE}] or events[::{stride}]")
        return self._among.nth(as_array(self._range) + 1) - 1

    def _ticks_at(self, indexes: Array) -> Array:
        if not len(indexes):
            return indexes
        return self._ticks.nth(indexes + 1)

    def _steps_at(self, ticks: Array, indexes: Array) -> Array:
        """The `step` of each event. It is `locate`, for whole arrays."""
        if len(self._rules) == 1:
            return self._rules[0].step(ticks, indexes + 1)
        steps = np.zeros_like(ticks)
        index_at_tick = indexes - self._ticks.count(ticks - 1)
        for rule in self._rules:
            earlier = rule.ticks.count(ticks - 1)
            steps_by_rule = rule.step(ticks, earlier + index_at_tick + 1)
            # A negative index means that an earlier rule made the event.
            steps = np.where(index_at_tick >= 0, steps_by_rule, steps)
            at_tick = rule.ticks.count(ticks) - earlier
            index_at_tick = index_at_tick - at_tick
        return steps

    def _has_same_definition(self, other: Events) -> bool:
        """Whether two sequences that begin alike are the same part of the same rules' events."""
        if len(self._rules) != len(other._rules):
            return False
        if not all(map(_is_same_rule, self._rules, other._rules)):
            return False
        if not same_definition(self._among, other._among):
            return False
        try:
            return self._range == other._range
        except NotModelled:  # too irregular to count
            is_unsliced = self._chosen is None and other._chosen is None
            return is_unsliced and self._clock.end == other._clock.end


def _is_same_rule(first: Rule, second: Rule) -> bool:
    """Whether two rules of one name make the same events, done or not."""
    return (
        first.counts_itself == second.counts_itself
        and same_definition(first.ticks, second.ticks)
        and same_definition(first.label, second.label)
    )
