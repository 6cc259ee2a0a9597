"""The counters that Lightning writes into a checkpoint."""

from __future__ import annotations

import attrs

from stepcalc.frameworks.lightning._epoch_groups import ActiveScheduler, EpochGroup, EpochProgress
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._savers import Hook
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.points import NEVER


@attrs.frozen(kw_only=True, repr=False)
class CheckpointState:
    """What `hook` saves after `tick` batches.

    Attributes:
        logged_step: The loggers' own counter, `_batches_that_stepped`.
        epoch: The epoch that ran last.
        epoch_batches: The batches begun in that epoch, which is the next batch_idx.
        is_last_batch: Lightning knew the latest batch to be its epoch's last.
        unfinished_batches: The batches of the run that were begun but not completed.
        batches_read: The batches that training has taken from the loader's order.
        loader_state: Where a stateful loader will go on. None for any other loader.
        loader_was_restored: The loader took this epoch up from an earlier checkpoint's state.
        last_averaged: The last epoch in SWA's average.
        has_validated: The validation loop's progress shows a finished validation.
    """

    tick: int
    hook: Hook
    global_step: int
    logged_step: int
    progress: EpochProgress
    epoch: int
    epoch_batches: int
    is_last_batch: bool
    unfinished_batches: int
    batches_read: int
    loader_state: int | None
    loader_was_restored: bool
    scheduler: ActiveScheduler
    last_averaged: int
    has_validated: bool
    accumulation: int

    @property
    def epoch_is_over(self) -> bool:
        return self.hook >= Hook.EPOCH_END


def checkpoint_state(plan: Plan, fit: Fit, *, tick: int, hook: Hook) -> CheckpointState | None:
    """What this hook would save in the plan's fit, or None if it is not called at that tick."""
    settings = fit.settings
    epoch_is_over = hook >= Hook.EPOCH_END
    # An empty epoch has no batch, but it has an end hook.
    groups_begun = [
        group for group in fit.groups if group.start < tick or (epoch_is_over and group.end == tick)
    ]
    if not groups_begun or tick > fit.end or (hook is Hook.TRAIN_END and tick < fit.end):
        return None
    group = groups_begun[-1]
    earlier_epochs, batches = _place_in_group(group, tick)
    if epoch_is_over and batches < group.batches:
        return None

    global_step = internals(plan).clock.counters["steps"].count(tick)
    progress = group.progress.plus_whole_epochs(earlier_epochs)
    if epoch_is_over:
        progress = progress.plus(processed=1)
    if hook is Hook.TRAIN_END:
        progress = progress_at_train_end(settings, progress.plus(completed=1), global_step)

    # A batch is completed and validated after BATCH_END, and its window is counted later still.
    unfinished_batches = fit.unfinished_batches
    validated_through = tick
    if hook is Hook.BATCH_END:
        unfinished_batches += 1
        validated_through -= 1
    validations = event_ticks(plan, "validation").count(validated_through)
    windows = fit.windows().count(tick if epoch_is_over else tick - 1)

    epoch = group.first_epoch + earlier_epochs
    averaged = [min(begun.last_epoch, epoch) for begun in groups_begun if begun.averages]
    batches_read = group.loader_position + batches
    was_exhausted = epoch_is_over and group.exhausts_loader and global_step < settings.max_steps
    return CheckpointState(
        tick=tick,
        hook=hook,
        global_step=global_step,
        logged_step=fit.logged_step + windows,
        progress=progress,
        epoch=epoch,
        epoch_batches=group.batch_idx + batches,
        is_last_batch=group.has_last_batch and batches == group.batches,
        unfinished_batches=unfinished_batches,
        batches_read=batches_read,
        loader_state=_loader_state(settings, batches_read, was_exhausted=was_exhausted),
        loader_was_restored=group.loader_position > 0,
        scheduler=group.scheduler,
        last_averaged=max([fit.last_averaged, *averaged]),
        has_validated=fit.has_validated or validations > 0,
        accumulation=group.accumulation,
    )


def _place_in_group(group: EpochGroup, tick: int) -> tuple[int, int]:
    """The group's epochs before the one that ran this tick's batch, and the batches run in it."""
    if not group.batches:
        return group.epochs - 1, 0
    earlier_epochs, earlier_batches = divmod(tick - group.start - 1, group.batches)
    return earlier_epochs, earlier_batches + 1


def _loader_state(settings: Settings, batches_read: int, *, was_exhausted: bool) -> int | None:
    if not settings.args.dataloader["stateful"]:
        return None
    if settings.num_training_batches == NEVER:  # a stream is read one batch ahead
        was_exhausted = batches_read >= settings.loader.batches
        batches_read += 1
    if was_exhausted:  # a loader that has raised StopIteration starts afresh
        return 0
    return batches_read


def progress_at_train_end(
    settings: Settings, progress: EpochProgress, global_step: int
) -> EpochProgress:
    """When max_epochs ends a fit, Lightning brings current_epoch back in line."""
    if global_step >= settings.max_steps:
        return progress
    return attrs.evolve(progress, current=progress.processed)
