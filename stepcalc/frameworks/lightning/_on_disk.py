"""Which of a ModelCheckpoint's files are left: it deletes some, and may write over others."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from stepcalc._math.periodic import common, distinct, select
from stepcalc.errors import NotModelled
from stepcalc.frameworks.lightning._epoch_groups import EpochGroup
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._model_checkpoint import last_batch_may_wait
from stepcalc.frameworks.lightning._savers import Hook, Saver, is_training_metric
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import NOTHING, Array, Points, only, splice, total

_DEFAULT_FILENAME = "{epoch}-{step}"


def keep_last(saver: Saver) -> int | None:
    """How many of its newest checkpoints stay, or None for all."""
    checkpoint = saver.args
    if checkpoint["save_top_k"] == -1:
        return None
    if checkpoint["monitor"] and checkpoint["save_top_k"]:
        raise _not_known(f"{checkpoint['monitor']!r}")
    return 1


def saves_on_disk(fit: Fit, saver: Saver, plan: Plan, tick: int) -> Points:
    """The ticks of the saves whose files are there after that tick."""
    keeps_all = keep_last(saver) is None
    for cause in _unknown_causes(fit, saver, plan):
        raise _not_known(cause)
    saves = event_ticks(plan, saver.name).within(-1, tick)
    if not saves.size:
        return NOTHING
    latest = only(saves.latest(tick))
    if not keeps_all:
        return total([_resumed_from(fit, saver, plan, saves), latest])
    if saver.args["enable_version_counter"]:  # a name that is taken gets a suffix
        return saves
    if _has_unique_names(saver):
        return distinct(saves, tick) if fit.is_resumed else saves
    if not _filename_fields(saver):
        return latest
    return _last_of_each_epoch(fit, saves, tick)


def _not_known(cause: str) -> NotModelled:
    return NotModelled(f"which checkpoints stay depends on {cause}; give on_disk last=.")


def _unknown_causes(fit: Fit, saver: Saver, plan: Plan) -> Iterator[str]:
    checkpoint = saver.args
    settings = fit.settings
    monitor = checkpoint["monitor"]
    keeps_all = checkpoint["save_top_k"] == -1
    if saver.is_timed:
        yield "the clock"
    is_unplaced = monitor and not saver.needs_validation and not is_training_metric(monitor)
    if is_unplaced and saver.every_steps and settings.validates:
        yield f"whether {monitor!r} is logged in training or in validation"
    if last_batch_may_wait(settings, saver) and _saves_on_unvalidated_last_batch(fit, saver, plan):
        yield "the validation that a save on an epoch's last batch waits for"
    saves_less_often = checkpoint["every_n_train_steps"] or checkpoint["every_n_epochs"] not in (
        None,
        1,
    )
    if saver.always_writes_last and saves_less_often and checkpoint["save_top_k"]:
        yield f"which saves write only last.ckpt, as {settings.release} does in every epoch"
    if fit.is_resumed and checkpoint["save_last"] and not keeps_all:
        yield "whether the resume loaded last.ckpt or the checkpoint beside it"

    if _names_may_clash(fit, saver):
        yield f"which of them filename={checkpoint['filename']!r} gives the same name"


def _names_may_clash(fit: Fit, saver: Saver) -> bool:
    """Whether a save may write over a file that would otherwise stay, in a way not worked out."""
    fields = _filename_fields(saver)
    if not fields or _has_unique_names(saver):
        return False
    if saver.args["save_top_k"] != -1:
        return fit.is_resumed
    return not saver.args["enable_version_counter"] and (fit.is_resumed or fields != {"epoch"})


def _saves_on_unvalidated_last_batch(fit: Fit, saver: Saver, plan: Plan) -> bool:
    saves = event_ticks(plan, saver.name).within(fit.start)
    last_batches = fit.join(lambda group: group.ticks(final=group.has_last_batch))
    waiting = common(saves, last_batches, fit.end)
    return common(waiting, fit.validations(), fit.end).size < waiting.size


def _filename_fields(saver: Saver) -> set[str]:
    return set(re.findall(r"\{([^{}:]*)[:}]", saver.args["filename"] or _DEFAULT_FILENAME))


def _has_unique_names(saver: Saver) -> bool:
    fields = _filename_fields(saver)
    return "step" in fields or ("epoch" in fields and saver.hook is Hook.EPOCH_END)


def _resumed_from(fit: Fit, saver: Saver, plan: Plan, saves: Points) -> Points:
    """The older checkpoints that stay because Lightning never deletes the one that it loaded."""
    if not _filename_fields(saver):  # every save writes over it
        return NOTHING
    clock = internals(plan).clock
    global_step = clock.counters["steps"]
    kept = []
    for tick in sorted(set(fit.resume_ticks)):
        if saves.count(tick) == saves.size:  # nothing has been saved since
            break
        if not saves.has(tick):
            raise _not_known("the callback that saved the checkpoint that was resumed from")
        next_save = saves.nth(saves.count(tick) + 1)
        if global_step.count(next_save) == global_step.count(tick):
            raise _not_known(
                f"the name under which step {global_step.count(tick):,} is saved again"
            )
        kept.append(only(tick))
    return total(kept)


def _last_of_each_epoch(fit: Fit, saves: Points, stop: int) -> Points:
    epoch_ends = fit.join(EpochGroup.epoch_ends)

    def is_last(ticks: Array) -> Array:
        next_end = epoch_ends.nth(epoch_ends.count(ticks - 1) + 1)
        return np.equal(saves.count(next_end), saves.count(ticks))

    # The pattern holds only for whole epochs, so the newest save is added on its own.
    newest = saves.latest(stop)
    earlier = select(saves, keep=is_last, reads=[epoch_ends], stop=epoch_ends.latest(newest - 1))
    return splice([(0, earlier), (epoch_ends.latest(newest - 1), only(newest))])
