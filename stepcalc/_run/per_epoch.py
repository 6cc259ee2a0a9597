"""Cadences that restart each epoch: the marks of one period of alike epochs, repeated."""

from __future__ import annotations

from collections.abc import Iterator

from stepcalc._math.periodic import distinct
from stepcalc._run.crossings import Grid
from stepcalc._run.thresholds import Marking, bounds_the_run
from stepcalc.errors import NotModelled
from stepcalc.model.cadences import Every, Times, cadence_amounts
from stepcalc.planning.clock import Clock
from stepcalc.points import ALL, NEVER, NOTHING, Points, Tile, joint_cycles, only, ranked, splice

_MOST_EPOCHS = 50_000


def bounds(marking: Marking, rule: Every | Times) -> tuple[int, int]:
    """The ticks above and up to which the rule may fire."""
    start, until = (rule.start, rule.until) if isinstance(rule, Every) else (None, None)
    low = marking.when(start) - 1 if start and bounds_the_run(start) else -1
    return low, marking.when(until) if until and bounds_the_run(until) else NEVER


def each_epoch(marking: Marking, grid: Grid, rule: Every | Times) -> Iterator[Points]:
    """Sets of the grid ranks at which the rule fires."""
    clock, (low, high) = marking.clock, bounds(marking, rule)
    assert clock.epochs
    low, high = max(low, grid.start), min(high, grid.horizon)
    first, last = grid.ticks.count(low), grid.ticks.count(max(low, high))

    def once(ticks: Points, apart: bool) -> Points:
        ranks = ranked(ticks, grid.ticks).within(first, last)
        return ranks if apart else distinct(ranks, last)

    # A window that is carried over an epoch's end gathers marks from both sides of it.
    contained = grid.ticks is ALL or grid.layout.phases[0].data.leftover != "carry"
    unit = marking.marks(rule, marking.outset.epoch).unit
    step = rule.amount.value if isinstance(rule, Every) and not rule.amount.share else 0
    most = grid.rise(unit)[1]
    yield once(
        _repeated(marking, rule, high),
        (most <= 1 and unit != "epochs") or (contained and step >= most),
    )
    yield from (once(ticks, contained) for ticks in _openings(clock, rule))


def _openings(clock: Clock, rule: Every | Times) -> Iterator[Points]:
    """For a rule that starts at 0, the start of each epoch but the first."""
    if clock.epochs and isinstance(rule, Every) and rule.start and not rule.start.value:
        yield clock.epochs.ends.within(-1, clock.end - 1)


def opens_late(marking: Marking, rule: Every | Times) -> bool:
    """Whether a change has made the rule due at its own tick, by starting an epoch there."""

    def opens(clock: Clock) -> bool:
        return any(ticks.has(marking.start) for ticks in _openings(clock, rule))

    return marking.earlier is not None and opens(marking.clock) and not opens(marking.earlier.clock)


def _pattern(marking: Marking, rule: Every | Times, epoch: int) -> list[tuple[int, Points]]:
    """One epoch's marks, as parts to splice."""
    marks, (low, high) = marking.marks(rule, epoch), marking.span(epoch)
    opening, last = max(low, marking.start), min(high, marks.last)
    begin = min(max(opening, marks.begin), high)
    lead = only(begin, int(opening < marks.begin <= last))
    return [
        (low, lead),
        (begin, marks.ticks(marking.clock, begin, last) if begin < last else NOTHING),
    ]


def _repeated(marking: Marking, rule: Every | Times, high: int) -> Points:
    clock, epoch, built = marking.clock, marking.outset.epoch, 0
    assert clock.epochs
    ends = clock.epochs.ends
    units = {clock.unit(amount.unit) for amount in cadence_amounts(rule)} - {"epochs"}
    counters = [ends, clock.updates, *map(clock.counter, units)]
    parts = []
    if marking.outset.resumed:  # the epoch of a resume has marks of its own
        parts, epoch = _pattern(marking, rule, epoch), epoch + 1
    while (low := ends.first_tick_at(epoch)) < high:
        cycles = joint_cycles(counters, low).items()
        until, period = max(
            ((u, p) for u, p in cycles if low + p <= u and ends.has(low + p)), default=(0, 0)
        )
        covered = max(1, min(ends.count(until), ends.count(high - 1) + 1) - epoch)
        different = min(covered, max(1, ends.count(low + period) - epoch))
        built += different
        if built > _MOST_EPOCHS:
            raise NotModelled(
                f"{rule!r} differs over more than {_MOST_EPOCHS:,} epochs; use per='run'."
            )
        block = splice(
            part
            for each in range(epoch, epoch + different)
            for part in _pattern(marking, rule, each)
        )
        parts.append((low, Tile(block, low, period) if covered > different else block))
        epoch += covered
    return splice([*parts, (ends.first_tick_at(epoch), NOTHING)])
