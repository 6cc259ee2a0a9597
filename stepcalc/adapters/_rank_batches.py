"""One replica's batches: their samples, which of those are padding, and what each loss weighs.

An epoch has one order of samples, whatever the batch size. Each batch takes the next samples in
that order, and gives them to the replicas round-robin. Padding starts the order again, so it
always comes last in a replica's batch.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stepcalc._math.permutation import Shuffle
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.model.data import Batch
from stepcalc.planning.moments import Event
from stepcalc.planning.origin import resolved_run
from stepcalc.planning.plan import Plan, event_roles, internals

if TYPE_CHECKING:
    from stepcalc._run.batches import Layout

_SAMPLES_PER_BLOCK = 2**14  # on one replica; NumPy works out this many indices at a time


class MicroBatch(NamedTuple):
    """One replica's part of a batch, as a loss function finds it in `loop.part`.

    Replicas average their gradients, and the weights allow for that.

    Attributes:
        at: The number of batches that are complete after this one.
        size: Its samples.
        real: How many of its leading samples are not padding.
        sample_weight: The factor for each real sample's loss that makes the update the mean
            over its real samples.
        mean_weight: The factor for its mean loss that makes the update the mean over all its
            samples, padding included.

    Examples:
        >>> import torch
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.torch import Loop
        >>> run = sc.Run(data=sc.Data(6, last_batch="fill"), batch=sc.Batch(4), length="1 epoch")
        >>> model = torch.nn.Linear(1, 1)
        >>> def loss(x):
        ...     print(f"{loop.part.real} of {loop.part.size} samples are real")
        ...     return model(x) ** 2
        >>> loop = Loop(sc.plan(run), model, torch.optim.SGD(model.parameters(), lr=0.1), loss)
        >>> loop.run(loop.loader(torch.rand(6, 1)))
        4 of 4 samples are real
        2 of 4 samples are real
    """

    at: int
    size: int
    real: int
    sample_weight: float
    mean_weight: float


class Window(NamedTuple):
    """The batches of one update, and its events.

    Attributes:
        at: The tick of the update.
        micro_batches: This replica's batches.
        inside: The events between two of those batches, by tick.
        steps: The optimizer steps.
        after: The other events at the update's tick.
    """

    at: int
    micro_batches: Sequence[MicroBatch]
    inside: Mapping[int, Sequence[Event]]
    steps: Sequence[Event]
    after: Sequence[Event]


class StreamIndex(NamedTuple):
    """A sample of a stream: its pass over the stream, and its place in that pass."""

    epoch: int
    offset: int


class _BatchSize(NamedTuple):
    """The size of one batch, on all replicas together."""

    replicas: int
    samples: int
    real: int


class _Block(NamedTuple):
    """Consecutive batches in one epoch and one phase.

    They read `positions` in the epoch's order. Positions from `padding_start` on are padding.
    """

    batch: Batch
    epoch: int
    positions: range
    padding_start: int


def batch_layout(plan: Plan) -> Layout:
    """How the plan's data falls into batches. Only the plan of a Run knows that."""
    origin = internals(plan).origin
    resolved = resolved_run(origin)
    if resolved is None:
        raise NotModelled(
            f"{origin.title}: that framework feeds its own batches; use the plan of a Run."
        )
    return resolved.layout


def batch_phases(plan: Plan) -> Iterator[tuple[Batch, int, int]]:
    """Each Batch that the plan runs, with the ticks at which it starts and stops."""
    phases = batch_layout(plan).phase_ranges(plan.start.batches, plan.end.batches)
    for phase, start, stop in phases:
        if start < stop:
            yield phase.batch, start, stop


def dataset_size(plan: Plan) -> int | None:
    """The samples in the dataset that the plan reads, or None for a stream."""
    layout = batch_layout(plan)
    sizes = {layout.phase_at(start).dataset_size for _, start, _ in batch_phases(plan)}
    if len(sizes) > 1:
        raise NotModelled(
            "the dataset is in tokens and the sequence length changes, so no one dataset has the "
            "plan's samples; train each stage from a plan that ends with it, or use a stream."
        )
    return layout.phase_at(plan.start.batches).dataset_size or None


def replica_counts(plan: Plan) -> list[int]:
    """The different numbers of replicas that the plan's batches run on, smallest first."""
    return sorted({batch.replicas for batch, _, _ in batch_phases(plan)})


