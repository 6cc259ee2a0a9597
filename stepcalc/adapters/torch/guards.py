"""What keeps a loop's loader and handlers from taking it off its plan in silence."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import torch
from torch.utils.data import BatchSampler

from stepcalc.adapters._feed import Feed, layout_of
from stepcalc.adapters.torch.sampler import PlanSampler
from stepcalc.errors import ConfigError, short_repr
from stepcalc.model.data import Data

_PLANNED_OPTIONS = {
    "batch_size": "set the size in the run's Batch",
    "drop_last": "use Data(last_batch='drop') to drop a short batch",
    **dict.fromkeys(
        ["sampler", "batch_sampler", "auto_distributed_partitioning"], "choose the order with seed="
    ),
}


def check_source(data: Data, dataset: object, options: Mapping[str, Any]) -> None:
    """The arguments of `Loop.loader`."""
    if isinstance(dataset, Sized) and data.samples not in (None, len(dataset)):
        raise ConfigError(
            f"Data({data.samples}): the dataset has {len(dataset):,} samples; plan with that."
        )
    for name, fix in _PLANNED_OPTIONS.items():
        if name in options:
            raise ConfigError(
                f"loader({name}={short_repr(options[name])}): the plan decides that; leave it out, and {fix}."
            )


def check_loader(loader: Iterable[Any], feed: Feed) -> None:
    sampler, plan = getattr(loader, "batch_sampler", None), feed.plan
    if isinstance(sampler, PlanSampler) and not sampler._feed.reads_as(feed):
        raise ConfigError(
            "run(loader=...): its PlanSampler is for another plan, start or rank; "
            "make it with loop.loader(dataset), after any load_state_dict and for each run."
        )
    if isinstance(sampler, BatchSampler):
        for phase, low, high in layout_of(plan).stretches(plan.start.batches, plan.end.batches):
            if low < high and phase.batch.micro != sampler.batch_size:
                raise ConfigError(
                    f"run(loader=...): it has batch_size={sampler.batch_size}, but from batch {low + 1:,} the plan "
                    f"has Batch({phase.batch.micro}); use loop.loader(dataset)."
                )


def kept_order(order: str | None, sampler: object) -> str | None:
    """The order that a run reads in, as the argument that gives it. None is not known, and so agrees with any."""
    if (
        not isinstance(sampler, PlanSampler) or not sampler._feed._samples
    ):  # a stream has only one order
        return order
    own = "shuffle=False" if sampler._seed is None else f"seed={sampler._seed}"
    if order not in (None, own):
        raise ConfigError(
            f"run(loader=...): it has {own}, but the run so far had {order}, so samples would repeat or go unread; "
            f"use loop.loader(dataset, {order})."
        )
    return own


@contextlib.contextmanager
def modes_kept(model: torch.nn.Module) -> Iterator[None]:
    """Undo any `eval()` or `train()`, module by module, since some may be frozen on purpose."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, training in modes:
            if module.training != training:
                module.training = training
