"""Checks that keep a dataset or a DataLoader from silently taking a loop off its plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sized
from typing import Protocol

from torch.utils.data import BatchSampler

from stepcalc.adapters._rank_batches import RankBatches, batch_phases
from stepcalc.adapters.torch.sampler import PlanSampler, yields_batches
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import Data

# The arguments of a DataLoader that the plan decides, and what to do instead of passing them.
_PLANNED_OPTIONS = {
    "batch_size": "set the size in the run's Batch",
    "drop_last": "use Data(last_batch='drop') to drop a short batch",
    "sampler": "choose the order with seed=",
    "batch_sampler": "choose the order with seed=",
    "auto_distributed_partitioning": "choose the order with seed=",
}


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


def validate_loader(loader: Iterable[object], batches: RankBatches) -> None:
    """Check that a loader will give these batches, as far as its batch sampler shows."""
    sampler = getattr(loader, "batch_sampler", None)
    if isinstance(sampler, PlanSampler) and not yields_batches(sampler, batches):
        raise ConfigError(
            "run(loader=...): its PlanSampler is for another plan, start or rank; "
            "make it with loop.loader(dataset), after any load_state_dict and for each run."
        )
    if not isinstance(sampler, BatchSampler):
        return
    for batch, start, _ in batch_phases(batches.plan):
        if batch.micro != sampler.batch_size:
            raise ConfigError(
                f"run(loader=...): it has batch_size={sampler.batch_size}, but from batch "
                f"{start + 1:,} the plan has Batch({batch.micro}); use loop.loader(dataset)."
            )
