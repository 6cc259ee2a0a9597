"""A plan's batches as a torch batch sampler."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from typing import List

import torch.distributed as dist
from torch.utils.data import Sampler

from stepcalc.adapters._feed import Feed, replica_counts
from stepcalc.errors import ConfigError
from stepcalc.model.fields import Where, check_bool, check_int
from stepcalc.planning.plan import Plan, as_plan


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (
        (dist.get_rank(), dist.get_world_size())
        if dist.is_available() and dist.is_initialized()
        else (0, 1)
    )


def own_rank(plan: Plan) -> int:
    """This process's rank, in a world that must have one process for each of the plan's replicas."""
    rank, size = world()
    for replicas in replica_counts(plan):
        if replicas != size:
            raise ConfigError(
                f"Batch(replicas={replicas}): the world size is {size}; start {replicas} with torchrun and call "
                f"torch.distributed.init_process_group, or plan or resume with a batch of replicas={size}."
            )
    return rank


class PlanSampler(Sampler[List[int]]):
    """A DataLoader's `batch_sampler`: one replica's indices for the rest of the plan, all epochs in one pass.

    Each epoch has its own order, which depends on `seed` and not on the batch or the replicas, so give all
    replicas one seed. A resumed plan starts at its next sample at once. A stream's indices count up, unshuffled.
    `rank` defaults to that of torch.distributed, whose world size must then be the plan's replicas.

    >>> plan = sc.plan(sc.Run(data=sc.Data(6), batch=sc.Batch(2, replicas=2), length="2 epochs"))
    >>> list(PlanSampler(plan, rank=1, shuffle=False))
    [[1, 3], [5], [1, 3], [5]]
    >>> rest = sc.resume(plan, "1 update").plan
    >>> list(PlanSampler(rest, rank=1, seed=7)) == list(PlanSampler(plan, rank=1, seed=7))[1:]
    True
    """

    _seed: int | None
    _feed: Feed

    def __init__(
        self, plan: Plan, rank: int | None = None, seed: int = 0, *, shuffle: bool = True
    ) -> None:
        if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
            raise ConfigError(
                f"{Where('PlanSampler', 'seed', seed)}: seed must be an int, the same on all replicas."
            )
        self._seed = (
            int(seed) if check_bool(shuffle, Where("PlanSampler", "shuffle", shuffle)) else None
        )
        plan = as_plan(plan, "PlanSampler")
        self._feed = Feed(
            plan,
            own_rank(plan)
            if rank is None
            else check_int(rank, Where("PlanSampler", "rank", rank), 0),
        )

    def __iter__(self) -> Iterator[list[int]]:
        return self._feed.indices(self._seed)

    def __len__(self) -> int:
        return len(self._feed)
