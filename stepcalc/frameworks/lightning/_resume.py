"""How Lightning's loops take up a checkpoint. Its defects are kept, since real runs have them."""

from __future__ import annotations

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.lightning._checkpoint_state import CheckpointState, progress_at_train_end
from stepcalc.frameworks.lightning._conflicts import validate_at_train_start
from stepcalc.frameworks.lightning._epoch_groups import (
    ActiveScheduler,
    EpochGroup,
    EpochProgress,
    run_to_limit,
    start_epoch,
)
from stepcalc.frameworks.lightning._loader import is_stream
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._savers import Hook
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.frameworks.lightning._versions import Since
from stepcalc.points import NEVER


def resumed_fit(old: Fit, saved: CheckpointState, settings: Settings) -> Fit:
    """The fit that loads the checkpoint, under the new settings."""
    _validate_loadable(old.settings, saved, settings)
    had_swalr = saved.scheduler is ActiveScheduler.SWALR
    fit = Fit(
        settings=settings,
        start=saved.tick,
        logged_step=saved.logged_step,
        last_averaged=saved.last_averaged,
        restored_swalr_epoch=old.first_swalr_epoch if had_swalr else None,
        unfinished_batches=saved.unfinished_batches,
        has_validated=saved.has_validated,
        resume_ticks=(*old.resume_ticks, saved.tick),
    )
    out_of_steps = saved.global_step >= settings.max_steps
    out_of_epochs = saved.progress.processed >= settings.max_epochs
    if out_of_steps or out_of_epochs or not settings.num_training_batches:
        return fit

    validate_at_train_start(settings.args)
    fit = attrs.evolve(fit, trains=True)
    progress = _restart_fit_loop(saved, settings)
    final_step = saved.global_step
    if progress.processed < settings.max_epochs:
        first = _first_epochs(saved, settings, progress)
        if _is_restarting(saved, settings):
            position = _loader_position(old.settings, saved, settings)
            first = attrs.evolve(first, reentered=True, loader_position=position)
            fit, first = _restart_epoch_loop(fit, first, saved)
        fit = attrs.evolve(fit, groups=tuple(run_to_limit(settings, first, saved.last_averaged)))
        last = fit.groups[-1]
        progress = last.final_progress
        final_step = last.global_step + last.global_steps(settings).size
    _validate_swa_finishes(fit, progress_at_train_end(settings, progress, final_step))
    return fit


def _is_restarting(saved: CheckpointState, settings: Settings) -> bool:
    """Whether Lightning goes back into an epoch. With max_steps set, it always does."""
    return settings.max_steps < NEVER or saved.progress.started != saved.progress.processed


def _is_mid_epoch(progress: EpochProgress) -> bool:
    return progress.started - 1 == progress.processed == progress.completed


def _is_at_epoch_end(progress: EpochProgress) -> bool:
    return progress.started == progress.processed == progress.completed + 1


def _restart_fit_loop(saved: CheckpointState, settings: Settings) -> EpochProgress:
    """The epoch counters, once Lightning has made up for the hooks that followed the save."""
    progress = saved.progress
    if not _is_restarting(saved, settings):
        if _is_at_epoch_end(progress):
            progress = progress.plus(completed=1)
    elif saved.unfinished_batches == 1 and saved.is_last_batch:
        if _is_mid_epoch(progress):
            progress = progress.plus(processed=1, completed=1)
        elif not saved.has_validated:
            progress = progress.plus(completed=1)
    if settings.max_steps == NEVER:  # only then does on_run_start bring current_epoch in line
        progress = attrs.evolve(progress, current=progress.processed)
    return progress


def _first_epochs(
    saved: CheckpointState, settings: Settings, progress: EpochProgress
) -> EpochGroup:
    """The first epochs of the new fit, with or without their start hook."""
    scheduler = ActiveScheduler.MODULE
    if saved.scheduler is ActiveScheduler.SWALR:
        scheduler = ActiveScheduler.DROPPED

    inside_epoch = _is_mid_epoch(saved.progress) or _is_at_epoch_end(saved.progress)
    if inside_epoch and _is_restarting(saved, settings):
        # No start hook, so no callback sets the accumulation or makes SWALR.
        return EpochGroup(
            start=saved.tick,
            global_step=saved.global_step,
            progress=progress,
            epochs=1,
            batches=0,
            has_last_batch=False,
            accumulation=settings.trainer_accumulation,
            scheduler=scheduler,
        )
    return start_epoch(
        settings,
        start=saved.tick,
        global_step=saved.global_step,
        progress=progress,
        scheduler=scheduler,
        last_averaged=saved.last_averaged,
    )


