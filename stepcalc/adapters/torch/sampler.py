"""A plan's batches as a torch batch sampler."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from typing import List

from torch.utils.data import Sampler

from stepcalc.adapters._rank_batches import RankBatches
from stepcalc.adapters.torch.distributed import get_rank, validate_world_size
from stepcalc.errors import ConfigError
from stepcalc.model.fields import Where, check_bool, check_int
from stepcalc.planning.plan import Plan, as_plan


class PlanSampler(Sampler[List[int]]):
    """A DataLoader's `batch_sampler` that gives one replica its batches for the rest of a plan.

    One pass covers all epochs. Each epoch has its own order, which depends on the seed but not
    on the batch size or the replicas. After a resume it starts at the next sample at once,
    without reading the earlier ones. The indices of a stream count up, unshuffled.

    Args:
        plan: The plan of a Run, or of its resume.
        rank: The replica, from 0. By default it is the rank in torch.distributed, whose world
            size must then equal the plan's replicas.
        seed: The seed of the shuffle. Give all replicas the same one.
        shuffle: Whether to shuffle each epoch.

    Examples:
        >>> import stepcalc as sc
        >>> from stepcalc.adapters.torch import PlanSampler
        >>> batch = sc.Batch(2, replicas=2)
        >>> plan = sc.plan(sc.Run(data=sc.Data(6), batch=batch, length="2 epochs"))
        >>> list(PlanSampler(plan, rank=1, shuffle=False))
        [[1, 3], [5], [1, 3], [5]]
        >>> rest = sc.resume(plan, "1 update").plan
        >>> list(PlanSampler(rest, rank=1, shuffle=False))
        [[5], [1, 3], [5]]
    """

    _seed: int | None  # None if it does not shuffle
    _batches: RankBatches

    def __init__(
        self, plan: Plan, rank: int | None = None, seed: int = 0, *, shuffle: bool = True
    ) -> None:
        if isinstance(seed, bool) or not isinstance(seed, numbers.Integral):
            raise ConfigError(
                f"{Where('PlanSampler', 'seed', seed)}: "
                "seed must be an int, the same on all replicas."
            )
        shuffle = check_bool(shuffle, Where("PlanSampler", "shuffle", shuffle))
        plan = as_plan(plan, "PlanSampler")
        if rank is None:
            validate_world_size(plan)
            rank = get_rank()
        else:
            rank = check_int(rank, Where("PlanSampler", "rank", rank), 0)
        self._seed = int(seed) if shuffle else None
        self._batches = RankBatches(plan, rank)

    def __iter__(self) -> Iterator[list[int]]:
        return self._batches.indices(self._seed)

    def __len__(self) -> int:
        return len(self._batches)


def sample_order(sampler: object) -> str | None:
    """The argument that decides a sampler's order, as a loop's state stores it.

    It is None for a sampler of another kind, and for a stream, which has only one order.
    """
    if not isinstance(sampler, PlanSampler) or not sampler._batches.dataset_size:
        return None
    return seed_argument(sampler._seed)


def seed_argument(seed: int | None) -> str:
    return "shuffle=False" if seed is None else f"seed={seed}"
