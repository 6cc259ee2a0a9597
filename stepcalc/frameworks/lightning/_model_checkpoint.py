"""When ModelCheckpoint saves.

A batch, a validation or an epoch's end gives it a chance to save. It skips the chance while
global_step is that of its previous save, which counts as 0 at the start of every fit.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepcalc._math.exact_multiples import exact_multiples
from stepcalc._math.periodic import MAX_POINTS, between
from stepcalc.errors import NotModelled
from stepcalc.frameworks.lightning._epoch_groups import EpochGroup
from stepcalc.frameworks.lightning._settings import Hook, Settings
from stepcalc.planning.clock import Clock
from stepcalc.points import NOTHING, Listed, Points, Stride, Tile, lcm, only, pick, splice

_MAX_PARTS = 30_000  # in one period of the saves, to bound the cost of planning


def save_ticks(settings: Settings, groups: Sequence[EpochGroup], clock: Clock) -> Points:
    """The ticks of one fit's periodic saves."""
    if not settings.save_interval or not groups:
        return NOTHING
    if settings.saves_by_step:
        return _saves_by_step(settings, groups, clock)
    return _saves_by_epoch(settings, groups, clock)


def _only_if(tick: int, happens: bool) -> tuple[int, Points]:
    """The part of a splice that decides this one tick."""
    return tick - 1, only(tick) if happens else NOTHING


def _saves_by_step(settings: Settings, groups: Sequence[EpochGroup], clock: Clock) -> Points:
    """After each batch that brings global_step to a multiple of the interval."""
    global_step = clock.counters["steps"]
    interval = settings.save_interval
    start = groups[0].start
    if settings.automatic:
        multiples = splice([(start, pick(global_step, Stride(interval)))])
    else:
        multiples = splice(
            (group.start, _manual_multiples(settings, group, global_step))
            for group in groups
            if group.batches
        )

    # A resumed fit has forgotten its checkpoint, so a first batch that does not step saves again.
    first_tick = start + 1
    first_step = global_step.count(first_tick)
    first_save = _only_if(first_tick, first_step > 0 and first_step % interval == 0)
    return splice([first_save, (first_tick, multiples), (clock.end, NOTHING)])


def _manual_multiples(settings: Settings, group: EpochGroup, global_step: Points) -> Points:
    """Several steps in one batch can jump over a multiple, and then nothing is saved."""
    return exact_multiples(
        global_step,
        settings.save_interval,
        group.start,
        group.epochs,
        outer_period=group.batches,
        tested_ticks=group.batches,
        inner_period=settings.step_cycle,
    )


def _saves_by_epoch(settings: Settings, groups: Sequence[EpochGroup], clock: Clock) -> Points:
    """In every n-th epoch: at its end, or after each of its validations."""
    global_step = clock.counters["steps"]
    saved_step = 0
    parts: list[tuple[int, Points]] = []
    for group in groups:
        parts.append((group.start, NOTHING))
        chances = _chances(settings, group)
        if not chances.size:
            continue
        first = chances.nth(1)
        last = chances.nth(chances.size)
        parts.append(_only_if(first, global_step.count(first) != saved_step))
        parts.append((first, _chances_after_updates(settings, group, chances)))
        parts.append((last, NOTHING))
        saved_step = global_step.count(last)
    return splice(parts)


def _chances(settings: Settings, group: EpochGroup) -> Points:
    interval = settings.save_interval
    if settings.save_hook is Hook.VALIDATION_END:
        return group.validations(settings, every_n_epochs=interval)
    if group.batches:
        return group.ticks(final=True, every_n_epochs=interval)
    if group.epochs_until_due(interval) < group.epochs:  # empty epochs all end on one tick
        return only(group.start)
    return NOTHING


def _chances_after_updates(settings: Settings, group: EpochGroup, chances: Points) -> Points:
    """Of the chances after the first, those with an update since the chance before."""
    updates = group.updates(settings)
    first = chances.nth(1)
    last = chances.nth(chances.size)
    if updates.count(last) == updates.count(first):
        return NOTHING
    if settings.save_hook is Hook.EPOCH_END or not _validates_between_updates(settings, group):
        return chances

    # Validations and updates each repeat within an epoch, and together after a few epochs. So one
    # such period is worked out epoch by epoch, and repeated.
    update_cycle = group.accumulation if settings.automatic else settings.step_cycle
    inner_period = lcm(settings.val_interval, update_cycle)
    outer_period = group.batches * lcm(settings.save_interval, settings.val_epochs or 1)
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
    return val_gap < min(longest_gap, group.batches)