def _restart_epoch_loop(
    fit: Fit, first: EpochGroup, saved: CheckpointState
) -> tuple[Fit, EpochGroup]:
    """The epoch loop keeps the saved batch_idx, and always goes round at least once."""
    settings = fit.settings
    saved_in_batch = saved.hook is Hook.BATCH_END
    if saved.unfinished_batches != (1 if saved_in_batch else 0):
        raise NotModelled(
            "an earlier resume has left this checkpoint's batch counts at odds; "
            "use one from before it."
        )

    batch_idx = saved.epoch_batches
    is_last_batch = saved.is_last_batch
    epoch_length = settings.num_training_batches
    if first.updates_batch_norm:  # SWA expects one batch more in its own epoch
        epoch_length += 1
    at_epoch_end = is_last_batch or batch_idx == epoch_length
    closes_window = at_epoch_end or batch_idx % first.accumulation == 0
    if saved_in_batch and batch_idx >= epoch_length:
        batch_idx = 0
        is_last_batch = False
    first = attrs.evolve(first, epochs=1, batch_idx=batch_idx, has_last_batch=is_last_batch)

    # If a validation is due, the loop's first round fetches no batch and runs no validation. It
    # does go through the end of the saved batch's window, even if the first fit did that too.
    validation_is_due = _validation_is_due(settings, first)
    if closes_window and (saved_in_batch or validation_is_due):
        fit = attrs.evolve(fit, logged_step=saved.logged_step + 1)
    # With a batch_idx at or past the epoch's end, one more batch is still fetched.
    batches_wanted = max(1, settings.num_training_batches - batch_idx)
    if saved_in_batch:
        has_validated = saved.has_validated or (validation_is_due and settings.validates)
        fit = attrs.evolve(fit, unfinished_batches=0, has_validated=has_validated)
    elif validation_is_due:
        fit = attrs.evolve(fit, closes_empty_window=closes_window)
        if at_epoch_end:
            batches_wanted = 0
    return fit, _fetch_batches(settings, first, batches_wanted)


def _validation_is_due(settings: Settings, reentered: EpochGroup) -> bool:
    """Whether the restored counters say "validate now", before any new batch."""
    if not settings.val_enabled or reentered.epochs_until_due(settings.val_epochs or 1):
        return False
    if not settings.val_interval:
        return reentered.has_last_batch
    batches = reentered.batch_idx if settings.val_epochs else reentered.start
    return batches % settings.val_interval == 0


def _fetch_batches(settings: Settings, reentered: EpochGroup, wanted: int) -> EpochGroup:
    """The re-entered epoch, with as many of the wanted batches as the loader has left."""
    batches = min(wanted, settings.loader.batches - reentered.loader_position)
    has_last_batch = reentered.has_last_batch
    if batches:
        expected = settings.num_training_batches
        has_last_batch = expected == NEVER or reentered.batch_idx + batches >= expected
    elif reentered.averages:  # among the events of a tick, a plan has one place for an average
        raise NotModelled(
            "SWA would average in an epoch that this resume leaves empty; use another checkpoint."
        )
    return attrs.evolve(
        reentered, batches=batches, has_last_batch=has_last_batch, exhausts_loader=batches < wanted
    )


def ignores_loader_state(settings: Settings) -> bool:
    """Reading estimated_stepping_batches starts the loader before the checkpoint is loaded."""
    return bool(settings.args.module["reads_estimate"]) and settings.max_epochs < NEVER


def _loader_position(old: Settings, saved: CheckpointState, new: Settings) -> int:
    """A plain loader starts again at its first batch, whatever batch_idx says."""
    if not saved.loader_state or not new.args.dataloader["stateful"] or ignores_loader_state(new):
        return 0
    if old.loader != new.loader or new.args.trainer["reload_dataloaders_every_n_epochs"]:
        raise NotModelled(
            "a stateful loader's position is not known once its batches change or it is reloaded; "
            "keep the loader and the devices, and leave out reload_dataloaders_every_n_epochs."
        )
    if is_stream(new.args.dataloader) and new.args.dataloader["num_workers"]:
        raise NotModelled(
            "where the workers of a stateful stream go on depends on the dataset's own state; "
            "resume from an epoch's end, without max_steps."
        )
    return saved.loader_state


def _validate_loadable(old: Settings, saved: CheckpointState, new: Settings) -> None:
    for release in (old.release, new.release):
        if Since.CONSISTENT_RESUME not in release:
            raise NotModelled(
                f"{release}: a resume before {Since.CONSISTENT_RESUME.version} can run a batch "
                "twice, and is not modelled; upgrade Lightning."
            )
    if new.args.module["dataloader_iter"] and _is_restarting(saved, new):
        raise NotModelled(
            "module: a training_step that takes dataloader_iter is not modelled in an epoch that "
            "is entered again; resume from an epoch's end, without max_steps."
        )
    epoch = saved.progress.current
    if epoch > new.max_epochs:
        raise ConfigError(
            f"trainer(max_epochs={new.args.trainer['max_epochs']}): the checkpoint is from epoch "
            f"{epoch:,}; use max_epochs={epoch + 1} or more."
        )
    if saved.scheduler is ActiveScheduler.DROPPED:
        raise NotModelled(
            "this checkpoint was saved while a resume had dropped SWA's state; use a later one."
        )
    if saved.loader_was_restored and is_stream(old.args.dataloader):
        raise NotModelled(
            "this epoch has been resumed before, and torchdata counts twice the batches of a "
            "stream that it fast-forwards; use a checkpoint from a later epoch."
        )
    if new.num_training_batches and not new.loader.batches:
        raise NotModelled("dataloader: the stream has no batch; use a smaller batch_size.")


def _validate_swa_finishes(fit: Fit, final_progress: EpochProgress) -> None:
    """At the end SWA restores what the BatchNorm epoch's start hook put aside."""
    epoch = fit.settings.batch_norm_epoch
    if epoch is None or not fit.settings.args.module["batch_norm"]:
        return
    hook_was_called = any(group.updates_batch_norm for group in fit.groups)
    if final_progress.current == epoch + 1 and not hook_was_called:
        raise ConfigError(
            "swa: this fit misses the start of the BatchNorm epoch, so Lightning ends it with an "
            "AttributeError; resume from an earlier checkpoint, and from an epoch's end only "
            "without max_steps."
        )
