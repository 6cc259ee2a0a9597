"""What the adapter needs of torch.distributed. Without a process group, there is one rank."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeVar, cast

import torch

from stepcalc.adapters._rank_batches import replica_counts
from stepcalc.errors import ConfigError
from stepcalc.planning.plan import Plan

if TYPE_CHECKING:
    from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


def _has_process_group() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def get_rank() -> int:
    return torch.distributed.get_rank() if _has_process_group() else 0


def get_world_size() -> int:
    return torch.distributed.get_world_size() if _has_process_group() else 1


def validate_world_size(plan: Plan) -> None:
    """There must be one process for each of the plan's replicas."""
    world_size = get_world_size()
    for replicas in replica_counts(plan):
        if replicas != world_size:
            raise ConfigError(
                f"Batch(replicas={replicas}): the world size is {world_size}; start {replicas} "
                "with torchrun and call torch.distributed.init_process_group, "
                f"or plan or resume with a batch of replicas={world_size}."
            )


def all_gather(value: T) -> list[T]:
    """Every rank's value, in the order of the ranks."""
    values = [value for _ in range(get_world_size())]
    if len(values) > 1:
        torch.distributed.all_gather_object(values, value)
    return values


def data_parallel_modules(module: torch.nn.Module) -> Iterator[DistributedDataParallel]:
    """The outermost modules that average their gradients over the replicas, as DDP does."""
    if hasattr(module, "no_sync"):
        yield cast("DistributedDataParallel", module)
        return
    for child in module.children():
        yield from data_parallel_modules(child)
