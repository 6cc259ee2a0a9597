"""Lazy sequences of events."""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
from collections.abc import Iterator, Mapping
from typing import Sequence, overload

import numpy as np
from numpy.typing import NDArray

from stepcalc._math.periodic import Uncounted
from stepcalc.amounts import parse_unit
from stepcalc.errors import NotModelled
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.arrays import as_array, validate_array_size
from stepcalc.planning.clock import Clock
from stepcalc.planning.moments import Event, When, find_tick, resolve_tick
from stepcalc.planning.rates import LRSchedule
from stepcalc.planning.rules import Rule, is_same_rule, locate, steps_at
from stepcalc.points import ALL, Array, Points, numbers_after, same_definition, total

__all__ = ["Event", "Events", "Rule", "When", "locate"]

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


def _lrs_at(schedule: LRSchedule, ticks: Array) -> Array:
    """A schedule reads only sorted ticks, and a slice of events may run backwards."""
    if not len(ticks):
        return np.zeros(0)
    sorted_ticks, places = np.unique(ticks, return_inverse=True)
    return schedule.at(sorted_ticks)[places]


class Events(Sequence[Event]):
    """The events of one name, such as `plan.events["checkpoint"]`, as a lazy sequence.

    `len`, indexing, slicing, `in`, `index` and `count` cost the same however long the run is.

    `when in events` takes one of these events, or a moment at which one happens: a Position or an
    amount such as "19 updates". A bare number has no unit, so it is a ConfigError.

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
        >>> "300 updates" in logs, "301 updates" in logs
        (True, False)
        >>> logs == sc.plan(run).events["log"]
        True
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        clock: Clock,
        chosen: range | None = None,
        among: Points = ALL,
        *,
        lr_schedules: Mapping[str, LRSchedule] = FrozenMap(),
    ) -> None:
        # Two filters apply. `among` has a point at index + 1 for each event that passes the first,
        # such as the checkpoints still on disk. `chosen` is a slice of those; None is all not done.
        self._rules = rules
        self._clock = clock
        self._chosen = chosen
        self._among = among
        self._lr_schedules = lr_schedules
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
        tick = resolve_tick(when, self._clock)
        return self._count_below(self._ticks.count(tick))

    def count(self, value: When) -> int:
        """Count the events that happen at one moment.

        Args:
            value: An amount, a Position, or an Event, which matches only itself.

        Returns:
            How many of these events happen then, which is 0 for a moment outside the plan.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "10 updates"}
            >>> run = sc.Run(data=sc.Data(50), batch=sc.Batch(1), length="1 epoch", events=events)
            >>> logs = sc.plan(run).events["log"]
            >>> logs.count("19 updates"), logs.count("20 updates")
            (0, 1)
        """
        return len(self._find(value))

    def index(self, value: When, start: int = 0, stop: int | None = None) -> int:
        """Find where in this sequence an event is.

        Args:
            value: An Event, or the amount or Position at which it happens.
            start: The first position to look at.
            stop: The position to stop before.

        Returns:
            The first position, from 0, that holds such an event.

        Raises:
            ValueError: There is none.

        Examples:
            >>> import stepcalc as sc
            >>> events = {"log": "10 updates"}
            >>> run = sc.Run(data=sc.Data(50), batch=sc.Batch(1), length="1 epoch", events=events)
            >>> sc.plan(run).events["log"].index("30 updates")
            2
        """
        searched = range(len(self))[start:stop]
        matches = self._find(value)
        first = max(matches.start, searched.start)
        if first >= min(matches.stop, searched.stop):
            raise ValueError(f"{value!r} is not among these {self._name!r} events.")
        return first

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
            An array for each field of an Event, and for each counter that the run has. `lr` is
            the learning rate that the next step will use, as `plan.lr(event)` gives it, if the
            plan has one. With several optimizers, each has a column such as `lr/critic`.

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
            "step": steps_at(self._rules, ticks, indexes),
            "index": indexes,
        }
        for column, unit in _COLUMN_UNITS.items():
            if unit in self._clock.counters:
                columns[column] = self._clock.values_at(unit, ticks)
        if self._clock.epochs:
            columns["epochs"] = self._clock.values_at("epochs", ticks)
        for optimizer, schedule in self._lr_schedules.items():
            column = f"lr/{optimizer}" if len(self._clock.optimizers) > 1 else "lr"
            columns[column] = _lrs_at(schedule, ticks)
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
            return Events(
                self._rules,
                self._clock,
                chosen=self._range[key],
                among=self._among,
                lr_schedules=self._lr_schedules,
            )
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
            steps = steps_at(self._rules, ticks, indexes)
            yield from map(Event, names, ticks.tolist(), steps.tolist(), indexes.tolist())

    def __reversed__(self) -> Iterator[Event]:
        return iter(self[::-1])

    def __contains__(self, when: object) -> bool:
        return bool(self._find(when))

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

    def _find(self, when: object) -> range:
        """The positions in this sequence of an Event, or of the events at a moment."""
        if isinstance(when, Event):
            positions = self._positions(when.index, when.index + 1)
            if positions and self[positions[0]] == when:
                return positions
            return range(0)
        tick = find_tick(when, self._clock)
        if tick is None:
            return range(0)
        return self._positions(self._ticks.count(tick - 1), self._ticks.count(tick))

    def _positions(self, start_index: int, stop_index: int) -> range:
        """The positions in this sequence of the events whose `index` lies in a range."""
        start = self._count_below(start_index)
        stop = self._count_below(stop_index)
        if self._range.step < 0:
            return range(len(self) - stop, len(self) - start)
        return range(start, stop)

    def _count_below(self, index: int) -> int:
        """How many of these events have a lower `index`."""
        places = self._range
        if places.step < 0:
            places = places[::-1]
        stop = min(places.stop, self._among.count(index))
        return len(range(places.start, stop, places.step))

    def _indexes(self) -> Array:
        """The `index` of every event."""
        stride = len(self) // _SUGGESTED_SLICE + 1
        validate_array_size(len(self), f"events[:{_SUGGESTED_SLICE}] or events[::{stride}]")
        return self._among.nth(as_array(self._range) + 1) - 1

    def _ticks_at(self, indexes: Array) -> Array:
        if not len(indexes):
            return indexes
        return self._ticks.nth(indexes + 1)

    def _has_same_definition(self, other: Events) -> bool:
        """Whether two sequences that begin alike are the same part of the same rules' events."""
        if len(self._rules) != len(other._rules):
            return False
        if not all(map(is_same_rule, self._rules, other._rules)):
            return False
        if not same_definition(self._among, other._among):
            return False
        try:
            return self._range == other._range
        except NotModelled:  # too irregular to count
            is_unsliced = self._chosen is None and other._chosen is None
            return is_unsliced and self._clock.end == other._clock.end
