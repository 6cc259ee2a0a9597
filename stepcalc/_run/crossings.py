"""The updates at which a counter crosses thresholds, each once however many it crosses.

Removing repeats means looking at a whole period of the pattern, which can be very long. So most of
this module is about showing, from how fast the counter rises, that no such search is needed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

import attrs

from stepcalc._math.periodic import distinct, select, union
from stepcalc._run.batches import Layout
from stepcalc._run.thresholds import Thresholds
from stepcalc.model.data import Batch
from stepcalc.planning.clock import Clock
from stepcalc.points import ALL, NEVER, NOTHING, Number, Points, Sum, only, pick, ranked, splice


class RiseBounds(NamedTuple):
    """The least and the most that a counter rises from one allowed tick to the next."""

    min_rise: Number
    max_rise: Number


@attrs.frozen(kw_only=True, eq=False, repr=False)
class AllowedTicks:
    """The ticks at which a rule may fire. Answers are ranks among them, from 1.

    Attributes:
        ticks: The updates, or ALL for a rule that counts batches.
        clock: The run's counters.
        layout: The run's phases.
        start: Answers are about the ticks after this one.
        horizon: Answers are exact at least up to this tick.
        step_rises: How far each step counter rises in one update.
    """

    ticks: Points
    clock: Clock
    layout: Layout
    start: int
    horizon: int
    step_rises: Mapping[str, RiseBounds]

    def round_up(self, tick: int) -> int:
        """The first allowed tick at or after this one."""
        if self.ticks is ALL or tick >= NEVER:
            return tick
        return self.clock.next_update(tick)

    def rise(self, unit: str) -> RiseBounds:
        if unit == "updates" or (unit == "batches" and self.ticks is ALL):
            return RiseBounds(1, 1)
        if unit in self.step_rises:
            return self.step_rises[unit]

        phases = self.layout.phases[self.layout.phase_index(self.start) :]
        batches = [phase.batch for phase in phases]
        if unit in ("samples", "tokens"):
            sizes = [batch.global_size * _per_sample(unit, batch) for batch in batches]
            return RiseBounds(1, max(sizes))

        max_window = max(batch.accumulation for batch in batches)
        if unit == "batches" or not self.clock.epochs:
            return RiseBounds(1, max_window)
        lengths = [line.batches_per_epoch for line in self.clock.epochs.lines(self.start)]
        min_rise = Fraction(1, max(lengths))
        max_rise = Fraction(max_window, min(lengths)) + self.clock.epochs.largest_jump(self.start)
        return RiseBounds(min_rise, max_rise)

    def crossing(self, thresholds: Thresholds) -> Points:
        """The ranks of the allowed ticks that cross at least one threshold."""
        unit = thresholds.unit
        start = self._first_tick(thresholds)
        ticks = thresholds.ticks(self.clock, start, max(start, thresholds.stop))
        ranks = ranked(ticks, self.ticks)

        step = thresholds.step if unit == "epochs" else max(1, thresholds.step)
        rise = self.rise(unit)
        if step >= rise.max_rise or not ranks.size:  # no tick crosses two
            return ranks
        ranks_before = ranks.nth(1) - 1
        last_rank = self.ticks.count(self.round_up(thresholds.stop))
        if step <= rise.min_rise:  # every tick crosses one
            return ALL.within(ranks_before, last_rank)

        last_rank = min(last_rank, self.ticks.count(self.horizon))
        if unit in ("samples", "tokens"):
            return self._crossing_by_phase(ranks, unit, step).within(ranks_before, last_rank)
        return distinct(ranks, last_rank)

    def _first_tick(self, thresholds: Thresholds) -> int:
        return self.round_up(max(self.start, thresholds.start))

    def _crossing_by_phase(self, ranks: Points, unit: str, step: Number) -> Points:
        """A phase's full updates are all the same size, so only its short ones need a look."""
        pieces = []
        for phase, start, stop in self.layout.phase_ranges(self.start, self.horizon):
            per_sample = _per_sample(unit, phase.batch)
            if step >= phase.batch.global_size * per_sample:  # no update crosses two
                crossing = ranks
            elif step <= phase.min_update_size * per_sample:  # every update crosses one
                crossing = ALL
            else:
                crossing = self._all_but_short_updates(ranks, start, stop)
            pieces.append((self.ticks.count(start), crossing))

        last_rank = self.ticks.count(self.horizon)  # the run's closing flush may be short too
        last = NOTHING
        if ranks.has(last_rank):
            last = only(last_rank)
        pieces.append((last_rank - 1, last))
        return splice(pieces)

    def _all_but_short_updates(self, ranks: Points, start: int, stop: int) -> Points:
        """All updates, except those at an epoch's end that are too short to cross a threshold."""
        assert self.clock.epochs
        epoch_ends = ranked(self.clock.epochs.ends.within(start, stop), self.ticks)
        last_rank = self.ticks.count(stop)
        silent = select(epoch_ends, lambda rank: ~ranks.has(rank), [ranks], last_rank)
        return Sum([ALL], [silent]) if silent.size else ALL

    def can_join(self, rules: Sequence[Thresholds]) -> bool:
        """Whether these are whole values of one counter, and no tick crosses two different ones."""
        unit = rules[0].unit
        if unit == "epochs" or any(rule.unit != unit for rule in rules):
            return False
        distances = [rule.step for rule in rules]
        distances += [rule.first - rules[0].first for rule in rules]
        if any(distance.denominator != 1 for distance in distances):
            return False
        min_gap = functools.reduce(math.gcd, map(int, distances))
        return min_gap >= self.rise(unit).max_rise > 1

    def crossing_any(self, rules: Sequence[Thresholds]) -> Points:
        """Join rules that `can_join` on their counter, where they meet in closed form."""
        counter = self.clock.counter(rules[0].unit)
        max_value = counter.count(self.horizon)
        values = []
        for rule in rules:
            first_value = counter.count(self._first_tick(rule))
            last_value = min(max_value, counter.count(rule.stop))
            values.append(rule.whole_values().within(first_value, last_value))
        return ranked(pick(counter, union(values, max_value)), self.ticks)


def _per_sample(unit: str, batch: Batch) -> int:
    """How far one sample raises the counter of samples or of tokens."""
    if unit == "tokens" and batch.sequence_length:
        return batch.sequence_length
    return 1
