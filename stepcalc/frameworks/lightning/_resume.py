"""What a checkpoint holds, and how Lightning's loops take it up again. Its defects are kept."""

from __future__ import annotations

import attrs

from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.lightning._epoch_groups import (
    DROPPED,
    OWN,
    SWALR,
    Progress,
    Stretch,
    started,
    until_done,
)
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._settings import (
    BATCH_END,
    EPOCH_END,
    TRAIN_END,
    Settings,
    refuse_at_train_start,
)
from stepcalc.points import NEVER


@attrs.frozen(kw_only=True)
class Saved:
    """The counters in a checkpoint that `hook` writes after `tick` batches."""

    tick: int
    hook: str
    step: int
    logged: int  # _batches_that_stepped
    progress: Progress
    epoch: int  # the one that ran last
    batch: int  # batches begun in it
    is_last: bool
    unfinished: int  # batches begun in the run and not completed
    read: int  # batches that training has taken from the loader's order
    loader_state: int | None  # where a stateful loader will go on
    loader_restored: bool  # whether it took up this epoch from an earlier checkpoint's state
    scheduler: str
    averaged: int
    validated: bool
    accumulation: int

    @property
    def epoch_is_over(self) -> bool:
        return self.hook in (EPOCH_END, TRAIN_END)


def saved_at(fit: Fit, tick: int, hook: str, step: int, validated: bool) -> Saved | None:
    """What that hook would save in this fit, or None if it is not called then."""
    settings, over = fit.settings, hook in (EPOCH_END, TRAIN_END)
    reached = [each for each in fit.stretches if each.low < tick or (over and each.high == tick)]
    if not reached or tick > fit.end:
        return None
    stretch = reached[-1]
    epochs, batches = (
        divmod(tick - stretch.low - 1, stretch.batches)
        if stretch.batches
        else (stretch.epochs - 1, -1)
    )
    batches += 1
    if (over and batches < stretch.batches) or (hook == TRAIN_END and tick < fit.end):
        return None
    progress = stretch.progress.plus(
        entered=epochs, processed=epochs + over, completed=epochs + (hook == TRAIN_END)
    )
    if hook == TRAIN_END:
        progress = _at_train_end(settings, progress, step)

    read, supply = stretch.position + batches, settings.loader.batches
    if settings.length == NEVER:  # a stream is read one batch ahead
        state = read + 1 if read < supply else 0
    else:  # a loader that has raised StopIteration starts afresh
        state = 0 if over and stretch.runs_dry and step < settings.max_steps else read
    averaged = [
        min(each.epoch + each.epochs - 1, stretch.epoch + epochs)
        for each in reached
        if each.averages
    ]
    return Saved(
        tick=tick,
        hook=hook,
        step=step,
        logged=fit.logged + fit.windows().count(tick if over else tick - 1),
        progress=progress,
        epoch=stretch.epoch + epochs,
        batch=stretch.batch_idx + batches,
        is_last=stretch.closes and batches == stretch.batches,
        unfinished=fit.unfinished + (hook == BATCH_END),
        read=read,
        loader_state=state if settings.given.dataloader["stateful"] else None,
        loader_restored=stretch.position > 0,
        scheduler=stretch.scheduler,
        averaged=max([fit.averaged, *averaged]),
        validated=fit.validated or validated,
        accumulation=stretch.accumulation,
    )


def resumed(old: Fit, saved: Saved, settings: Settings) -> Fit:
    """The fit that loads the checkpoint."""
    _refuse_unloadable(old.settings, saved, settings)
    fit = Fit(
        settings,
        (),
        trains=False,
        low=saved.tick,
        logged=saved.logged,
        averaged=saved.averaged,
        swa_count=old.swa_opening if saved.scheduler == SWALR else None,
        unfinished=saved.unfinished,
        validated=saved.validated,
    )
    if (
        not settings.length
        or saved.step >= settings.max_steps
        or saved.progress.processed >= settings.max_epochs
    ):
        return fit
    refuse_at_train_start(settings.given)
    fit, progress = _take_up(attrs.evolve(fit, trains=True), old.settings, saved)
    if fit.stretches:
        last = fit.stretches[-1]
        progress = last.progress.plus(processed=last.epochs, completed=last.epochs)
        step = last.step + last.steps(settings).size
    else:
        step = saved.step
    _refuse_swa_crash(fit, _at_train_end(settings, progress, step))
    return fit


def _at_train_end(settings: Settings, progress: Progress, step: int) -> Progress:
    return (
        progress
        if step >= settings.max_steps
        else attrs.evolve(progress, current=progress.processed)
    )


