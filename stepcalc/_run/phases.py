"""One batch size from some tick on: its epochs, its updates and its samples."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction

import attrs

from stepcalc.amounts import Amount, tokens
from stepcalc.errors import ConfigError
from stepcalc.model.data import Batch, Data
from stepcalc.model.sizes import in_samples
from stepcalc.planning.epochs import Breakpoint, Epochs, breakpoint_inside_epoch
from stepcalc.planning.loader import Loader, make_loader, pass_samples, pass_updates, repeat_passes
from stepcalc.points import ALL, LIMIT, NEVER, Number, Points, Stride, ceil_div, each_tick, splice


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Phase:
    """One batch size from tick `at` on, as if it lasted for ever.

    Attributes:
        data: The run's data, with its size in samples.
        dataset_tokens: Its size in tokens, if that is how it was given.
        batch: The batch size.
        at: The tick at which the phase starts.
        counts_before: The run's updates, samples and tokens by then.
        epoch: The epochs that are complete by then.
        consumed: How much of the next epoch is read by then, in the unit of an epoch's size.
        partial_epoch: The rest of that epoch. None for a stream without epochs.
        full_epoch: Each later epoch. None for a stream without epochs.
        counters: The updates, samples and tokens. Only their rise after `at` means anything.
    """

    data: Data
    dataset_tokens: int | None
    batch: Batch
    at: int
    counts_before: Mapping[str, int]
    epoch: int
    consumed: int
    partial_epoch: Loader | None
    full_epoch: Loader | None
    counters: Mapping[str, Points]

    @property
    def dataset_size(self) -> int:
        """The samples in the dataset, or 0 for a stream."""
        assert not isinstance(self.data.samples, Amount)
        return self.data.samples or 0

    @property
    def sample_size(self) -> int:
        """One sample, in the unit that the dataset's size was given in."""
        if self.dataset_tokens and self.batch.sequence_length:
            return self.batch.sequence_length
        return 1

    def samples_read(self, consumed: int) -> int:
        """How many of this phase's samples are behind a place in the epoch."""
        if not self.dataset_tokens:
            return consumed
        return self.dataset_size - _whole_sequences(self.dataset_tokens - consumed, self.batch)

    def real_samples(self, epoch: int) -> int:
        """How many of the dataset's samples an epoch reads, if it ends in this phase."""
        assert self.partial_epoch and self.full_epoch
        if epoch == self.epoch:
            return self.samples_read(self.consumed) + real_samples(self.partial_epoch)
        return real_samples(self.full_epoch)

    @property
    def min_update_size(self) -> int:
        """No update of this phase has fewer samples."""
        sizes = [self.batch.global_size]
        for epoch in (self.partial_epoch, self.full_epoch):
            if epoch and (_has_short_batch(epoch) or epoch.batches % self.batch.accumulation):
                sizes.append(epoch.last_batch_size)
        return min(sizes)

    def rise(self, unit: str, start: int, stop: int) -> int:
        """How far a counter rises between two ticks. `stop` closes a window, if only by a flush."""
        counter = self.counters.get(unit, ALL)
        if unit == "updates" and stop > start:
            reached = counter.count(stop - 1) + 1
        else:
            reached = counter.count(stop)
        return int(reached - counter.count(start))

    def epochs_ended(self, tick: int) -> tuple[int, int]:
        """How many epochs end in this phase by a tick, and the tick of the last one, or `at`."""
        if not self.partial_epoch or not self.full_epoch:
            return 0, self.at
        first_end = self.at + self.partial_epoch.batches
        if tick < first_end:
            return 0, self.at
        full_epochs, batch_in_epoch = divmod(tick - first_end, self.full_epoch.batches)
        return full_epochs + 1, tick - batch_in_epoch

    def breakpoints(self, stop: int) -> list[Breakpoint]:
        """The first and the last epoch end up to `stop`. Progress between them is even."""
        ended, last_end = self.epochs_ended(stop)
        if not ended or not self.partial_epoch:
            return []
        first = (self.at + self.partial_epoch.batches, self.epoch + 1)
        if stop >= NEVER:
            return [first]
        return [first, (last_end, self.epoch + ended)]

    def breakpoint_for(self, following: Phase, latest: Breakpoint) -> Breakpoint | None:
        """Where progress changes its pace because another phase moves the epoch's end, if it does.

        What is unfinished of the epoch is then spread over the batches that remain. `latest` is
        the last breakpoint of the run's epochs so far.
        """
        if not self.partial_epoch or not self.full_epoch or not following.partial_epoch:
            return None
        tick = following.at
        ended, last_end = self.epochs_ended(tick)
        planned_end = last_end + (self.full_epoch if ended else self.partial_epoch).batches
        latest_tick, epochs_done = latest
        if tick == latest_tick or planned_end == tick + following.partial_epoch.batches:
            return None
        epoch_end = following.epoch + 1
        part_left = Fraction(planned_end - tick, planned_end - latest_tick)
        unfinished = (epoch_end - epochs_done) * part_left
        return breakpoint_inside_epoch(tick, epoch_end - unfinished)

    def value_at(self, unit: str, tick: int, latest: Breakpoint) -> Number:
        """A counter's value at an update of this phase.

        `latest` is the last breakpoint of the run's epochs so far.
        """
        if unit == "epochs":
            return self._epochs_from(latest).value_at(tick)
        return self._count_before(unit) + self.rise(unit, self.at, tick)

    def first_tick_at(self, unit: str, value: Number, latest: Breakpoint) -> int:
        """The tick that reaches a value if this phase goes on, or 0 if it is already reached."""
        if unit == "epochs":
            _, epochs_done = latest
            return 0 if value <= epochs_done else self._epochs_from(latest).first_tick_at(value)
        counter = self.counters.get(unit, ALL)
        missing = math.ceil(value) - self._count_before(unit)
        if missing <= 0:
            return 0
        return counter.first_tick_at(counter.count(self.at) + missing)

    def _count_before(self, unit: str) -> int:
        return self.at if unit == "batches" else self.counts_before[unit]

    def _epochs_from(self, latest: Breakpoint) -> Epochs:
        assert self.full_epoch
        _, epochs_done = latest
        later = [(tick, done) for tick, done in self.breakpoints(NEVER) if done > epochs_done]
        return Epochs([latest, *later], self.full_epoch.batches)

    def first_update_from(self, tick: int) -> int:
        updates = self.counters["updates"]
        return updates.first_tick_at(updates.count(tick - 1) + 1)

    def followed_by(self, batch: Batch, tick: int) -> Phase:
        """The phase that takes over from this one at a tick."""
        counts_before = {
            unit: count + self.rise(unit, self.at, tick)
            for unit, count in self.counts_before.items()
        }
        ended, last_end = self.epochs_ended(tick)
        consumed = self.rise(self._epoch_unit, last_end, tick)
        if not ended:
            consumed += self.consumed
        return _build_phase(
            self.data,
            batch,
            dataset_tokens=self.dataset_tokens,
            at=tick,
            counts_before=counts_before,
            epoch=self.epoch + ended,
            consumed=consumed,
        )

    @property
    def _epoch_unit(self) -> str:
        if self.data.epoch:
            return self.data.epoch.unit
        return "tokens" if self.dataset_tokens else "samples"


