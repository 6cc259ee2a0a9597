"""The grid points at which a counter crosses marks, each once however many marks it crosses."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from fractions import Fraction

import attrs

from stepcalc._math.periodic import distinct, select, union
from stepcalc._run.batches import Layout
from stepcalc._run.thresholds import Marks
from stepcalc.planning.clock import Clock
from stepcalc.points import ALL, NEVER, Number, Points, Sum, only, pick, ranked, splice


@attrs.frozen
class Grid:
    """The ticks at which a rule may fire, above `start`: the updates, or ALL for a rule in batches.

    Answers are ranks among these `ticks`, exact at least up to tick `horizon`. `step_rises` has the
    least and the most that each step counter rises in one update.
    """

    ticks: Points
    clock: Clock
    layout: Layout
    start: int
    horizon: int
    step_rises: Mapping[str, tuple[int, int]]

    def later(self, tick: int) -> int:
        return tick if self.ticks is ALL or tick >= NEVER else self.clock.next_update(tick)

    def rise(self, unit: str) -> tuple[Number, Number]:
        """Bounds on how much a counter rises from one grid point to the next."""
        if unit == "updates" or (unit == "batches" and self.ticks is ALL):
            return 1, 1
        if unit in self.step_rises:
            return self.step_rises[unit]
        batches = [phase.batch for phase in self.layout.phases[self.layout.index(self.start) :]]
        if unit in ("samples", "tokens"):
            return 1, max(
                batch.global_size * _per_sample(unit, batch.sequence_length) for batch in batches
            )
        window = max(batch.accumulation for batch in batches)
        if unit == "batches" or not self.clock.epochs:
            return 1, window
        paces = [pace for _, _, pace in self.clock.epochs.lines(self.start)]
        return Fraction(1, max(paces)), Fraction(window, min(paces))

    def crossing(self, marks: Marks) -> Points:
        """Mostly the counter's rise shows that no two marks share a grid point, or that every grid point has one."""
        low = self.later(max(self.start, marks.begin))
        ranks = ranked(marks.ticks(self.clock, low, max(low, marks.last)), self.ticks)
        least, most = self.rise(marks.unit)
        step = marks.step if marks.unit == "epochs" else max(1, marks.step)
        if step >= most or not ranks.size:
            return ranks
        before, last = ranks.nth(1) - 1, self.ticks.count(self.later(marks.last))
        if step <= least:
            return ALL.within(before, last)
        last = min(last, self.ticks.count(self.horizon))
        if marks.unit in ("samples", "tokens"):
            return self._by_phase(ranks, marks.unit, step).within(before, last)
        return distinct(ranks, last)

    def _by_phase(self, ranks: Points, unit: str, step: Number) -> Points:
        """A phase's full updates all fire, or all cross at most one mark, so only its short ones need a look."""
        parts: list[tuple[int, Points]] = []
        for phase, low, high in self.layout.stretches(self.start, self.horizon):
            size = _per_sample(unit, phase.batch.sequence_length)
            fired = ranks if step >= phase.batch.global_size * size else ALL
            if fired is ALL and step > phase.lightest * size and self.clock.epochs:
                short = ranked(self.clock.epochs.ends.within(low, high), self.ticks)
                silent = select(
                    short, lambda rank: ~ranks.has(rank), [ranks], self.ticks.count(high)
                )
                fired = Sum([ALL], [silent]) if silent.size else ALL
            parts.append((self.ticks.count(low), fired))
        final = self.ticks.count(self.horizon)  # a flush may have made it short
        return splice([*parts, (final - 1, only(final, int(ranks.has(final))))])

    def keeps_apart(self, several: Sequence[Marks]) -> bool:
        """Whether these are whole marks on one counter, and any two that differ are too far apart to merge."""
        unit = several[0].unit
        distances = [
            each for marks in several for each in (marks.step, marks.first - several[0].first)
        ]
        if unit == "epochs" or any(marks.unit != unit for marks in several):
            return False
        whole = all(each.denominator == 1 for each in distances)
        return whole and functools.reduce(math.gcd, map(int, distances)) >= self.rise(unit)[1] > 1

    def crossing_any(self, several: Sequence[Marks]) -> Points:
        """Marks that are kept apart can be joined on their counter, where they meet in closed form."""
        counter = self.clock.counter(several[0].unit)
        top = counter.count(self.horizon)
        values = [
            marks.values().within(
                counter.count(self.later(max(self.start, marks.begin))),
                min(top, counter.count(marks.last)),
            )
            for marks in several
        ]
        return ranked(pick(counter, union(values, top)), self.ticks)


def _per_sample(unit: str, sequence_length: int | None) -> int:
    return sequence_length if unit == "tokens" and sequence_length else 1
