"""How the data falls into batches, updates and epochs, over all of a run's phases."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from stepcalc._run.phases import Phase, first_phase, real_samples
from stepcalc.amounts import Amount
from stepcalc.model.data import Batch, Data
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Breakpoint, Epochs, breakpoint_inside_epoch
from stepcalc.points import NEVER, Number, Points, only, splice


class BatchChange(NamedTuple):
    """A batch size, and the amount from which it applies."""

    start: Amount
    batch: Batch


class DataPosition(NamedTuple):
    """A point in the data: so many samples into an epoch, or into a stream."""

    epoch: int
    offset: int


@attrs.frozen(kw_only=True, eq=False)
class Layout:
    """The phases end to end, with the counters that depend on the data alone. It has no end.

    Attributes:
        phases: Each batch size in turn. Some may last for no batch.
        phase_ticks: The tick at which each phase starts.
        change_ticks: The tick that reaches each of the changes that it was built from.
        counters: The updates, the samples and, if they are counted, the tokens.
        epochs: The progress through the epochs, or None for a stream without any.
        format_1: Whether it follows the rules of a `Format1Run`.
    """

    phases: Sequence[Phase]
    phase_ticks: Sequence[int]
    change_ticks: Sequence[int]
    counters: Mapping[str, Points]
    epochs: Epochs | None
    format_1: bool

    def phase_index(self, tick: int) -> int:
        """Which phase the batch after this tick belongs to."""
        return bisect_right(self.phase_ticks, tick) - 1

    def phase_at(self, tick: int) -> Phase:
        return self.phases[self.phase_index(tick)]

    def phase_ranges(self, start: int, stop: int) -> Iterator[tuple[Phase, int, int]]:
        """Each phase that applies between two ticks, with the ticks between which it does."""
        last = self.phase_index(stop)
        for index in range(self.phase_index(start), last + 1):
            phase = self.phases[index]
            phase_stop = stop if index == last else self.phase_ticks[index + 1]
            yield phase, max(start, phase.at), phase_stop

    def phases_to_come(self, tick: int) -> list[Phase]:
        """The phases that start after a tick, and whose batch differs from the one before."""
        phases = self.phases[self.phase_index(tick) :]
        pairs = zip(phases, phases[1:])
        return [phase for before, phase in pairs if phase.batch != before.batch]

    def first_tick_at(self, amount: Amount) -> int:
        """The tick that reaches an amount in batches, updates, samples, tokens or epochs."""
        clock = Clock(self.counters, (), self.epochs, NEVER)
        return clock.first_tick_at(amount.unit, amount.value)

    def clock(self, optimizers: Sequence[str], end: int) -> Clock:
        """The counters of a run that ends at this tick, which closes any open window."""
        counters = dict(self.counters)
        updates = counters["updates"]
        if 0 < end < NEVER and not updates.has(end):
            # The flush takes the place of the update that would have closed this window.
            replaced = updates.nth(updates.count(end) + 1)
            flush = (end - 1, only(end))
            counters["updates"] = splice([(0, updates), flush, (replaced, updates)])
        return Clock(counters, optimizers, self.epochs, end)

    def data_position(self, tick: int) -> DataPosition:
        """Where a tick is in the data. A stream is one pass, whatever its nominal epochs."""
        epoch = 0
        pass_start = 0
        if self.epochs:
            epoch = self.epochs.ends.count(tick)
            if self.phases[0].data.samples:
                pass_start = self.epochs.ends.latest(tick)
        samples = self.counters["samples"]
        return DataPosition(epoch, samples.count(tick) - samples.count(pass_start))

    def real_samples(self, epoch: int) -> int:
        """How many of the dataset's samples this epoch reads."""
        assert self.epochs
        end = self.epochs.ends.nth(epoch + 1)
        first = max(0, self.phase_index(end - 1))
        for phase in self.phases[first : self.phase_index(end) + 1]:
            assert phase.partial_epoch and phase.full_epoch
            ended, _ = phase.epochs_ended(end)
            if phase.epoch + ended <= epoch:  # the epoch ends in a later phase
                continue
            if phase.epoch == epoch:
                return phase.consumed + real_samples(phase.partial_epoch)
            return real_samples(phase.full_epoch)
        raise AssertionError(f"no phase ends epoch {epoch}")

    def padded_and_dropped(self, tick: int) -> tuple[int, int]:
        """The samples that are padded and those dropped, in the epochs that end by this tick."""
        padded = 0
        dropped = 0
        phases = self.phases[: self.phase_index(tick) + 1]
        stops = [*self.phase_ticks[1:], tick]
        for phase, stop in zip(phases, stops):
            dataset_size = phase.data.samples
            ended, _ = phase.epochs_ended(min(stop, tick))
            if not dataset_size or not ended:
                continue
            assert phase.partial_epoch and phase.full_epoch
            full_epochs = ended - 1
            padded += phase.partial_epoch.padded
            padded += full_epochs * phase.full_epoch.padded
            dropped += dataset_size - phase.consumed - real_samples(phase.partial_epoch)
            dropped += full_epochs * (dataset_size - real_samples(phase.full_epoch))
        return padded, dropped


