"""From cadences to the ticks at which they fire."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence

import attrs

from stepcalc._math.periodic import Uncounted, union
from stepcalc._run import per_epoch as restarts
from stepcalc._run.crossings import Grid
from stepcalc._run.thresholds import Marking, Marks, Outset
from stepcalc.amounts import Amount
from stepcalc.errors import NotModelled
from stepcalc.model.cadences import At, Cadence, Doubling, Every, Times
from stepcalc.points import ALL, NOTHING, Listed, Points, only, pick, splice


class Firing:
    """Compiles cadences for the ticks from the outset to the grid's horizon.

    Each rule becomes single ticks and sets of ranks on its grid, and the cadence is their union.
    `earlier` has the markings of the events that go on from before a resume, by name.
    """

    def __init__(self, outset: Outset, updates: Grid, earlier: Mapping[str, Marking]) -> None:
        self.outset, self.clock, self.start, self.horizon = (
            outset,
            outset.clock,
            outset.start,
            updates.horizon,
        )
        self.markings: dict[str, Marking] = {}
        self._updates, self._earlier = updates, dict(earlier)

    def marking(self, name: str) -> Marking:
        if name not in self.markings:
            self.markings[name] = Marking(self.outset, self._earlier.get(name))
        return self.markings[name]

    def replace(self, name: str) -> None:
        """Give this event a new cadence, with no past."""
        self._earlier.pop(name, None)

    def finish(self) -> None:
        """Let go of the resolved before, so that a long chain of resumes is not kept."""
        self._earlier = {}
        for marking in self.markings.values():
            marking.earlier = None

    def ticks(self, name: str, cadence: Cadence, *, updates_only: bool = False) -> Points:
        """Where the cadence fires from the start on; with `updates_only`, at updates after the start alone."""
        marking, floor = self.marking(name), self.outset.floor
        singles: set[int] = set()
        sets: list[tuple[Grid, Points]] = []
        periodic: list[tuple[Grid, Marks]] = []
        for rule in cadence.rules:
            if isinstance(rule, (At, Doubling)):
                singles.update(marking.to_come(self._amounts(rule)))
                continue
            assert isinstance(rule, (Every, Times))
            in_batches = (
                isinstance(rule, Every) and rule.amount.unit == "batches" and not updates_only
            )
            grid = attrs.evolve(self._updates, ticks=ALL) if in_batches else self._updates
            if rule.per == "epoch":
                self.clock.unit("epochs")
                marks, (low, high) = (
                    marking.marks(rule, self.outset.epoch),
                    restarts.bounds(marking, rule),
                )
                sets += [(grid, ranks) for ranks in restarts.each_epoch(marking, grid, rule)]
                may_be_overdue = low < floor <= high
                if self.start <= high and restarts.opens_late(marking, rule):
                    singles.add(self.start)
            else:
                marks, may_be_overdue = marking.marks(rule, None), True
                if self.start < marks.begin <= marks.last:
                    singles.add(grid.later(marks.begin))
                if max(self.start, marks.begin) < marks.last:
                    periodic.append((grid, marks))
            if (
                may_be_overdue
                and marks.begin <= self.start
                and marks.overdue(self.clock, self.start)
            ):
                singles.add(floor)
        if updates_only:
            singles = self._on_updates(marking, singles)
        return self._union(
            sets + self._crossings(periodic),
            sorted(t for t in singles if self.start + marking.is_new <= t <= self.horizon),
        )

    def counted(self, name: str, cadence: Cadence, *, updates_only: bool = False) -> Points:
        """The same, for a cadence on which counters or rates depend, so that walking it would not do."""
        ticks = self.ticks(name, cadence, updates_only=updates_only)
        if isinstance(ticks, Uncounted):
            raise NotModelled(
                f"{name}: the rules of {cadence!r} are too irregular to count together; use one."
            )
        return ticks

    def _amounts(self, rule: At | Doubling) -> Sequence[Amount]:
        if isinstance(rule, At):
            return rule.amounts
        unit, most = self.clock.absolute(rule.until)
        return [Amount(2**k, unit) for k in range(min(63, math.floor(most).bit_length()))]

    def _on_updates(self, marking: Marking, ticks: set[int]) -> set[int]:
        marking.postponed |= self.start in ticks
        due = ticks | {self.start + 1} if marking.postponed else ticks
        return {self.clock.next_update(tick) for tick in due if tick > self.start}

    def _crossings(self, periodic: Sequence[tuple[Grid, Marks]]) -> list[tuple[Grid, Points]]:
        if len(periodic) > 1:
            grid, several = periodic[0][0], [marks for _, marks in periodic]
            if grid.keeps_apart(several):
                with contextlib.suppress(NotModelled):  # then the parts can still be walked
                    return [(grid, grid.crossing_any(several))]
        return [(grid, grid.crossing(marks)) for grid, marks in periodic]

    def _union(self, sets: Sequence[tuple[Grid, Points]], singles: Sequence[int]) -> Points:
        """Joined among the updates if all of it lies there, because strides stay strides on that scale."""
        as_ticks = [pick(grid.ticks, ranks) for grid, ranks in sets]
        singles = [tick for tick in singles if not any(each.has(tick) for each in as_ticks)]
        scale, parts = self.clock.updates, [ranks for _, ranks in sets]
        if any(grid.ticks is not scale for grid, _ in sets) or any(
            scale.latest(tick) != tick for tick in singles
        ):
            scale, parts = ALL, as_ticks
        if singles:
            parts.append(Listed([scale.count(tick) for tick in singles]))
        if len(parts) < 2:
            return pick(scale, parts[0]) if parts else NOTHING
        high = scale.count(self.horizon)
        parts = [part.within(-1, high) for part in parts]
        try:
            return pick(scale, union(parts, high))
        except NotModelled:
            return Uncounted([pick(scale, part) for part in parts], self.horizon)


def continued(earlier: Points, later: Points, tick: int) -> Points:
    """A rule's ticks up to a resume, and its new ones from there; what is due at the resume itself fires once."""
    if isinstance(earlier, Uncounted):
        earlier = earlier.within(-1, tick)
    if isinstance(later, Uncounted):
        return Uncounted([earlier.within(-1, tick), *later.parts], later.high)
    late = [(tick - 1, only(tick))] if later.has(tick) and not earlier.has(tick) else []
    return splice([(-1, earlier), *late, (tick, later)])
