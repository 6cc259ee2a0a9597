"""Start each batch size at the first update that reaches it, and so build a Layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stepcalc._run.batches import BatchChange, Layout, PhaseSource, RampStart
from stepcalc._run.phases import Phase, first_phase
from stepcalc.model.data import Data
from stepcalc.planning.epochs import Breakpoint, Epochs, PastEnds, breakpoint_inside_epoch
from stepcalc.points import NEVER, Number, Points, only, splice


def build_layout(data: Data, changes: Sequence[BatchChange], *, format_1: bool = False) -> Layout:
    """Lay out a run from tick 0. No change may count in shares or in steps."""
    at_zero = [change for change in changes if not change.start.value][-1]
    steps_at_zero = sum(1 for step in at_zero.ramp_steps if not step.after.value)
    first = first_phase(data, at_zero.batch_after(steps_at_zero))
    placer = _Placer(changes, first, start=0, previous=None, format_1=format_1)
    placer.place_all()

    counters = {
        unit: splice((phase.at, phase.counters[unit]) for phase in placer.phases)
        for unit in first.counters
    }
    return placer.layout(counters)


def continue_layout(previous: Layout, changes: Sequence[BatchChange], start: int) -> Layout:
    """Keep a layout up to tick `start`, and apply these changes from there."""
    current = previous.phase_at(start)
    placer = _Placer(changes, current, start=start, previous=previous, format_1=previous.format_1)
    placer.place_all()

    counters = {}
    for unit, counter in previous.counters.items():
        pieces = [(0, counter)]
        if unit == "updates" and start and not counter.has(start):
            pieces.append((start - 1, only(start)))  # the run had ended here, with a flush
        pieces += [(phase.at, phase.counters[unit]) for phase in placer.phases]
        counters[unit] = splice(pieces)
    return placer.layout(counters)


class _Threshold(NamedTuple):
    """A counter's value. It is no Amount, since a sum of two may be too large or fine for one."""

    unit: str
    value: Number


