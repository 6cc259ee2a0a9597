"""The names of the events at one tick, found quickly enough for a loop to ask at every batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepcalc._math.periodic import Uncounted
from stepcalc.planning.rules import Rule

_BLOCK_EVENTS = 2048  # of the most frequent rule
_MAX_LOOP_STRIDE = 128  # in ticks: a question further on than this is a jump


class _Block(NamedTuple):
    ticks: range
    names_by_tick: Mapping[int, Sequence[str]]


class DueEvents:
    """Counts a tick's events, or lists a block of them ahead once the questions come in order.

    Counting costs several times as much for each question. The answers are the same either way.

    Args:
        rules: The plan's rules, in order.
        end: Its last tick.
    """

    def __init__(self, rules: Sequence[Rule], end: int) -> None:
        self._rules = rules
        self._end = end
        self._previous_tick = end
        self._block = _Block(range(0), {})

    def names_at(self, tick: int) -> tuple[str, ...]:
        block = self._block  # read once, since another thread may replace it
        follows_previous = 0 < tick - self._previous_tick <= _MAX_LOOP_STRIDE
        self._previous_tick = tick
        if tick not in block.ticks:
            if not follows_previous or tick <= self._last_done_tick:
                return self._count_names(tick)
            block = self._list_block(tick)
            self._block = block
        return tuple(block.names_by_tick.get(tick, ()))

    @functools.cached_property
    def _last_done_tick(self) -> int:
        """It can lie after the plan's start, if a resume goes back to the start of a window."""
        return max((rule.ticks.nth(rule.done) for rule in self._rules if rule.done), default=0)

    def _count_names(self, tick: int) -> tuple[str, ...]:
        names = []
        for rule in self._rules:
            ticks = rule.ticks
            if type(ticks) is Uncounted and tick > self._last_done_tick:
                repeats = ticks.within(tick - 1, tick).size
            else:
                repeats = ticks.count(tick) - max(rule.done, ticks.count(tick - 1))
            for _ in range(repeats):
                names.append(rule.name)
        return tuple(names)

    def _list_block(self, first: int) -> _Block:
        last = self._end
        for rule in self._rules:
            parts = rule.ticks.parts if isinstance(rule.ticks, Uncounted) else [rule.ticks]
            for part in parts:
                last_rank = part.count(first - 1) + _BLOCK_EVENTS
                last = min(last, part.first_tick_at(last_rank))

        names_by_tick: dict[int, list[str]] = {}
        for rule in self._rules:
            in_block = rule.ticks.within(first - 1, last)
            for ticks in in_block.chunks(0, last):
                for tick in ticks.tolist():
                    names_by_tick.setdefault(tick, []).append(rule.name)
        return _Block(range(first, last + 1), names_by_tick)
