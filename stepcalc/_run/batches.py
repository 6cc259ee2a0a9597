"""How the data falls into batches, updates and epochs, over all of a run's phases."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs

from stepcalc._run.phases import Phase, real_samples
from stepcalc.amounts import Amount
from stepcalc.model.data import Batch
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Epochs
from stepcalc.points import NEVER, Number, Points, only, splice


class RampStep(NamedTuple):
    """A later size of a ramp, and how long after the ramp's start it applies."""

    after: Amount
    batch: Batch


class RampStart(NamedTuple):
    """Where a ramp began: the value of the counter that it goes by, and the tick."""

    unit: str
    value: Number
    tick: int


class BatchChange(NamedTuple):
    """A batch size or a ramp, and the amount from which it applies.

    Attributes:
        start: Where it starts.
        batch: The batch, or a ramp's first.
        ramp_steps: A ramp's later sizes, in order. The next change cuts them short.
        ramp_start: Where these count from, if the ramp began before a resume. Else from `start`.
    """

    start: Amount
    batch: Batch
    ramp_steps: Sequence[RampStep] = ()
    ramp_start: RampStart | None = None

    def batch_after(self, steps_taken: int) -> Batch:
        return self.ramp_steps[steps_taken - 1].batch if steps_taken else self.batch


class PhaseSource(NamedTuple):
    """Which change a phase's batch comes from.

    Attributes:
        change: Its index among the changes that the phase was placed with.
        ramp_start: Where its ramp began, if it has one.
        steps_taken: How many of the ramp's steps have been taken.
        is_ramp_step: Whether the phase follows another of the same ramp.
    """

    change: int
    ramp_start: RampStart | None = None
    steps_taken: int = 0
    is_ramp_step: bool = False


class DataPosition(NamedTuple):
    """A point in the data: so far into an epoch, or into a stream."""

    epoch: int
    offset: int


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Layout:
    """The phases end to end, with the counters that depend on the data alone. It has no end.

    Attributes:
        phases: Each batch size in turn. Some may last for no batch.
        phase_ticks: The tick at which each phase starts.
        phase_sources: Which change each phase comes from.
        change_ticks: The tick that reaches each of the changes that it was built from.
        counters: The updates, the samples and, if they are counted, the tokens.
        epochs: The progress through the epochs, or None for a stream without any.
        format_1: Whether it follows the rules of a `Format1Run`.
    """

    phases: Sequence[Phase]
    phase_ticks: Sequence[int]
    phase_sources: Sequence[PhaseSource]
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

    def ramp_step_ticks(self) -> set[int]:
        """The ticks at which a ramp goes from one size to another."""
        pairs = zip(self.phase_ticks, self.phase_sources)
        return {tick for tick, source in pairs if source.is_ramp_step}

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

    @property
    def data_unit(self) -> str:
        """The unit of the dataset's size. Only in that one does a place in it stay what it is."""
        return "tokens" if self.phases[0].dataset_tokens else "samples"

    def place_in_data(self, tick: int) -> DataPosition:
        """Where a tick is in the data, in `data_unit`. A stream is one pass, even with epochs."""
        epoch = 0
        pass_start = 0
        if self.epochs:
            epoch = self.epochs.ends.count(tick)
            if self.phases[0].data.samples:
                pass_start = self.epochs.ends.latest(tick)
        counter = self.counters[self.data_unit]
        return DataPosition(epoch, counter.count(tick) - counter.count(pass_start))

    def data_position(self, tick: int) -> DataPosition:
        """The same place in samples, as the next batch's loader counts them."""
        epoch, offset = self.place_in_data(tick)
        return DataPosition(epoch, self.phase_at(tick).samples_read(offset))

    def real_samples(self, epoch: int) -> int:
        """How many of the dataset's samples this epoch reads."""
        return self._phase_ending(epoch).real_samples(epoch)

    def unread(self, epoch: int) -> int:
        """How much of the dataset this epoch drops, in `data_unit`."""
        phase = self._phase_ending(epoch)
        return (phase.dataset_size - phase.real_samples(epoch)) * phase.sample_size

    def _phase_ending(self, epoch: int) -> Phase:
        assert self.epochs
        end = self.epochs.ends.nth(epoch + 1)
        first = max(0, self.phase_index(end - 1))
        for phase in self.phases[first : self.phase_index(end) + 1]:
            ended, _ = phase.epochs_ended(end)
            if phase.epoch + ended > epoch:
                return phase
        raise AssertionError(f"no phase ends epoch {epoch}")

    def padded_and_dropped(self, tick: int) -> tuple[int, int]:
        """The samples that are padded and those dropped, in the epochs that end by this tick."""
        padded = 0
        dropped = 0
        phases = self.phases[: self.phase_index(tick) + 1]
        stops = [*self.phase_ticks[1:], tick]
        for phase, stop in zip(phases, stops):
            dataset_size = phase.dataset_size
            ended, _ = phase.epochs_ended(min(stop, tick))
            if not dataset_size or not ended:
                continue
            assert phase.partial_epoch and phase.full_epoch
            full_epochs = ended - 1
            padded += phase.partial_epoch.padded
            padded += full_epochs * phase.full_epoch.padded
            dropped += dataset_size - phase.real_samples(phase.epoch)
            dropped += full_epochs * (dataset_size - real_samples(phase.full_epoch))
        return padded, dropped
