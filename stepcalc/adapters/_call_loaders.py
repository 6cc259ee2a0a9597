"""The `poptorch.DataLoader` that gives each of a program's remaining calls its samples."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import attrs
from torch.utils.data import IterableDataset

from stepcalc.adapters._program import Program
from stepcalc.adapters._rank_batches import RankBatches, batch_layout
from stepcalc.adapters.torch.loaders import (
    build_stream,
    validate_in_order,
    validate_loader_arguments,
)
from stepcalc.adapters.torch.sampler import PlanSampler, sample_order
from stepcalc.adapters.torch.streams import Stream, StreamReader, for_this_worker, is_stream
from stepcalc.errors import ConfigError
from stepcalc.planning.clock import Position
from stepcalc.planning.plan import Plan

if TYPE_CHECKING:
    from poptorch import DataLoader, Options

T = TypeVar("T")


@attrs.frozen(kw_only=True, eq=False)
class CallSource:
    """What a loader was made for.

    Attributes:
        program: The program whose calls it feeds.
        start: Where its first call starts.
        order: What decides the order of its samples, as a loop's state stores it.
        rebuild: Makes the same loader for another remaining plan.
    """

    program: Program
    start: Position
    order: str | None
    rebuild: Callable[[Plan], Iterable[object]]


@attrs.frozen(kw_only=True, eq=False)
class _CallSampler:
    """The indices of one process's samples."""

    source: CallSource
    replicas: Sequence[PlanSampler]

    def __iter__(self) -> Iterator[int]:
        return _in_call_order(self.replicas)

    def __len__(self) -> int:
        return self.source.program.samples_after(self.source.start)


class _CallStream(IterableDataset):  # type: ignore[type-arg]
    """One process's samples from a stream. Each worker yields whole calls."""

    def __init__(self, source: CallSource, stream: Stream, replicas: Sequence[RankBatches]) -> None:
        self.source = source
        self._stream = stream
        self._replicas = replicas

    def __iter__(self) -> Iterator[object]:
        program = self.source.program
        indices = _in_call_order([replica.stream_indices() for replica in self._replicas])
        calls = (
            list(itertools.islice(indices, program.samples_per_call))
            for _ in range(program.calls_after(self.source.start))
        )
        reader = StreamReader(self._stream)
        for call in for_this_worker(calls):
            yield from reader.read(call)

    def __len__(self) -> int:
        return self.source.program.samples_after(self.source.start)


def _in_call_order(replicas: Sequence[Iterable[list[T]]]) -> Iterator[T]:
    """The replicas' samples in the order that PopTorch splits them: by batch, then by replica."""
    for micro_batches in zip(*replicas):
        yield from itertools.chain(*micro_batches)


def call_source(loader: object) -> CallSource | None:
    """What a loader was made for, if `build_call_loader` made it."""
    for name in ("sampler", "dataset"):
        part = getattr(loader, name, None)
        if isinstance(part, (_CallSampler, _CallStream)):
            return part.source
    return None


def build_call_loader(
    plan: Plan,
    *,
    program: Program,
    device_options: Options,
    dataset: object,
    seed: int,
    shuffle: bool,
    options: Mapping[str, object],
) -> DataLoader:
    import poptorch

    phase = batch_layout(program.plan).phase_at(program.plan.start.batches)
    validate_loader_arguments(phase.data, dataset, options)
    rebuild = functools.partial(
        build_call_loader,
        program=program,
        device_options=device_options,
        dataset=dataset,
        seed=seed,
        shuffle=shuffle,
        options=options,
    )
    samplers = [PlanSampler(plan, rank, seed, shuffle=shuffle) for rank in program.ranks]
    order = sample_order(samplers[0])
    source = CallSource(program=program, start=plan.start, order=order, rebuild=rebuild)

    arguments = dict(options)
    if is_stream(dataset):
        if options.get("rebatched_worker_size") is not None:
            raise ConfigError(
                "loader(rebatched_worker_size=...): it would mix the calls of a stream; "
                "leave it out."
            )
        stream = build_stream(dataset, samplers[0])
        replicas = [RankBatches(plan, rank) for rank in program.ranks]
        dataset = _CallStream(attrs.evolve(source, order=stream.order), stream, replicas)
        # PopTorch warns that workers repeat a stream's samples, unless this is given at all.
        arguments.setdefault("worker_init_fn", None)
    else:
        arguments["sampler"] = _CallSampler(source=source, replicas=samplers)
    loader = poptorch.DataLoader(
        device_options,
        dataset,
        batch_size=program.batch.micro,
        auto_distributed_partitioning=False,
        **arguments,
    )
    validate_in_order(loader)
    return loader
