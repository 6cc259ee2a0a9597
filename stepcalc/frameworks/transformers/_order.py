"""The order in which an epoch's samples come, and whether a resume goes on in the same one.

A resume skips a number of batches, so it reads the right samples only if the order is unchanged.
Throughout, `old` is the call that saved the checkpoint, and `new` is the one that loads it.
"""

from __future__ import annotations

from stepcalc.frameworks.transformers._loop import TrainCall
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._versions import VersionBehavior

# A tool's own way of sampling: a launch seeds one generator, and draws each epoch's order from it.
SEEDED_ONCE = "seeded once"

_MAX_MEGABATCH = 50  # in batches: how many the length-grouped sampler sorts together
_MIN_MEGABATCHES = 4


def continues_an_epoch(old: TrainCall, new: TrainCall) -> bool:
    """Whether both calls read a part of one epoch. Only then does its order matter."""
    stopped = old.data_position(new.start)
    restart = new.data_position(new.start)
    is_inside = stopped.sample > 0 and restart.sample > 0
    return is_inside and stopped.epoch == restart.epoch and new.end > new.start


def is_reshuffled(old: TrainCall, new: TrainCall) -> bool:
    """Whether the resumed epoch has another order than it had."""
    if not continues_an_epoch(old, new):
        return False
    if is_order_lost(old, new):
        return True
    if old.config.wrapper.row_order != new.config.wrapper.row_order:
        return True
    return _order_inputs(old) != _order_inputs(new)


def is_order_lost(old: TrainCall, new: TrainCall) -> bool:
    """Whether no arguments can bring back the order of the epoch in which `old` stopped.

    An unseeded sampler draws from torch's generator, which a resume restores only after the
    draw. So a resumed epoch gets the first order of a launch, whichever epoch it is.
    """
    layout = old.layout
    is_first_epoch = old.data_position(new.start).epoch == layout.first_epoch
    if old.config.sampling == SEEDED_ONCE:
        return not is_first_epoch
    if not is_unseeded(old.config):
        return False
    had_first_order = not old.is_resumed or layout.skipped_batches > 0
    return not (had_first_order and is_first_epoch)


def is_racing(old: TrainCall, new: TrainCall) -> bool:
    """Whether the batches that were read need not be the first ones of the order."""
    return old.config.workers_race and continues_an_epoch(old, new)


def ranks_disagree(old: TrainCall, new: TrainCall) -> bool:
    """Whether added processes shuffle differently, having no generator state in the checkpoint."""
    is_grouped = new.config.sized and new.config.sampling == "group_by_length"
    restores_some_ranks = 1 < old.config.world_size < new.config.world_size
    if not (is_grouped and restores_some_ranks) or old.config.save_only_model:
        return False
    if new.layout.skipped_batches:
        return new.end > new.layout.first_epoch_end
    return new.end > new.start


def keeps_order(old: TrainCall, new: TrainCall) -> bool:
    """Whether the resume's counts of repeated and unseen samples are the whole truth."""
    return not (is_reshuffled(old, new) or is_racing(old, new) or ranks_disagree(old, new))


def is_unseeded(config: TrainerConfig) -> bool:
    """Whether the sampler draws from torch's generator, and not from a seed and the epoch."""
    if not config.sized or config.sampling in ("sequential", SEEDED_ONCE):
        return False
    return config.sampling == "group_by_length" or not config.seedable_sampler


def _order_inputs(call: TrainCall) -> dict[str, object]:
    """All that the order of an epoch depends on. For an unseeded sampler, of a launch's first."""
    config = call.config
    if not config.sized or config.sampling == "sequential":
        return {}
    if config.sampling == SEEDED_ONCE:
        return {"launch seed": config.seed}
    if not is_unseeded(config):
        has_data_seed = config.data_seed is not None and VersionBehavior.DATA_SEED in config.release
        return {"shuffle seed": config.data_seed if has_data_seed else config.seed}

    # An evaluation draws from the generator too.
    inputs: dict[str, object] = {"seed": config.seed, "eval_on_start": config.eval_on_start}
    if config.sampling == "group_by_length":
        return {**inputs, "megabatch": _megabatch_size(call)}
    return {**inputs, "has its own generator": config.world_size > 1}


def _megabatch_size(call: TrainCall) -> int:
    """The samples that are sorted by length together. The number of processes plays no part."""
    samples = call.config.batch_size * call.config.accumulation
    batches = call.loader.dataset_size // (samples * _MIN_MEGABATCHES)
    return samples * max(1, min(batches, _MAX_MEGABATCH))