def first_phase(data: Data, batch: Batch) -> Phase:
    counts = {"updates": 0, "samples": 0}
    if batch.sequence_length:
        counts["tokens"] = 0
    dataset_tokens = int(data.samples.value) if isinstance(data.samples, Amount) else None
    return _build_phase(
        data, batch, dataset_tokens=dataset_tokens, at=0, counts_before=counts, epoch=0, consumed=0
    )


def _build_phase(
    data: Data,
    batch: Batch,
    *,
    dataset_tokens: int | None,
    at: int,
    counts_before: Mapping[str, int],
    epoch: int,
    consumed: int,
) -> Phase:
    if dataset_tokens:
        data = _in_sequences(data, dataset_tokens, batch)
    assert not isinstance(data.samples, Amount)
    epoch_size = data.epoch.value if data.epoch else data.samples
    partial_epoch = full_epoch = None
    counters = _even_counters(batch, at)
    if epoch_size:
        partial_epoch = full_epoch = _load_epoch(data, batch, epoch_size)
        _validate_epoch(data, batch, full_epoch)
        if consumed:
            left = max(0, epoch_size - consumed)
            if dataset_tokens:  # the unread tokens are cut into sequences of this phase's length
                left = _whole_sequences(dataset_tokens - consumed, batch)
            partial_epoch = _load_epoch(data, batch, left)
        counters.update(_uneven_counters(data, batch, at, partial=partial_epoch, full=full_epoch))
    return Phase(
        data=data,
        dataset_tokens=dataset_tokens,
        batch=batch,
        at=at,
        counts_before=counts_before,
        epoch=epoch,
        consumed=consumed,
        partial_epoch=partial_epoch,
        full_epoch=full_epoch,
        counters=counters,
    )


def _whole_sequences(dataset_tokens: int, batch: Batch) -> int:
    assert batch.sequence_length
    return dataset_tokens // batch.sequence_length


def _in_sequences(data: Data, dataset_tokens: int, batch: Batch) -> Data:
    size = tokens(dataset_tokens)
    sequences = int(in_samples(size, batch.sequence_length, f"Data('{size}')"))
    if not sequences:
        raise ConfigError(
            f"Data('{size}'): that is less than one sequence of {batch.sequence_length:,} tokens; "
            "use more data or a shorter sequence_length."
        )
    return attrs.evolve(data, samples=sequences)


