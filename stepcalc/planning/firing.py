"""From cadences to the ticks at which they fire."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from stepcalc.amounts import Amount
from stepcalc.errors import NotModelled
from stepcalc.model.cadences import At, Cadence, Doubling, Every, Times
from stepcalc.periods import Uncounted, distinct, select, union
from stepcalc.planning.layout import Layout
from stepcalc.planning.marks import Marking, Marks, bounds_the_run
from stepcalc.points import (
    ALL,
    NEVER,
    NOTHING,
    Listed,
    Number,
    Points,
    Sum,
    Tile,
    joint_cycles,
    only,
    pick,
    ranked,
    splice,
)

_MOST_EPOCHS = 50_000


def amounts_of(cadence: Cadence) -> Iterator[Amount]:
    for rule in cadence.rules:
        if isinstance(rule, Every):
            yield from filter(None, (rule.amount, rule.start, rule.until))
        elif isinstance(rule, Times) and rule.per == "run":
            yield Amount(1, "run", share=True)
        elif isinstance(rule, (At, Doubling)):
            yield from rule.amounts if isinstance(rule, At) else [rule.until]


class Firing:
    """Compiles cadences for the ticks from `marking.start` to `horizon`.

    A rule's marks are first placed on a grid, every tick for a rule in batches and else the updates.
    Marks that share a grid point fire once; `rises` holds, for each counter of steps, the least and
    the most that it can rise in one update, which mostly shows that all of them do, or none.
    """

    def __init__(self, marking: Marking, layout: Layout, horizon: int, rises: Mapping[str, tuple[int, int]]) -> None:
        self.marking, self.clock, self.layout, self.horizon, self.rises = marking, marking.clock, layout, horizon, rises
        self.start = marking.start

    def ticks(self, name: str, cadence: Cadence, *, updates_only: bool = False) -> Points:
        """Where the cadence fires from the start on. `updates_only` also keeps it off the start itself."""
        updates, listed = self.clock.updates, set()
        sets: list[tuple[Points, Points]] = []  # a grid, and ranks on it
        strides: list[tuple[Points, Marks]] = []
        for rule in cadence.rules:
            if isinstance(rule, (At, Doubling)):
                listed.update(map(self.marking.when, self._listed(rule)))
                continue
            assert isinstance(rule, (Every, Times))
            in_batches = isinstance(rule, Every) and rule.amount.unit == "batches"
            grid = ALL if in_batches and not updates_only else updates
            if rule.per == "epoch":
                self.clock.unit("epochs")
            marks = self.marking.marks(name, rule, self.marking.epoch if rule.per == "epoch" else None)
            listed.update(tick if grid is ALL else self.clock.next_update(tick) for tick in self._leads(rule, marks))
            if rule.per == "epoch":
                sets += [(grid, ranks) for ranks in self._each_epoch(name, rule, grid)]
            else:
                strides.append((grid, marks))
        sets += self._strides(strides)
        if updates_only:
            listed = {self.clock.next_update(max(tick, self.start + 1)) for tick in listed if self._is_due(tick)}
        return self._join(sets, sorted(tick for tick in listed if self.start <= tick <= self.horizon))

    def _is_due(self, tick: int) -> bool:
        return tick > self.start or tick == self.marking.floor

    def _listed(self, rule: At | Doubling) -> Sequence[Amount]:
        if isinstance(rule, At):
            return rule.amounts
        unit, most = self.clock.absolute(rule.until)
        return [Amount(2**k, unit) for k in range(min(63, math.floor(most).bit_length()))]

    def _leads(self, rule: Every | Times, marks: Marks) -> list[int]:
        """The one tick, if any, at which a rule fires other than by crossing a mark: its start, or when overdue."""
        if (
            rule.per == "epoch"
            and not self._bounds(rule)[0] < self.marking.floor + (not self.start) <= self._bounds(rule)[1]
        ):
            return []
        if marks.begin > self.start:
            return [marks.begin] * (marks.begin <= marks.last and rule.per == "run")
        overdue = marks.first <= self.clock.reading(marks.unit, self.start) and marks.last >= self.start
        return [self.marking.floor] * overdue

    def _bounds(self, rule: Every | Times) -> tuple[int, int]:
        """The ticks above and up to which a per-epoch rule may fire."""
        start, until = (rule.start, rule.until) if isinstance(rule, Every) else (None, None)
        low = self.marking.when(start) - 1 if start and bounds_the_run(start) else -1
        return low, self.marking.when(until) if until and bounds_the_run(until) else NEVER

    def _join(self, sets: list[tuple[Points, Points]], listed: list[int]) -> Points:
        listed = [tick for tick in listed if not any(pick(*each).has(tick) for each in sets)]
        grid = self.clock.updates
        if any(own is not grid for own, _ in sets) or not all(tick == 0 or grid.has(tick) for tick in listed):
            grid, sets = ALL, [(ALL, pick(*each)) for each in sets]
        parts = [ranks for _, ranks in sets] + [Listed([grid.count(tick) for tick in listed])] * bool(listed)
        if len(parts) < 2:
            return pick(grid, parts[0]) if parts else NOTHING
        high = grid.count(self.horizon)
        parts = [part.within(-1, high) for part in parts]
        try:
            return pick(grid, union(parts, high))
        except NotModelled:
            return Uncounted([pick(grid, part) for part in parts], self.horizon)

    def _rise(self, unit: str, grid: Points) -> tuple[Number, Number]:
        """Bounds on how much a counter rises from one grid point to the next."""
        if unit == "updates" or (unit == "batches" and grid is ALL):
            return 1, 1
        if unit in self.rises:
            return self.rises[unit]
        batches = [phase.batch for phase in self.layout.phases[self.layout.index(self.start) :]]
        if unit in ("samples", "tokens"):
            return 1, max(batch.global_size * (unit == "samples" or batch.sequence_length or 1) for batch in batches)
        window = max(batch.accumulation for batch in batches)
        if unit == "batches" or not self.clock.epochs:
            return 1, window
        paces = [pace for _, _, pace in self.clock.epochs.lines(self.start)]
        return Fraction(1, max(paces)), Fraction(window, min(paces))

    def _strides(self, strides: list[tuple[Points, Marks]]) -> list[tuple[Points, Points]]:
        strides = [(grid, marks) for grid, marks in strides if marks.last > max(self.start, marks.begin)]
        units = {marks.unit for _, marks in strides}
        numbers = [n for _, marks in strides for n in (marks.step, marks.first - strides[0][1].first)]
        if len(strides) > 1 and len(units - {"epochs"}) == len(units) == 1 and all(n.denominator == 1 for n in numbers):
            # Marks on one counter that never come within an update of each other can be joined on that counter.
            (unit,), grid = units, strides[0][0]
            if functools.reduce(math.gcd, map(int, numbers)) >= self._rise(unit, grid)[1] > 1:
                counter = self.clock.counter(unit)
                spans = [map(counter.count, self._span(marks, grid, self.horizon)) for _, marks in strides]
                values = [marks.values().within(*span) for (_, marks), span in zip(strides, spans)]
                try:
                    return [(grid, ranked(pick(counter, union(values, counter.count(self.horizon))), grid))]
                except NotModelled:
                    pass
        return [(grid, self._crossings(marks, grid)) for grid, marks in strides]

    def _span(self, marks: Marks, grid: Points, high: int = NEVER) -> tuple[int, int]:
        """The grid points above and up to which marks fire by being crossed."""
        low = max(self.start, marks.begin)
        return low if grid is ALL else self.clock.next_update(low), grid.latest(min(marks.last, high))

    def _crossings(self, marks: Marks, grid: Points) -> Points:
        """The ranks of the grid points that cross at least one mark."""
        low, high = self._span(marks, grid)
        ranks = ranked(marks.ticks(self.clock, low, max(low, high) if marks.last < NEVER else NEVER), grid)
        least, most = self._rise(marks.unit, grid)
        step = marks.step if marks.unit == "epochs" else max(1, marks.step)
        if step >= most or not ranks.size:
            return ranks
        first, last = ranks.nth(1) - 1, grid.count(high)
        if step <= least:
            return ALL.within(first, last)
        last = min(last, grid.count(self.horizon))
        if marks.unit not in ("samples", "tokens"):
            return distinct(ranks, last)
        # Full updates all fire or all cross at most one mark, so only the short ones need a look.
        parts: list[tuple[int, Points]] = []
        for phase, begin, stop in self.layout.stretches(self.start, self.horizon):
            size = phase.batch.sequence_length or 1 if marks.unit == "tokens" else 1
            fired = ranks if step >= phase.batch.global_size * size else ALL
            if fired is ALL and step > phase.lightest * size and self.clock.epochs:
                short = ranked(self.clock.epochs.ends.within(begin, stop), grid)
                silent = select(short, lambda rank: ~ranks.has(rank), [ranks], grid.count(stop))
                fired = Sum([ALL], [silent]) if silent.size else ALL
            parts.append((grid.count(begin), fired))
        final = grid.count(self.horizon)  # a flush may have made it short
        return splice([*parts, (final - 1, only(final, int(ranks.has(final))))]).within(first, last)

    def _each_epoch(self, name: str, rule: Every | Times, grid: Points) -> list[Points]:
        """The ranks at which a rule that restarts each epoch fires."""
        assert self.clock.epochs
        ends, (low, high) = self.clock.epochs.ends, self._bounds(rule)
        low, high = max(low, self.start), min(high, self.horizon)
        raw = self._repeated(name, rule, high)
        unit = self.marking.marks(name, rule, self.marking.epoch).unit
        # A window that is carried over an epoch's end gathers marks from both sides of it.
        apart = grid is ALL or self.layout.phases[0].data.leftover != "carry"
        step = rule.amount.value if isinstance(rule, Every) and not rule.amount.share else 0
        most = self._rise(unit, grid)[1]
        sets = [(raw, (most <= 1 and unit != "epochs") or (apart and step >= most))]
        if isinstance(rule, Every) and rule.start and not rule.start.value:
            sets.append((ends.within(-1, self.clock.end - 1), apart))  # the start of each epoch but the first
        ranks = [
            (ranked(ticks, grid).within(grid.count(low), max(grid.count(low), grid.count(high))), safe)
            for ticks, safe in sets
        ]
        return [each if safe else distinct(each, grid.count(high)) for each, safe in ranks]

    def _repeated(self, name: str, rule: Every | Times, high: int) -> Points:
        """A rule's marks in every epoch: those of one period of alike epochs, repeated."""
        clock, marking = self.clock, self.marking
        assert clock.epochs
        ends, epoch, built = clock.epochs.ends, marking.epoch, 0
        units = {clock.unit(amount.unit) for amount in amounts_of(rule)} - {"epochs", "batches"}
        counters = [ends, clock.updates, *map(clock.counter, units)]

        def pattern(epoch: int) -> list[tuple[int, Points]]:
            marks, (low, stop) = marking.marks(name, rule, epoch), marking.span(epoch)
            begin, last = max(low, marks.begin, self.start), min(stop, marks.last)
            lead = only(begin, int(low < marks.begin == begin <= last and begin > self.start))
            return [(low, lead), (min(begin, stop), marks.ticks(clock, begin, last) if begin < last else NOTHING)]

        parts = pattern(epoch) if marking.earlier else []
        epoch += bool(parts)
        while (low := ends.reach(epoch)) < high:
            cycles = [
                each
                for each in joint_cycles(counters, low).items()
                if low + each[1] <= each[0] and ends.has(low + each[1])
            ]
            until, period = max(cycles, default=(0, 0))
            count = max(1, ends.count(min(until, high - 1 + period)) - epoch)
            alike = min(count, max(1, ends.count(low + period) - epoch), ends.count(high - 1) + 1 - epoch)
            built += alike
            if built > _MOST_EPOCHS:
                raise NotModelled(f"{name}: {rule!r} differs over more than {_MOST_EPOCHS:,} epochs; use per='run'.")
            block = splice([part for each in range(epoch, epoch + alike) for part in pattern(each)])
            parts.append(
                (
                    low,
                    Tile(block, low, period) if count > alike and ends.reach(epoch + alike) == low + period else block,
                )
            )
            epoch += count
        return splice([*parts, (ends.reach(epoch), NOTHING)])


def continued(earlier: Points, later: Points, tick: int) -> Points:
    """A rule's ticks up to a resume, and its new ones from there; what is due at the resume itself fires once."""
    if isinstance(later, Uncounted):
        return Uncounted([earlier.within(-1, tick), *later.parts], later.high)
    earlier = earlier.within(-1, tick) if isinstance(earlier, Uncounted) else earlier
    late = [(tick - 1, only(tick))] * bool(later.has(tick) and not earlier.has(tick))
    return splice([(-1, earlier), *late, (tick, later)])
