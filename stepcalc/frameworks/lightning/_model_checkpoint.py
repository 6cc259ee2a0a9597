"""When ModelCheckpoint saves.

A batch, a validation or an epoch's end gives it a chance to save. It skips the chance while
global_step is that of its previous save, which counts as 0 at the start of every fit.
"""

from __future__ import annotations

import numpy as np

from stepcalc._math.exact_multiples import exact_multiples
from stepcalc._math.periodic import MAX_POINTS, between, select
from stepcalc.errors import NotModelled
from stepcalc.frameworks.lightning._epoch_groups import EpochGroup
from stepcalc.frameworks.lightning._loop import Fit
from stepcalc.frameworks.lightning._savers import Hook, Saver
from stepcalc.frameworks.lightning._settings import Settings
from stepcalc.frameworks.lightning._versions import Since
from stepcalc.planning.clock import Clock
from stepcalc.points import (
    NOTHING,
    Array,
    Listed,
    Points,
    Stride,
    Tile,
    lcm,
    numbers_after,
    only,
    pick,
    splice,
)

_MAX_PARTS = 30_000  # in one period of the saves, to bound the cost of planning
_MAX_VALIDATIONS_WAITED = 1000


def save_ticks(fit: Fit, saver: Saver, clock: Clock) -> Points:
    """The ticks of one fit's periodic saves, which happen in `saver.hook`."""
    if not saver.is_periodic or not fit.groups:
        return NOTHING
    if not saver.every_steps:
        start = fit.start - 1
        if saver.needs_validation and not saver.always_writes_last:
            start = _first_validation(fit) - 1
        return _saves_by_epoch(fit, saver, clock, start)
    if not _step_saves_wait(fit, saver):
        return _saves_by_step(fit, saver, clock, fit.start, saved_step=0)

    start = _first_validation(fit)
    earlier_saves = extra_save_ticks(fit, saver, clock, step_saves=NOTHING)
    saved_step = clock.counters["steps"].count(earlier_saves.latest(start))
    return _saves_by_step(fit, saver, clock, start, saved_step=saved_step)


def extra_save_ticks(fit: Fit, saver: Saver, clock: Clock, step_saves: Points) -> Points:
    """What a callback that saves by step also saves in `saver.epoch_hook`."""
    if not fit.groups:
        return NOTHING
    global_step = clock.counters["steps"]

    def is_unsaved(ticks: Array) -> Array:
        saved_step = np.where(
            step_saves.count(ticks), global_step.count(step_saves.latest(ticks)), 0
        )
        return np.not_equal(global_step.count(ticks), saved_step)

    if saver.every_epochs:  # last.ckpt, in every epoch
        chances = _saves_by_epoch(fit, saver, clock, fit.start - 1)
        return select(chances, keep=is_unsaved, reads=[step_saves, global_step], stop=fit.end)
    if not _is_made_up(fit, saver, clock):
        return NOTHING
    validations = fit.validations()
    ticks = validations.nth(numbers_after(0, min(validations.size, _MAX_VALIDATIONS_WAITED)))
    return Listed(ticks[is_unsaved(ticks)][:1])


def last_batch_may_wait(settings: Settings, saver: Saver) -> bool:
    """Whether a step's save on an epoch's last batch can be put off until the next validation."""
    if not saver.every_steps or not saver.args["monitor"] or not settings.validates:
        return False
    return (
        saver.epoch_hook is Hook.VALIDATION_END and Since.SAVE_WAITS_FOR_METRIC in settings.release
    )


def _first_validation(fit: Fit) -> int:
    """Its tick, or one after the fit's end if there is none."""
    return min(fit.validations().first_tick_at(1), fit.end + 1)


def _step_saves_wait(fit: Fit, saver: Saver) -> bool:
    """Whether no batch saves until a validation has logged the metric."""
    still_writes_last = (
        saver.args["save_last"] and Since.SAVE_WAITS_FOR_METRIC not in fit.settings.release
    )
    return saver.needs_validation and not still_writes_last


def _is_made_up(fit: Fit, saver: Saver, clock: Clock) -> bool:
    """Whether a save was due before the first validation, and comes after a validation instead."""
    settings = fit.settings
    if not saver.every_steps or not saver.needs_validation:
        return False
    if saver.epoch_hook is Hook.EPOCH_END or Since.SAVE_WAITS_FOR_METRIC not in settings.release:
        return False
    # Step 0 is never saved, but it is a multiple, and the oldest code path takes it as due.
    first_step = clock.counters["steps"].count(fit.start + 1)
    if not first_step and (
        settings.automatic or Since.MANUAL_IGNORES_CLOCK not in settings.release
    ):
        return True
    due = _saves_by_step(fit, saver, clock, fit.start, saved_step=0)
    return due.count(_first_validation(fit)) > 0


def _only_if(tick: int, happens: bool) -> tuple[int, Points]:
    """The part of a splice that decides this one tick."""
    return tick - 1, only(tick) if happens else NOTHING


