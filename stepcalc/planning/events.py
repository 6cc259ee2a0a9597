"""Events, the rules that make them, and lazy sequences of them."""

from __future__ import annotations

import functools
import heapq
import itertools
import operator
from collections.abc import Iterator
from typing import Any, Sequence, Union, overload

import attrs
import numpy as np

from stepcalc._math.periodic import Uncounted
from stepcalc.amounts import AmountLike, amount, parse_unit
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.planning.clock import Clock, Position
from stepcalc.points import ALL, LIMIT, Array, Points, total

MOST_ELEMENTS = 10**8


@attrs.frozen
class Event:
    """Something that happens after batch `at`. It carries the number `step`; `index` earlier ones share its name.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1, accumulation=4), length="9 updates", events={"log": "3 updates"})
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
    """One source of events. Several may feed one name; at a tick they fire in the order of the plan's list.

    An event's `step` is the reading of `label` at its tick, plus the rule's own count so far if
    `counts_itself`. The first `done` events happened before the plan starts.
    """

    name: str
    ticks: Points
    label: Points
    counts_itself: bool = False
    done: int = 0

    def step(self, tick: Any, rank: Any) -> Any:
        return self.label.count(tick) + rank * self.counts_itself


def resolve_tick(when: When, clock: Clock) -> int:
    """The tick that a position, an event or an amount names, which must lie on the clock."""
    if isinstance(when, (Position, Event)):
        tick, text = (when.batches if isinstance(when, Position) else when.at), when
    else:
        text = amount(when, "when")  # type: ignore[assignment]
        unit, value = clock.absolute(text)  # type: ignore[arg-type]
        tick = clock.tick(unit, value)
        if tick < clock.first and clock.value_at(unit, clock.first) == value:
            tick = clock.first
    if not clock.first <= tick <= clock.end:
        side, edge = (
            ("before its start", clock.first)
            if tick < clock.first
            else ("after its end", clock.end)
        )
        fix = (
            "ask from plan.start on"
            if tick < clock.first
            else "the end is '100%', which a length may round short of"
        )
        raise ConfigError(
            f"{text}: that is outside the plan, {side} at {clock.position(edge)}; {fix}."
        )
    if isinstance(when, Position):
        validate_on_plan(when, clock.position(tick))
    return tick


def validate_on_plan(given: Position | Event, own: Position | Event) -> None:
    if given != own:
        pairs = [
            (field.name, getattr(given, field.name), getattr(own, field.name))
            for field in attrs.fields(type(own))
        ]
        differences = ", ".join(
            f"{name} is {theirs} where the plan has {ours}"
            for name, theirs, ours in pairs
            if theirs != ours
        )
        raise ConfigError(
            f"this {type(own).__name__} is not on the plan: {differences}; use the plan of the run that saved it."
        )


def validate_array_size(size: int, ask: str) -> None:
    if size > MOST_ELEMENTS:
        raise ConfigError(
            f"that is an array of {size:,} elements, above {MOST_ELEMENTS:,}; ask for a slice, such as {ask}."
        )


def as_array(ranks: range) -> Array:
    return ranks.start + min(max(ranks.step, -LIMIT), LIMIT) * np.arange(len(ranks), dtype=np.int64)


def in_order(rules: Sequence[Rule], end: int) -> Iterator[Event]:
    """The rules' events that are not done, as they happen."""

    def rows(order: int, rule: Rule) -> Iterator[Iterator[tuple[int, int, int]]]:
        done = rule.done
        for ticks in rule.ticks.chunks(done, end):
            steps = rule.step(ticks, done + 1 + np.arange(len(ticks), dtype=np.int64))
            done += len(ticks)
            yield zip(ticks.tolist(), itertools.repeat(order), steps.tolist())

    names = [rule.name for rule in rules]
    counts = dict.fromkeys(names, 0)
    for rule in rules:
        counts[rule.name] += rule.done
    streams = [itertools.chain.from_iterable(rows(order, rule)) for order, rule in enumerate(rules)]
    for at, order, step in heapq.merge(*streams):
        name = names[order]
        index = counts[name]
        counts[name] = index + 1
        yield Event(name, at, step, index)


def locate(rules: Sequence[Rule], tick: int, index: int) -> tuple[Rule, int]:
    """Which of one name's rules makes the event with this index at this tick, and its rank in that rule."""
    rest = index - sum(rule.ticks.count(tick - 1) for rule in rules)
    for rule in rules:
        before = rule.ticks.count(tick - 1)
        here = rule.ticks.count(tick) - before
        if rest < here:
            break
        rest -= here
    return rule, before + rest + 1