def _validate_epoch(data: Data, batch: Batch, epoch: Loader) -> None:
    if not epoch.batches:
        raise ConfigError(
            f"{data!r} with {batch!r}: an epoch has no batch, since all of it is dropped; "
            "use a smaller batch, or shards='pad', last_batch='keep' and leftover='flush'."
        )
    if epoch.samples * (batch.sequence_length or 1) > LIMIT:
        raise ConfigError(
            f"{data!r}: one epoch's samples or tokens would pass 2**63 - 1; use less data."
        )


# The batches of one epoch.


def samples_per_replica(data: Data, batch: Batch, samples: int) -> int:
    if data.shards == "pad":
        return ceil_div(samples, batch.replicas)
    return samples // batch.replicas


def load_samples(data: Data, batch: Batch, samples: int) -> Loader:
    """The batches that some of a dataset's samples make, before a last window is dropped."""
    samples_per_batch = batch.micro * batch.replicas
    sampler_length = samples_per_replica(data, batch, samples) * batch.replicas
    return make_loader(
        min(samples, sampler_length),  # what the sampler drops cannot fill the last batch
        samples_per_batch,
        drop_last=data.last_batch == "drop",
        pad_to=samples_per_batch if data.last_batch == "fill" else 1,
        sampler_length=sampler_length,
    )


def real_samples(epoch: Loader) -> int:
    """The samples of an epoch that are not padding."""
    return epoch.samples_read(epoch.batches)


def _load_epoch(data: Data, batch: Batch, size: Number) -> Loader:
    """The batches of an epoch of this size, in samples or in a nominal epoch's unit."""
    if data.epoch:
        samples_per_batch = batch.micro * batch.replicas
        samples = _nominal_batches(Amount(size, data.epoch.unit), batch) * samples_per_batch
        loader = make_loader(samples, samples_per_batch, drop_last=False)
    else:
        loader = load_samples(data, batch, int(size))

    leftover = loader.batches % batch.accumulation
    if leftover and data.leftover == "drop":
        batches = loader.batches - leftover
        return attrs.evolve(loader, batches=batches, last_batch_size=loader.samples_per_batch)
    return loader


def _nominal_batches(size: Amount, batch: Batch) -> int:
    """A nominal epoch is rounded up to whole updates, unless it is given in batches."""
    if size.unit == "batches":
        return math.ceil(size.value)
    per_update = {
        "updates": 1,
        "samples": batch.global_size,
        "tokens": batch.global_size * (batch.sequence_length or 1),
    }
    updates = math.ceil(Fraction(size.value, per_update[size.unit]))
    return updates * batch.accumulation


def _has_short_batch(epoch: Loader) -> bool:
    return epoch.last_batch_size < epoch.samples_per_batch


# The counters.


def _even_counters(batch: Batch, start: int) -> dict[str, Points]:
    """The counters if every batch and window is full. Plain strides are the quickest to read."""
    samples_per_batch = batch.micro * batch.replicas
    counters = {"updates": ALL, "samples": each_tick(samples_per_batch)}
    if batch.accumulation > 1:
        counters["updates"] = Stride(batch.accumulation, start + batch.accumulation)
    if batch.sequence_length:
        counters["tokens"] = each_tick(samples_per_batch * batch.sequence_length)
    return counters


def _uneven_counters(
    data: Data, batch: Batch, start: int, *, partial: Loader, full: Loader
) -> dict[str, Points]:
    """Those counters that a short last window or a short last batch makes uneven."""

    def over_epochs(one_epoch: Callable[[Loader, int], Points]) -> Points:
        full_start = start if partial is full else start + partial.batches
        full_epochs = repeat_passes(functools.partial(one_epoch, full), full_start, full.batches)
        if full_start == start:
            return full_epochs
        return splice([(start, one_epoch(partial, start)), (full_start, full_epochs)])

    def updates(epoch: Loader, epoch_start: int) -> Points:
        return pass_updates(epoch_start, epoch.batches, batch.accumulation, flush=True)

    def tokens(epoch: Loader, epoch_start: int) -> Points:
        return pass_samples(_in_tokens(epoch, batch.sequence_length or 1), epoch_start)

    counters = {}
    has_short_window = partial.batches % batch.accumulation or full.batches % batch.accumulation
    if has_short_window and data.leftover == "flush":
        counters["updates"] = over_epochs(updates)
    if _has_short_batch(partial) or _has_short_batch(full):
        counters["samples"] = over_epochs(pass_samples)
        if batch.sequence_length:
            counters["tokens"] = over_epochs(tokens)
    return counters


def _in_tokens(epoch: Loader, sequence_length: int) -> Loader:
    return Loader(
        dataset_size=epoch.dataset_size * sequence_length,
        samples_per_batch=epoch.samples_per_batch * sequence_length,
        batches=epoch.batches,
        last_batch_size=epoch.last_batch_size * sequence_length,
        sampled=epoch.sampled * sequence_length,
    )