def build_layout(data: Data, changes: Sequence[BatchChange], *, format_1: bool = False) -> Layout:
    """Lay out a run from tick 0. No change may start at a share or at a number of steps."""
    first_batch = [change.batch for change in changes if not change.start.value][-1]
    first = first_phase(data, first_batch)
    placed = _place_changes(changes, first, start=0, previous=None, format_1=format_1)

    phases = [first, *placed.phases]
    counters = {
        unit: splice((phase.at, phase.counters[unit]) for phase in phases)
        for unit in first.counters
    }
    return _finish_layout(phases, counters, placed, format_1=format_1)


def continue_layout(previous: Layout, changes: Sequence[BatchChange], start: int) -> Layout:
    """Keep a layout up to tick `start`, and apply these changes from there."""
    kept = previous.phases[: previous.phase_index(start) + 1]
    format_1 = previous.format_1
    placed = _place_changes(changes, kept[-1], start=start, previous=previous, format_1=format_1)

    counters = {}
    for unit, counter in previous.counters.items():
        pieces = [(0, counter)]
        if unit == "updates" and start and not counter.has(start):
            pieces.append((start - 1, only(start)))  # the run had ended here, with a flush
        pieces += [(phase.at, phase.counters[unit]) for phase in placed.phases]
        counters[unit] = splice(pieces)
    return _finish_layout([*kept, *placed.phases], counters, placed, format_1=format_1)


def _breakpoints_up_to(epochs: Epochs | None, resume_tick: int) -> list[Breakpoint]:
    if not epochs:
        return [(0, 0)]
    breakpoints = [point for point in epochs.breakpoints if point[0] <= resume_tick]
    _, epochs_recorded = breakpoints[-1]
    epoch, epoch_start = epochs.under_way(resume_tick)
    if epochs_recorded < epoch:
        breakpoints.append((epoch_start, epoch))
    if epoch_start < resume_tick:  # the resume is inside an epoch
        breakpoints.append(breakpoint_inside_epoch(resume_tick, epochs.value_at(resume_tick)))
    return breakpoints


@attrs.frozen(kw_only=True)
class _Placement:
    """The phases that some changes start, the tick of each change, and all epoch breakpoints."""

    phases: Sequence[Phase]
    change_ticks: Sequence[int]
    breakpoints: Sequence[Breakpoint]


def _place_changes(
    changes: Sequence[BatchChange],
    phase: Phase,
    *,
    start: int,
    previous: Layout | None,
    format_1: bool,
) -> _Placement:
    """Start a phase at the first update that reaches each change, going on from `phase`.

    `previous` is the layout before the resume at tick `start`, or None for a new run.
    """
    breakpoints = _breakpoints_up_to(previous.epochs if previous else None, start)
    queues = _queue_by_unit(changes)
    change_ticks = [0 for _ in changes]
    phases: list[Phase] = []

    def reached_at(index: int) -> int:
        return phase.first_tick_at(changes[index].start, breakpoints[-1])

    def due_at(index: int) -> int:
        earliest = max(start, phase.at)
        tick = reached_at(index)
        return phase.first_update_from(tick) if tick > earliest else earliest

    def lateness(index: int) -> tuple[int, Number, int]:
        amount = changes[index].start
        tick = reached_at(index)
        if previous and not phases and not format_1:  # it may lie in a phase before this one
            tick = previous.first_tick_at(amount)
        return tick, amount.value, index

    while any(queues):
        tick = min(due_at(queue[-1]) for queue in queues if queue)
        due = []
        for queue in queues:
            while queue and due_at(queue[-1]) == tick:
                index = queue.pop()
                change_ticks[index] = tick
                due.append(index)
        # Of the changes that one update reaches, the latest wins and the others never run.
        winner = max(due, key=lateness)

        if not tick and not previous:  # a new run is already in the phase that starts at 0
            continue
        if phases or not previous:  # those up to a resume are there already
            breakpoints += phase.breakpoints(tick)
        following = phase.followed_by(changes[winner].batch, tick)
        new_pace = phase.breakpoint_for(following, breakpoints[-1])
        if new_pace and not format_1:
            breakpoints.append(new_pace)
        phase = following
        phases.append(phase)

    breakpoints += phase.breakpoints(NEVER)
    return _Placement(phases=phases, change_ticks=change_ticks, breakpoints=breakpoints)


def _queue_by_unit(changes: Sequence[BatchChange]) -> list[list[int]]:
    """For each unit, the indexes of its changes with the earliest last.

    Within a unit the order is known, so only the end of each queue needs a look.
    """
    starts = [change.start for change in changes]
    earliest_first = sorted(range(len(starts)), key=lambda index: starts[index].value)
    queues: dict[str, list[int]] = {}
    for index in reversed(earliest_first):
        queues.setdefault(starts[index].unit, []).append(index)
    return list(queues.values())


def _finish_layout(
    phases: Sequence[Phase], counters: Mapping[str, Points], placed: _Placement, *, format_1: bool
) -> Layout:
    full_epoch = phases[-1].full_epoch
    return Layout(
        phases=phases,
        phase_ticks=[phase.at for phase in phases],
        change_ticks=placed.change_ticks,
        counters=counters,
        epochs=Epochs(placed.breakpoints, full_epoch.batches) if full_epoch else None,
        format_1=format_1,
    )