class _Placer:
    """Goes from one change of the batch to the next, and writes down a phase for each.

    Args:
        changes: The changes to place.
        phase: The phase in force at `start`.
        start: The tick of a resume, or 0.
        previous: The layout before that resume, or None for a new run.
        format_1: Whether to follow the rules of a `Format1Run`.
    """

    def __init__(
        self,
        changes: Sequence[BatchChange],
        phase: Phase,
        *,
        start: int,
        previous: Layout | None,
        format_1: bool,
    ) -> None:
        self._changes = changes
        self._starts = [_Threshold(change.start.unit, change.start.value) for change in changes]
        self._phase = phase
        self._start = start
        self._previous = previous
        self._format_1 = format_1
        self._queues = _queue_by_unit(self._starts)
        self._steps_to_come: list[_Threshold] = []  # of the ramp under way, the earliest last

        self.phases: list[Phase] = []
        self._sources: list[PhaseSource] = []
        self._change_ticks = [0 for _ in changes]
        self._breakpoints = _breakpoints_up_to(previous.epochs if previous else None, start)

    def place_all(self) -> None:
        while any(self._queues) or self._steps_to_come:
            upcoming = [self._starts[queue[-1]] for queue in self._queues if queue]
            tick = min(map(self._due_at, [*upcoming, *self._steps_to_come[-1:]]))

            due = self._take_due_changes(tick)
            if due:
                # Of the changes that one update reaches, the latest wins and the others never run.
                source = self._begin_change(max(due, key=self._lateness), tick)
            else:
                source = self._sources[-1]._replace(is_ramp_step=True)
            steps_taken = source.steps_taken + self._take_due_steps(tick)
            self._begin_phase(source._replace(steps_taken=steps_taken), tick)
        self._breakpoints += self._phase.breakpoints(NEVER)

    def layout(self, counters: Mapping[str, Points]) -> Layout:
        phases = self.phases
        sources = self._sources
        if self._previous:
            kept = self._previous.phase_index(self._start) + 1
            phases = [*self._previous.phases[:kept], *phases]
            sources = [*self._previous.phase_sources[:kept], *sources]
        return Layout(
            phases=phases,
            phase_ticks=[phase.at for phase in phases],
            phase_sources=sources,
            change_ticks=self._change_ticks,
            counters=counters,
            epochs=self._epochs(),
            format_1=self._format_1,
        )

    def _epochs(self) -> Epochs | None:
        full_epoch = self._phase.full_epoch
        if not full_epoch:
            return None
        past = None
        if self._previous and self._previous.epochs and self._start:
            # A new batch that is too large for what is left ends an epoch at the resume itself.
            past = PastEnds(self._previous.epochs.ends, until=self._start - 1)
        return Epochs(self._breakpoints, full_epoch.batches, past=past)

    def _reached_at(self, threshold: _Threshold) -> int:
        return self._phase.first_tick_at(threshold.unit, threshold.value, self._breakpoints[-1])

    def _due_at(self, threshold: _Threshold) -> int:
        earliest = max(self._start, self._phase.at)
        tick = self._reached_at(threshold)
        return self._phase.first_update_from(tick) if tick > earliest else earliest

    def _lateness(self, index: int) -> tuple[int, Number, int]:
        start = self._starts[index]
        tick = self._reached_at(start)
        # At a resume, it may lie in a phase before this one.
        if self._previous and not self.phases and not self._format_1:
            tick = self._previous.clock((), NEVER).first_tick_at(*start)
        return tick, start.value, index

    def _take_due_changes(self, tick: int) -> list[int]:
        due = []
        for queue in self._queues:
            while queue and self._due_at(self._starts[queue[-1]]) == tick:
                index = queue.pop()
                self._change_ticks[index] = tick
                due.append(index)
        return due

    def _take_due_steps(self, tick: int) -> int:
        taken = 0
        while self._steps_to_come and self._due_at(self._steps_to_come[-1]) == tick:
            self._steps_to_come.pop()
            taken += 1
        return taken

    def _begin_change(self, index: int, tick: int) -> PhaseSource:
        """Put a change's ramp, if it has one, in the place of any that is under way."""
        change = self._changes[index]
        self._steps_to_come = []
        if not change.ramp_steps:
            return PhaseSource(index)

        ramp_start = change.ramp_start
        if ramp_start is None:
            if self._previous and not self.phases:  # a resume may be past its start already
                tick = min(tick, self._update_before_resume(self._starts[index]))
            ramp_start = RampStart(change.start.unit, change.start.value, tick)
        unit = change.ramp_steps[-1].after.unit
        if unit != ramp_start.unit:
            ramp_start = RampStart(unit, self._value_at(unit, ramp_start.tick), ramp_start.tick)
        for step in reversed(change.ramp_steps):
            self._steps_to_come.append(_Threshold(unit, ramp_start.value + step.after.value))
        return PhaseSource(index, ramp_start=ramp_start)

    def _update_before_resume(self, threshold: _Threshold) -> int:
        assert self._previous
        clock = self._previous.clock((), NEVER)
        return clock.next_update(clock.first_tick_at(*threshold))

    def _value_at(self, unit: str, tick: int) -> Number:
        if self._previous and tick <= self._start:
            return self._previous.clock((), self._start).value_at(unit, tick)
        return self._phase.value_at(unit, tick, self._breakpoints[-1])

    def _begin_phase(self, source: PhaseSource, tick: int) -> None:
        phase = self._phase
        if tick or self._previous:  # a new run is already in the phase that starts at 0
            if self.phases:  # those up to a resume are there already
                self._breakpoints += phase.breakpoints(tick)
            batch = self._changes[source.change].batch_after(source.steps_taken)
            self._phase = phase.followed_by(batch, tick)
            new_pace = phase.breakpoint_for(self._phase, self._breakpoints[-1])
            if new_pace and not self._format_1:
                self._breakpoints.append(new_pace)
        self.phases.append(self._phase)
        self._sources.append(source)


def _breakpoints_up_to(epochs: Epochs | None, resume_tick: int) -> list[Breakpoint]:
    if not epochs:
        return [(0, 0)]
    breakpoints = epochs.breakpoints_up_to(resume_tick)
    _, epochs_recorded = breakpoints[-1]
    epoch, epoch_start = epochs.under_way(resume_tick)
    if epochs_recorded < epoch:
        breakpoints.append((epoch_start, epoch))
    if epoch_start < resume_tick:  # the resume is inside an epoch
        breakpoints.append(breakpoint_inside_epoch(resume_tick, epochs.value_at(resume_tick)))
    return breakpoints


def _queue_by_unit(starts: Sequence[_Threshold]) -> list[list[int]]:
    """For each unit, the indexes of its starts with the earliest last.

    Within a unit the order is known, so only the end of each queue needs a look.
    """
    earliest_first = sorted(range(len(starts)), key=lambda index: starts[index].value)
    queues: dict[str, list[int]] = {}
    for index in reversed(earliest_first):
        queues.setdefault(starts[index].unit, []).append(index)
    return list(queues.values())
