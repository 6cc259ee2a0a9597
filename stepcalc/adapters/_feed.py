"""What one replica is fed: the samples of each batch, which of them are padding, and what each weighs.

An epoch has one order, whatever the batch. Each batch takes the next stretch of it and deals that
round the replicas like cards. Padding starts the order again, so it ends a replica's batch.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stepcalc._math.permutation import Shuffle
from stepcalc._run.batches import Layout
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.model.data import Batch
from stepcalc.planning.events import Event
from stepcalc.planning.origin import resolved_run
from stepcalc.planning.plan import Plan, internals, rules_after

_BLOCK = 2**14  # one replica's samples worked out at a time


class Part(NamedTuple):
    """One replica's part of the batch that ends at tick `at`: `size` samples, of which the first `real` are no padding.

    Replicas average their gradients. An update is then the mean over its real samples if the loss of
    each counts `sample_weight`, or the mean over all its samples if a part's mean loss counts `mean_weight`.
    """

    at: int
    size: int
    real: int
    sample_weight: float
    mean_weight: float


class Window(NamedTuple):
    """The batches of the update at tick `at`, and its events: those inside it by tick, the steps, and the rest."""

    at: int
    parts: Sequence[Part]
    inside: Mapping[int, Sequence[Event]]
    steps: Sequence[Event]
    after: Sequence[Event]


class _Block(NamedTuple):
    """Batches in a row that read `places` in one epoch's order. Those from `real` on are padding."""

    batch: Batch
    epoch: int
    places: range
    real: int


def layout_of(plan: Plan) -> Layout:
    origin = internals(plan).origin
    resolved = resolved_run(origin)
    if resolved is None:
        raise NotModelled(
            f"{origin.title}: that framework feeds its own batches; use the plan of a Run."
        )
    return resolved.layout


def replica_counts(plan: Plan) -> list[int]:
    """Each number of replicas that the plan's batches run on, in rising order."""
    stretches = layout_of(plan).stretches(plan.start.batches, plan.end.batches)
    return sorted({phase.batch.replicas for phase, low, high in stretches if low < high})


def opens_cleanly(plan: Plan) -> bool:
    """Whether the start's Position says all that is done: no event is still due there, and none later is skipped."""
    return all(
        own.done == other.done
        for own, other in zip(internals(plan).rules, rules_after(plan, plan.start))
    )


class Feed:
    """One replica's batches from a plan's start to its end. Nothing before the start is worked out.

    >>> plan = sc.plan(sc.Run(data=sc.Data(7), batch=sc.Batch(3, replicas=2, accumulation=2), length="1 epoch"))
    >>> [list(Feed(plan, rank).indices(seed=None)) for rank in (0, 1)]
    [[[0, 2, 4], [6]], [[1, 3, 5], [0]]]
    >>> [(part.size, part.real, part.mean_weight) for window in Feed(plan, 1).windows() for part in window.parts]
    [(3, 3, 0.75), (1, 0, 0.25)]
    """

    def __init__(self, plan: Plan, rank: int) -> None:
        self.plan, self.rank, self._layout = plan, rank, layout_of(plan)
        self._samples = self._layout.phases[0].data.samples
        fewest = min(replica_counts(plan), default=None)
        if fewest and rank >= fewest:
            raise ConfigError(
                f"rank={rank}: the plan has a batch with replicas={fewest}; use a rank below that."
            )

    def __len__(self) -> int:
        return self.plan.end.batches - self.plan.start.batches

    def reads_as(self, other: Feed) -> bool:
        return (self.rank, self.plan.start, self.plan.run) == (
            other.rank,
            other.plan.start,
            other.plan.run,
        )

    def indices(self, seed: int | None) -> Iterator[list[int]]:
        """Each batch's samples. A seed shuffles each epoch anew; a stream is always read in order."""
        for batch, epoch, places, real in self._blocks():
            own = places[self.rank :: batch.replicas]
            found = (own.start + own.step * np.arange(len(own), dtype=np.int64)) % real
            if self._samples and seed is not None:
                found = Shuffle(self._samples, seed, epoch)[found]
            listed = found.tolist()
            yield from (
                listed[first : first + batch.micro] for first in range(0, len(listed), batch.micro)
            )

    def windows(self) -> Iterator[Window]:
        """Each update, after one window of no batches that holds the events still due at the plan's start."""
        updates, start = internals(self.plan).clock.updates, self.plan.start.batches
        closes = (
            chunk.tolist() for chunk in updates.chunks(updates.count(start), self.plan.end.batches)
        )
        loads, timeline = self._loads(), self.plan.timeline()
        event = next(timeline, None)
        for at in itertools.chain([start], itertools.chain.from_iterable(closes)):
            inside: dict[int, list[Event]] = {}
            steps: list[Event] = []
            after: list[Event] = []
            while event and event.at <= at:
                if event.at < at:
                    inside.setdefault(event.at, []).append(event)
                else:
                    (steps if event.name.startswith("optimizer/") else after).append(event)
                event = next(timeline, None)
            yield Window(
                at,
                self._parts(start, list(itertools.islice(loads, at - start))),
                inside,
                steps,
                after,
            )
            start = at

    def _parts(self, start: int, loads: Sequence[tuple[int, int, int]]) -> list[Part]:
        all_samples = all_real = 0
        for _, samples, real in loads:
            all_samples, all_real = all_samples + samples, all_real + real
        return [
            Part(
                at,
                samples // replicas,
                len(range(self.rank, real, replicas)),
                replicas / all_real,
                samples / all_samples,
            )
            for at, (replicas, samples, real) in enumerate(loads, start + 1)
        ]

    def _loads(self) -> Iterator[tuple[int, int, int]]:
        """Each batch's replicas, the samples on them all, and how many of those are real."""
        for batch, _, places, real in self._blocks():
            width = batch.micro * batch.replicas
            *full, last = places[::width]  # only an epoch's last batch is short or padded
            yield from itertools.repeat((batch.replicas, width, width), len(full))
            yield batch.replicas, places.stop - last, min(places.stop, real) - last

    def _blocks(self) -> Iterator[_Block]:
        layout, samples = self._layout, self._layout.counters["samples"]
        for phase, tick, high in layout.stretches(self.plan.start.batches, self.plan.end.batches):
            while tick < high:
                epoch, first = layout.place(tick)
                stop = min(high, tick + max(1, _BLOCK // phase.batch.micro))
                if self._samples and layout.epochs:
                    stop = min(stop, layout.epochs.ends.nth(epoch + 1))
                places = range(first, first + samples.count(stop) - samples.count(tick))
                yield _Block(
                    phase.batch,
                    epoch,
                    places,
                    layout.real_samples(epoch) if self._samples else places.stop,
                )
                tick = stop