def _saves_by_step(fit: Fit, saver: Saver, clock: Clock, start: int, *, saved_step: int) -> Points:
    """After each batch past `start` that brings global_step to a multiple of the interval."""
    settings = fit.settings
    global_step = clock.counters["steps"]
    interval = saver.every_steps
    if start >= fit.end:
        return NOTHING
    if settings.automatic:
        multiples = splice([(start, pick(global_step, Stride(interval)))])
    else:
        multiples = splice(
            (group.start, _manual_multiples(settings, interval, group, global_step))
            for group in fit.groups
            if group.batches
        )

    # A first batch that does not step can save too: a resumed fit has forgotten its checkpoint.
    first_tick = start + 1
    first_step = global_step.count(first_tick)
    first_save = _only_if(first_tick, first_step != saved_step and first_step % interval == 0)
    return splice([first_save, (first_tick, multiples), (clock.end, NOTHING)])


def _manual_multiples(
    settings: Settings, interval: int, group: EpochGroup, global_step: Points
) -> Points:
    """Several steps in one batch can jump over a multiple, and then nothing is saved."""
    return exact_multiples(
        global_step,
        interval,
        group.start,
        group.epochs,
        outer_period=group.batches,
        tested_ticks=group.batches,
        inner_period=settings.step_cycle,
    )


def _saves_by_epoch(fit: Fit, saver: Saver, clock: Clock, start: int) -> Points:
    """In every n-th epoch, past tick `start`: at its end, or after each of its validations."""
    settings = fit.settings
    global_step = clock.counters["steps"]
    saved_step = 0
    parts: list[tuple[int, Points]] = []
    for group in fit.groups:
        parts.append((group.start, NOTHING))
        chances = _chances(settings, saver, group).within(start)
        if not chances.size:
            continue
        first = chances.nth(1)
        last = chances.nth(chances.size)
        parts.append(_only_if(first, global_step.count(first) != saved_step))
        parts.append((first, _chances_after_updates(settings, saver, group, chances)))
        parts.append((last, NOTHING))
        saved_step = global_step.count(last)
    return splice(parts)


def _chances(settings: Settings, saver: Saver, group: EpochGroup) -> Points:
    interval = saver.every_epochs
    if saver.epoch_hook is Hook.VALIDATION_END:
        return group.validations(settings, every_n_epochs=interval)
    if group.batches:
        return group.ticks(final=True, every_n_epochs=interval)
    if group.epochs_until_due(interval) < group.epochs:  # empty epochs all end on one tick
        return only(group.start)
    return NOTHING


def _chances_after_updates(
    settings: Settings, saver: Saver, group: EpochGroup, chances: Points
) -> Points:
    """Of the chances after the first, those with an update since the chance before."""
    updates = group.updates(settings)
    first = chances.nth(1)
    last = chances.nth(chances.size)
    if updates.count(last) == updates.count(first):
        return NOTHING
    if saver.epoch_hook is Hook.EPOCH_END or not _validates_between_updates(settings, group):
        return chances

    # Validations and updates each repeat within an epoch, and together after a few epochs. So one
    # such period is worked out epoch by epoch, and repeated.
    update_cycle = group.accumulation if settings.automatic else settings.step_cycle
    inner_period = lcm(settings.val_interval, update_cycle)
    outer_period = group.batches * lcm(saver.every_epochs, settings.val_epochs or 1)
    if not settings.val_epochs:
        outer_period = lcm(outer_period, settings.val_interval)
    period_end = min(first + outer_period, last)

    def decide(chance: int) -> tuple[int, Points]:
        previous = chances.latest(chance - 1)
        return _only_if(chance, updates.count(chance) > updates.count(previous))

    parts: list[tuple[int, Points]] = []
    epoch_last = first
    while epoch_last < period_end:
        # An epoch's first and last chances are decided alone, and those between them repeat.
        epoch_first = chances.nth(chances.count(epoch_last) + 1)
        epoch_end = epoch_first + (group.start - epoch_first) % group.batches
        epoch_last = chances.latest(min(period_end, epoch_end))

        pattern_end = min(epoch_first + inner_period, chances.latest(epoch_last - 1))
        pattern_updates = updates.within(epoch_first, pattern_end)
        if len(parts) > _MAX_PARTS or pattern_updates.size > MAX_POINTS:
            raise NotModelled(
                "validations and updates repeat too rarely; make val_check_interval a whole window."
            )
        update_ticks = between(pattern_updates, epoch_first, epoch_last)
        next_chances = chances.nth(chances.count(update_ticks - 1) + 1)
        pattern = Listed(np.unique(next_chances))

        parts.append(decide(epoch_first))
        parts.append((epoch_first, Tile(pattern, epoch_first, min(inner_period, group.batches))))
        parts.append(decide(epoch_last))
    return Tile(splice(parts), first, period_end - first)


def _validates_between_updates(settings: Settings, group: EpochGroup) -> bool:
    """Whether two validations can have no update between them."""
    usual_gap = group.accumulation if settings.automatic else min(settings.step_frequencies)
    longest_gap = usual_gap
    if not (settings.automatic and group.has_last_batch):  # an epoch's last batches get no update
        longest_gap += group.batches % usual_gap
    val_gap = settings.val_interval or group.batches
    if settings.validates_last_batch:
        val_gap = group.batches % val_gap or val_gap
    return val_gap < min(longest_gap, group.batches)