class Events(Sequence[Event]):
    """The events of one name, as a lazy sequence. A slice is lazy too.

    >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length="1e12 updates", events={"log": "100 updates"})
    >>> logs = sc.plan(run).events["log"]
    >>> len(logs), logs[-1].step, logs[:3].to_numpy("samples").tolist()
    (10000000000, 1000000000000, [800, 1600, 2400])
    """

    def __init__(
        self, rules: Sequence[Rule], clock: Clock, chosen: range | None = None, among: Points = ALL
    ) -> None:
        """`among` has a point at index + 1 for each event that is eligible, and `chosen` picks from those."""
        self._rules, self._clock, self._chosen, self._among = rules, clock, chosen, among
        self._ticks = total(rule.ticks for rule in rules)

    @functools.cached_property
    def _range(self) -> range:
        if self._chosen is not None:
            return self._chosen
        return range(sum(rule.done for rule in self._rules), self._ticks.count(self._clock.end))

    def __len__(self) -> int:
        return len(self._range)

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None

    @overload
    def __getitem__(self, which: int) -> Event: ...
    @overload
    def __getitem__(self, which: slice) -> Events: ...
    def __getitem__(self, which: int | slice) -> Event | Events:
        if isinstance(which, slice):
            return Events(self._rules, self._clock, self._range[which], self._among)
        if not -len(self) <= operator.index(which) < len(self):
            raise IndexError(
                f"there are {len(self):,} {self._rules[0].name!r} events, so no event [{which}]."
            )
        index = self._among.nth(self._range[which] + 1) - 1
        tick = self._ticks.nth(index + 1)
        rule, rank = locate(self._rules, tick, index)
        return Event(rule.name, tick, rule.step(tick, rank), index)

    def __iter__(self) -> Iterator[Event]:
        if self._chosen is None:
            yield from in_order(self._rules, self._clock.end)
            return
        for first in range(0, len(self), 4096):
            columns = self[first : first + 4096]._arrays()
            yield from map(
                Event,
                itertools.repeat(self._rules[0].name),
                *(column.tolist() for column in columns),
            )

    def __contains__(self, event: object) -> bool:
        if not isinstance(event, Event) or not self._among.has(event.index + 1):
            return False
        rank = self._among.count(event.index)
        return rank in self._range and self[self._range.index(rank)] == event

    def _indexes(self) -> Array:
        validate_array_size(
            len(self), f"events[:{MOST_ELEMENTS // 100}] or events[::{len(self) // 10**6 + 1}]"
        )
        return self._among.nth(as_array(self._range) + 1) - 1

    def _arrays(self) -> tuple[Array, Array, Array]:
        indexes = self._indexes()
        ticks = self._ticks.nth(indexes + 1) if len(indexes) else indexes
        if len(self._rules) == 1:
            return ticks, self._rules[0].step(ticks, indexes + 1), indexes
        steps, rest = np.zeros_like(ticks), indexes - self._ticks.count(ticks - 1)
        for rule in self._rules:
            before = rule.ticks.count(ticks - 1)
            steps = np.where(rest >= 0, rule.step(ticks, before + rest + 1), steps)
            rest = rest - (rule.ticks.count(ticks) - before)
        return ticks, steps, indexes

    def _passed(self, when: When) -> range:
        """The chosen ranks at or before a moment, in the order of time."""
        ranks = self._range if self._range.step > 0 else self._range[::-1]
        stop = self._among.count(self._ticks.count(resolve_tick(when, self._clock)))
        return range(ranks.start, min(ranks.stop, stop), ranks.step)

    def count_up_to(self, when: When) -> int:
        """How many of these events happen at or before a position, an event's tick or an amount.

        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="50 updates", events={"log": "10 updates"})
        >>> [sc.plan(run).events["log"].count_up_to(sc.updates(n)) for n in (19, 20)]
        [1, 2]
        """
        return len(self._passed(when))

    def next_after(self, when: When) -> Event | None:
        """The first of these events after that tick, or None.

        >>> run = sc.Run(data=sc.Data(), batch=sc.Batch(1), length="50 updates", events={"log": "10 updates"})
        >>> [sc.plan(run).events["log"].next_after(sc.updates(n)).step for n in (19, 20)]
        [20, 30]
        """
        passed = len(self._passed(when))
        return self[passed if self._range.step > 0 else -1 - passed] if passed < len(self) else None

    def to_numpy(self, unit: str = "batches") -> Array:
        """A counter's reading at each event: floats for epochs, else int64.

        >>> run = sc.Run(data=sc.Data(20), batch=sc.Batch(1), length="1 epoch", events={"log": "10 updates"})
        >>> sc.plan(run).events["log"].to_numpy("epochs").tolist()
        [0.5, 1.0]
        """
        unit, indexes = self._clock.unit(parse_unit(unit, "to_numpy(unit=...)")), self._indexes()
        return self._clock.values_at(
            unit, self._ticks.nth(indexes + 1) if len(indexes) else indexes
        )

    def columns(self) -> dict[str, Array]:
        """The events' fields and the counters at each, as `pandas.DataFrame` takes them.

        >>> run = sc.Run(data=sc.Data(20), batch=sc.Batch(2), length="1 epoch", events={"log": "5 updates"})
        >>> columns = sc.plan(run).events["log"].columns()
        >>> list(columns), columns["samples"].tolist()
        (['name', 'at', 'step', 'index', 'updates', 'global_step', 'samples', 'epochs'], [10, 20])
        """
        ticks, steps, indexes = self._arrays()
        units = ["updates", "steps", "samples", "tokens"]
        units = [unit for unit in units if unit in self._clock.counters] + ["epochs"] * bool(
            self._clock.epochs
        )
        counters = {
            "global_step" if unit == "steps" else unit: self._clock.values_at(unit, ticks)
            for unit in units
        }
        names = np.full(len(ticks), self._rules[0].name, dtype=object)
        return {"name": names, "at": ticks, "step": steps, "index": indexes, **counters}

    def __str__(self) -> str:
        """The steps, folded: `123, 245 … 1221 (10)`."""
        first = [str(event.step) for event in itertools.islice(self, 5)]
        if len(first) < 5:
            return f"{', '.join(first)} ({len(first)})" if first else "never"
        try:
            return f"{first[0]}, {first[1]} … {self[-1].step} ({len(self):,})"
        except NotModelled:
            assert isinstance(self._ticks, Uncounted)
            least, most = self._ticks.bounds(self._clock.end, self._rules[0].done)
            return f"{first[0]}, {first[1]} … ({least:,} to {most:,})"

    def __repr__(self) -> str:
        return f"<{self._rules[0].name!r} events at steps {self}>"
