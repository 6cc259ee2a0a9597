"""Making a loop's DataLoader, and checking that a loader will not take the loop off its plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sized
from typing import Any, Protocol, cast

import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    default_collate,
)

from stepcalc._math.permutation import derive_keys
from stepcalc.adapters._loops import cannot_restart_loader
from stepcalc.adapters._rank_batches import RankBatches, batch_layout, batch_phases
from stepcalc.adapters.torch.distributed import all_gather, get_rank
from stepcalc.adapters.torch.sampler import PlanSampler, sample_order
from stepcalc.adapters.torch.streams import PlanStream, Stream, is_stream
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import Data
from stepcalc.planning.plan import Plan

# The arguments of a DataLoader that the plan decides, and what to do instead of passing them.
_PLANNED_OPTIONS = {
    "batch_size": "set the size in the run's Batch",
    "drop_last": "use Data(last_batch='drop') to drop a short batch",
    "sampler": "choose the order with seed=",
    "batch_sampler": "choose the order with seed=",
    "auto_distributed_partitioning": "choose the order with seed=",
}

_RESTARTING_SAMPLERS = (SequentialSampler, RandomSampler, DistributedSampler)


class MapDataset(Protocol):
    """Anything with a sample at each index: a map-style Dataset, a tensor or a list."""

    def __getitem__(self, index: int, /) -> object: ...


def validate_loader_arguments(data: Data, dataset: object, options: Mapping[str, object]) -> None:
    """Check the arguments of `Loop.loader`."""
    if isinstance(dataset, Sized) and data.samples not in (None, len(dataset)):
        raise ConfigError(
            f"Data({data.samples}): the dataset has {len(dataset):,} samples; plan with that."
        )
    for name, fix in _PLANNED_OPTIONS.items():
        if name in options:
            raise ConfigError(
                f"loader({name}={short_repr(options[name])}): the plan decides that; "
                f"leave it out, and {fix}."
            )


def build_stream(dataset: object, sampler: PlanSampler) -> Stream:
    """A user's stream, with the seed and the dataset size of a sampler."""
    samples = cast("Iterable[object]", dataset)
    return Stream(samples, seed=sampler._seed, size=sampler._batches.dataset_size)


def build_loader(
    plan: Plan, dataset: object, *, seed: int, shuffle: bool, options: Mapping[str, object]
) -> DataLoader[object]:
    """This rank's DataLoader for a plan."""
    sampler = PlanSampler(plan, seed=seed, shuffle=shuffle)
    # The generator seeds the workers. They should not repeat the random numbers of another
    # rank, or those from before a restart.
    worker_seed = int(derive_keys(int(seed), get_rank(), plan.start.batches)[0])
    generator = torch.Generator().manual_seed(worker_seed)
    arguments: dict[str, Any] = {"dataset": dataset, "generator": generator, **options}
    if is_stream(dataset):
        arguments["dataset"] = PlanStream(build_stream(dataset, sampler), sampler._batches)
        arguments["batch_size"] = None  # it yields whole batches
        arguments["collate_fn"] = options.get("collate_fn") or default_collate
        # One pass lasts the whole run, and after a rollback old workers would have the old start.
        arguments["persistent_workers"] = False
    else:
        arguments["batch_sampler"] = sampler
    loader = DataLoader(**arguments)
    validate_in_order(loader)
    return loader


def planned_source(loader: object) -> PlanSampler | PlanStream | None:
    """The part of a loader that takes its batches from a plan, if it has one."""
    for name in ("batch_sampler", "sampler", "dataset"):
        source = getattr(loader, name, None)
        if isinstance(source, (PlanSampler, PlanStream)):
            return source
    return None


def loader_order(loader: object) -> str | None:
    """What decides a loader's order, as a loop's state stores it. None if that is not known."""
    source = planned_source(loader)
    if isinstance(source, PlanStream):
        return source.stream.order
    return sample_order(source)


def restart_loader(loader: object, batches: RankBatches) -> None:
    """Make a loader's next pass give these batches."""
    source = planned_source(loader)
    if source is None:
        raise cannot_restart_loader()
    source._batches = batches


def validate_in_order(loader: object) -> None:
    if not getattr(loader, "in_order", True) and getattr(loader, "num_workers", 0) > 1:
        raise ConfigError(
            "loader(in_order=False): batches would come as the workers finish them, so updates "
            "and resumes would get the wrong samples; leave it out."
        )


def validate_loader(loader: Iterable[object], batches: RankBatches) -> None:
    """Check that a loader will give these batches, as far as its attributes show."""
    validate_in_order(loader)
    sampler = getattr(loader, "batch_sampler", None)
    _validate_not_rebatched(sampler)
    source = planned_source(loader)
    if source is not None and not source._batches.reads_same_as(batches):
        raise ConfigError(
            "run(loader=...): its batches are for another plan, start or rank; "
            "make it with loop.loader(dataset), after any load_state_dict and for each run."
        )
    if isinstance(source, PlanStream):
        _validate_same_on_all_ranks(source.stream)
    if not isinstance(sampler, BatchSampler):
        return
    for batch, start, _ in batch_phases(batches.plan):
        if batch.micro != sampler.batch_size:
            raise ConfigError(
                f"run(loader=...): it has batch_size={sampler.batch_size}, but from batch "
                f"{start + 1:,} the plan has Batch({batch.micro}); use loop.loader(dataset)."
            )
    _validate_does_not_restart_epoch(loader, batches)


def _validate_does_not_restart_epoch(loader: object, batches: RankBatches) -> None:
    """A plain DataLoader of the whole dataset cannot go on inside an epoch. A subclass may."""
    if type(loader) is not DataLoader or type(loader.sampler) not in _RESTARTING_SAMPLERS:
        return
    if type(loader.batch_sampler) is not BatchSampler:
        return
    start = batches.plan.start.batches
    _, samples_read = batch_layout(batches.plan).data_position(start)
    dataset = loader.dataset
    if samples_read and isinstance(dataset, Sized) and len(dataset) == batches.dataset_size:
        raise ConfigError(
            f"run(loader=...): the run goes on {samples_read:,} samples into an epoch, but this "
            "DataLoader would start the epoch again; use loop.loader(dataset), which skips them."
        )


def _validate_not_rebatched(batch_sampler: object) -> None:
    """A batch sampler may wrap a PlanSampler only if it passes each batch on."""
    inner = planned_source(batch_sampler)
    if inner is None:
        return
    is_sharded = isinstance(batch_sampler, Sized) and len(batch_sampler) != len(inner)
    if is_sharded or isinstance(batch_sampler, BatchSampler):
        raise ConfigError(
            f"run(loader=...): its {type(batch_sampler).__name__} regroups the batches of a "
            "PlanSampler, which are already this replica's; use loop.loader(dataset) as it is, "
            "and leave it out of accelerator.prepare."
        )


def _validate_same_on_all_ranks(stream: Stream) -> None:
    if len(set(all_gather(stream.order))) > 1:
        raise ConfigError(
            "loader(dataset): the stream or its seed differs between ranks; give every rank the "
            "same seed and the whole stream, not a shard, since the loader takes each rank's part."
        )