def _take_up(fit: Fit, old: Settings, saved: Saved) -> tuple[Fit, Progress]:
    """The fit loop's restart: which epoch comes first, and whether its start hook is called."""
    settings, progress = fit.settings, saved.progress
    by_steps = settings.max_steps < NEVER
    restarting = by_steps or progress.entered != progress.processed
    mid_epoch = progress.entered - 1 == progress.processed == progress.completed
    at_epoch_end = progress.entered == progress.processed == progress.completed + 1
    if at_epoch_end and not restarting:
        progress = progress.plus(completed=1)
    if restarting and saved.unfinished == 1 and saved.is_last:
        progress = progress.plus(processed=mid_epoch, completed=mid_epoch or not saved.validated)
    if not by_steps:
        progress = attrs.evolve(progress, current=progress.processed)
    if progress.processed >= settings.max_epochs:
        return fit, progress

    scheduler = DROPPED if saved.scheduler == SWALR else OWN
    if restarting and (mid_epoch or at_epoch_end):
        accumulation = settings.given.trainer["accumulate_grad_batches"]
        first = Stretch(saved.tick, saved.step, progress, 1, 0, False, accumulation, scheduler)
    else:
        first = started(settings, saved.tick, saved.step, progress, scheduler, saved.averaged)
    if restarting:
        fit, first = _reenter(fit, first, saved, _position(old, saved, settings))
    return attrs.evolve(fit, stretches=tuple(until_done(settings, first, saved.averaged))), progress


def _reenter(fit: Fit, first: Stretch, saved: Saved, position: int) -> tuple[Fit, Stretch]:
    """The epoch loop's restart: it keeps the saved batch_idx, and always goes round at least once."""
    settings, batch, is_last = fit.settings, saved.batch, saved.is_last
    if saved.unfinished != (saved.hook == BATCH_END):
        raise NotModelled(
            "an earlier resume has left this checkpoint's batch counts at odds; use one from before it."
        )
    length = settings.length + first.updates_batch_norm
    closed = is_last or batch == length or not batch % first.accumulation
    idles = False
    if saved.hook == BATCH_END:
        batch, is_last = (0, False) if batch >= length else (batch, is_last)
        skips_validation = _validation_due(settings, first.epoch, saved.tick, batch, is_last)
        validated = saved.validated or (skips_validation and settings.validates)
        fit = attrs.evolve(fit, logged=saved.logged + closed, unfinished=0, validated=validated)
    elif idles := _validation_due(settings, first.epoch, saved.tick, batch, is_last):
        fit = attrs.evolve(fit, logged=saved.logged + closed, idles=closed)

    # With a batch_idx at or past the end, one more batch is still fetched.
    wanted = 0 if idles and (is_last or batch == length) else max(1, settings.length - batch)
    batches = min(wanted, settings.loader.batches - position)
    if (
        first.averages and not batches
    ):  # a plan has one place for an average among the events of a tick
        raise NotModelled(
            "SWA would average in an epoch that this resume leaves empty; use another checkpoint."
        )
    closes = (
        (settings.length == NEVER or batch + batches >= settings.length) if batches else is_last
    )
    stretch = attrs.evolve(
        first, epochs=1, batches=batches, closes=closes, runs_dry=batches < wanted
    )
    return fit, attrs.evolve(stretch, restarting=True, batch_idx=batch, position=position)


def _validation_due(settings: Settings, epoch: int, tick: int, batch: int, is_last: bool) -> bool:
    if not settings.val_enabled or (epoch + 1) % (settings.val_epochs or 1):
        return False
    return (
        not (batch if settings.val_epochs else tick) % settings.val_period
        if settings.val_period
        else is_last
    )


def ignores_loader_state(settings: Settings) -> bool:
    """Reading estimated_stepping_batches starts the loader before the checkpoint is loaded."""
    return bool(settings.given.module["reads_estimate"]) and settings.max_epochs < NEVER


def _position(old: Settings, saved: Saved, new: Settings) -> int:
    if not saved.loader_state or not new.given.dataloader["stateful"] or ignores_loader_state(new):
        return 0
    if old.loader != new.loader or new.given.trainer["reload_dataloaders_every_n_epochs"]:
        raise NotModelled(
            "a stateful loader's position is not known once its batches change or it is reloaded; "
            "keep dataloader and devices, and leave out reload_dataloaders_every_n_epochs."
        )
    return saved.loader_state


def _refuse_unloadable(old: Settings, saved: Saved, new: Settings) -> None:
    if old.given.checkpoint["save_weights_only"]:
        raise ConfigError(
            "checkpoint(save_weights_only=True): Lightning cannot resume from that; use False."
        )
    if saved.progress.current > new.max_epochs:
        raise ConfigError(
            f"trainer(max_epochs={new.given.trainer['max_epochs']}): the checkpoint is from epoch "
            f"{saved.progress.current:,}; use max_epochs={saved.progress.current + 1} or more."
        )
    if saved.scheduler == DROPPED:
        raise NotModelled(
            "this checkpoint was saved while a resume had dropped SWA's state; use a later one."
        )
    if saved.loader_restored and not old.given.dataloader["sized"]:
        raise NotModelled(
            "this epoch has been resumed before, and torchdata counts the batches of a stream that it fast-forwards "
            "twice; use a checkpoint from a later epoch."
        )
    if new.length and not new.loader.batches:
        raise NotModelled("dataloader: the stream has no batch; use a smaller batch_size.")


def _refuse_swa_crash(fit: Fit, progress: Progress) -> None:
    epoch = fit.settings.batch_norm_epoch
    finishes = (
        epoch is not None
        and fit.settings.given.module["batch_norm"]
        and progress.current == epoch + 1
    )
    if finishes and not any(stretch.updates_batch_norm for stretch in fit.stretches):
        raise ConfigError(
            "swa: this fit misses the start of the BatchNorm epoch, so Lightning ends it with an AttributeError; "
            "resume from an earlier checkpoint, and from an epoch's end only without max_steps."
        )