class RankBatches:
    """One replica's batches from a plan's start to its end. Earlier batches cost nothing.

    Examples:
        >>> import stepcalc as sc
        >>> batch = sc.Batch(3, replicas=2, accumulation=2)
        >>> plan = sc.plan(sc.Run(data=sc.Data(7), batch=batch, length="1 epoch"))
        >>> list(RankBatches(plan, rank=0).indices(seed=None))
        [[0, 2, 4], [6]]
        >>> list(RankBatches(plan, rank=1).indices(seed=None))
        [[1, 3, 5], [0]]
        >>> *_, window = RankBatches(plan, rank=1).windows()
        >>> [(batch.size, batch.real, batch.mean_weight) for batch in window.micro_batches]
        [(3, 3, 0.75), (1, 0, 0.25)]
    """

    def __init__(self, plan: Plan, rank: int) -> None:
        self.plan = plan
        self.rank = rank
        self._layout = batch_layout(plan)
        self.dataset_size = dataset_size(plan)  # None for a stream

        min_replicas = min(replica_counts(plan), default=None)
        if min_replicas is not None and rank >= min_replicas:
            raise ConfigError(
                f"rank={rank}: the plan has a batch with replicas={min_replicas}; "
                "use a rank below that."
            )

    def __len__(self) -> int:
        return self.plan.end.batches - self.plan.start.batches

    def reads_same_as(self, other: RankBatches) -> bool:
        return (
            self.rank == other.rank
            and self.plan.start == other.plan.start
            and self.plan.run == other.plan.run
        )

    def indices(self, seed: int | None) -> Iterator[list[int]]:
        """The samples of each batch. A seed shuffles each epoch anew, but never a stream."""
        for block in self._blocks():
            yield from self._block_indices(block, seed)

    def stream_indices(self) -> Iterator[list[StreamIndex]]:
        """The samples of each batch, unshuffled. Only data with a size has several passes."""
        for block in self._blocks():
            epoch = block.epoch if self.dataset_size else 0
            for offsets in self._block_indices(block, seed=None):
                yield [StreamIndex(epoch, offset) for offset in offsets]

    def _block_indices(self, block: _Block, seed: int | None) -> Iterator[list[int]]:
        positions = block.positions[self.rank :: block.batch.replicas]
        offsets = np.arange(len(positions), dtype=np.int64)
        indices = positions.start + positions.step * offsets
        indices %= block.padding_start  # padding starts the order again
        if self.dataset_size and seed is not None:
            indices = Shuffle(self.dataset_size, seed, block.epoch)[indices]

        samples = indices.tolist()
        micro = block.batch.micro
        for first in range(0, len(samples), micro):
            yield samples[first : first + micro]

    def windows(self) -> Iterator[Window]:
        """Each update. First comes a window of no batches, for the events due at the start."""
        roles = event_roles(self.plan)
        step_names = {name for name, role in roles.items() if role.kind == "optimizer"}
        batch_sizes = self._batch_sizes()
        timeline = self.plan.timeline()
        event = next(timeline, None)

        start = self.plan.start.batches
        for stop in itertools.chain([start], self._update_ticks()):
            inside: dict[int, list[Event]] = {}
            steps = []
            after = []
            while event is not None and event.at <= stop:
                if event.at < stop:
                    inside.setdefault(event.at, []).append(event)
                elif event.name in step_names:
                    steps.append(event)
                else:
                    after.append(event)
                event = next(timeline, None)

            sizes = list(itertools.islice(batch_sizes, stop - start))
            yield Window(
                at=stop,
                micro_batches=self._micro_batches(start, sizes),
                inside=inside,
                steps=steps,
                after=after,
            )
            start = stop

    def _update_ticks(self) -> Iterator[int]:
        updates = internals(self.plan).clock.updates
        done = updates.count(self.plan.start.batches)
        for chunk in updates.chunks(done, self.plan.end.batches):
            yield from chunk.tolist()

    def _micro_batches(self, start: int, sizes: Sequence[_BatchSize]) -> list[MicroBatch]:
        """This replica's parts of the batches of one window, which opens at tick `start`."""
        window_samples = 0
        window_real = 0
        for size in sizes:
            window_samples += size.samples
            window_real += size.real
        return [
            MicroBatch(
                at=tick,
                size=size.samples // size.replicas,
                real=len(range(self.rank, size.real, size.replicas)),
                sample_weight=size.replicas / window_real,
                mean_weight=size.samples / window_samples,
            )
            for tick, size in enumerate(sizes, start + 1)
        ]

    def _batch_sizes(self) -> Iterator[_BatchSize]:
        for block in self._blocks():
            replicas = block.batch.replicas
            samples_per_batch = block.batch.micro * replicas
            batch_starts = block.positions[::samples_per_batch]

            # Only an epoch's last batch can be short or padded, and a block ends with its epoch.
            full = _BatchSize(replicas, samples=samples_per_batch, real=samples_per_batch)
            yield from itertools.repeat(full, len(batch_starts) - 1)
            start = batch_starts[-1]
            stop = block.positions.stop
            real_stop = min(stop, block.padding_start)
            yield _BatchSize(replicas, samples=stop - start, real=real_stop - start)

    def _blocks(self) -> Iterator[_Block]:
        layout = self._layout
        samples = layout.counters["samples"]
        for batch, tick, phase_stop in batch_phases(self.plan):
            batches_per_block = max(1, _SAMPLES_PER_BLOCK // batch.micro)
            while tick < phase_stop:
                epoch, first = layout.data_position(tick)
                stop = min(phase_stop, tick + batches_per_block)
                if self.dataset_size and layout.epochs:
                    stop = min(stop, layout.epochs.ends.nth(epoch + 1))
                block_samples = samples.count(stop) - samples.count(tick)
                positions = range(first, first + block_samples)

                padding_start = positions.stop  # a stream has no padding
                if self.dataset_size:
                    padding_start = layout.real_samples(epoch)
                yield _Block(
                    batch=batch, epoch=epoch, positions=positions, padding_start=padding_start
                )
                tick = stop
