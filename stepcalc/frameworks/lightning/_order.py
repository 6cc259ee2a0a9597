"""Whether a resumed epoch has its samples in the order in which it began."""

from __future__ import annotations

import enum

from stepcalc.frameworks.lightning._loader import has_distributed_sampler, is_stream
from stepcalc.frameworks.lightning._settings import Settings

STATEFUL_DISTRIBUTED = "StatefulDistributedSampler"


class Order(enum.Enum):
    """What decides the order of an epoch."""

    FIXED = enum.auto()
    BY_EPOCH = enum.auto()  # a DistributedSampler's seed and its set_epoch
    BY_GLOBAL_STATE = enum.auto()  # torch's random state, which no checkpoint holds
    BY_OWN_STATE = enum.auto()  # a generator that a stateful loader saves


def sample_order(settings: Settings) -> Order:
    loader = settings.args.dataloader
    if is_stream(loader) or settings.args.trainer["overfit_batches"]:
        return Order.FIXED
    if has_distributed_sampler(loader):
        return Order.FIXED if loader["shuffle"] is False else Order.BY_EPOCH
    if settings.loader.shards > 1:  # Lightning's own sampler shuffles, whatever the loader says
        return Order.BY_EPOCH
    if _has_stateful_shuffle(settings):
        return Order.BY_OWN_STATE
    if loader["shuffle"] or loader["sampler"] not in (None, "SequentialSampler"):
        return Order.BY_GLOBAL_STATE
    return Order.FIXED


def _has_stateful_shuffle(settings: Settings) -> bool:
    loader = settings.args.dataloader
    if loader["sampler"] is None:
        return bool(loader["stateful"] and loader["shuffle"])
    return bool(loader["stateful"] and loader["sampler"] == "StatefulRandomSampler")


def why_order_is_lost(old: Settings, new: Settings, epoch: int) -> str | None:
    """None if a resume inside this epoch draws the same order again."""
    order = sample_order(new)
    loader = new.args.dataloader
    is_other_data = old.loader.dataset_size != new.loader.dataset_size
    if order != sample_order(old) or (is_other_data and order is not Order.FIXED):
        return "the resume changes what that order is drawn from"
    if order is Order.BY_GLOBAL_STATE:
        return "its sampler draws from a random state that no checkpoint holds"
    if order is not Order.BY_EPOCH:
        return None

    if _has_stateful_shuffle(new) and not has_distributed_sampler(loader):
        return "Lightning wraps the loader's sampler, whose state is then not saved"
    if loader["stateful"] and loader["sampler"] == STATEFUL_DISTRIBUTED:
        draws_early = bool(loader["num_workers"])
    else:
        draws_early = bool(loader["stateful"] or loader["num_workers"])
    if epoch and draws_early:
        return "the loader draws it before Lightning has told its sampler the epoch"
    return None
