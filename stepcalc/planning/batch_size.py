"""The batch size of any plan, whatever its origin says of it."""

from __future__ import annotations

from typing import NamedTuple

from stepcalc.model.data import Batch
from stepcalc.planning.clock import Clock
from stepcalc.planning.origin import Origin


class BatchSpan(NamedTuple):
    """A batch, and the ticks between which it is in force."""

    batch: Batch
    start: int
    stop: int


def batch_spans(origin: Origin, clock: Clock, start: int) -> list[BatchSpan]:
    """Each batch in turn, from a tick to the end. Neighbours differ, and none is empty."""
    changes = {tick for tick in origin.batch_change_ticks() if start < tick < clock.end}
    edges = sorted({start, *changes, clock.end})
    spans: list[BatchSpan] = []
    for left, right in zip(edges, edges[1:]):
        batch = batch_after(origin, clock, left)
        if spans and spans[-1].batch == batch:
            spans[-1] = spans[-1]._replace(stop=right)
        else:
            spans.append(BatchSpan(batch, left, right))
    return spans


def batch_after(origin: Origin, clock: Clock, tick: int) -> Batch:
    """The Batch of the update that follows a tick."""
    batch = origin.batch_at(tick)
    if batch is not None:
        return batch

    size = origin.global_size(tick)
    accumulation = _accumulation(clock, tick, size)
    return Batch(
        size // accumulation,
        accumulation=accumulation,
        sequence_length=_sequence_length(clock, tick),
    )


def _accumulation(clock: Clock, tick: int, global_size: int) -> int:
    """The batches in a full update: the next one, or the first if the next is cut short."""
    samples = clock.counter("samples")
    for updates_done in (clock.updates.count(tick), clock.updates.count(clock.first)):
        start = max(clock.first, clock.updates.first_tick_at(updates_done))
        stop = clock.updates.first_tick_at(updates_done + 1)
        is_full = stop <= clock.end and samples.count(stop) - samples.count(start) == global_size
        if is_full and global_size % (stop - start) == 0:
            return stop - start
    return 1


def _sequence_length(clock: Clock, tick: int) -> int | None:
    start = max(clock.first, min(tick, clock.end - 1))
    before = clock.position(start)
    after = clock.position(min(start + 1, clock.end))
    if after.tokens == before.tokens:
        return None
    return (after.tokens - before.tokens) // (after.samples - before.samples)
