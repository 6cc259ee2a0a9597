"""When ModelCheckpoint saves. It passes a chance up while global_step is that of its previous save, or 0."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from stepcalc.frameworks.lightning.settings import BATCH_END, EPOCH_END, Settings
from stepcalc.frameworks.lightning.stretches import Stretch
from stepcalc.landings import landings
from stepcalc.periods import distinct
from stepcalc.planning.clock import Clock
from stepcalc.points import NOTHING, Points, Stride, lcm, only, pick, ranked, splice


def saves(settings: Settings, stretches: Sequence[Stretch], clock: Clock) -> Points:
    """The ticks of one fit's saves."""
    if not settings.save_period or not stretches:
        return NOTHING
    if settings.save_hook == BATCH_END:
        return _by_step(settings, stretches, clock)
    steps, saved = clock.counters["steps"], 0
    parts: list[tuple[int, Points]] = []
    for stretch in stretches:
        parts.append((stretch.low, NOTHING))
        chances = _chances(settings, stretch)
        if size := chances.size:
            first, last = chances.nth(1), chances.nth(size)
            parts.append((first - 1, only(first, int(steps.count(first) != saved))))
            parts.append((first, _after_an_update(settings, stretch, chances, first, last)))
            saved = steps.count(last)
    return splice([*parts, (clock.end, NOTHING)])


def _by_step(settings: Settings, stretches: Sequence[Stretch], clock: Clock) -> Points:
    steps, period, low = clock.counters["steps"], settings.save_period, stretches[0].low
    parts = [(low, pick(steps, Stride(period)))]
    if not settings.automatic:
        beat = functools.reduce(lcm, (optimizer["every"] for optimizer in settings.optimizers))
        parts = [
            (
                each.low,
                landings(steps, period, each.low, each.epochs, period=each.batches, length=each.batches, beat=beat),
            )
            for each in stretches
            if each.batches
        ]
    # A resumed fit has forgotten its checkpoint, so a first batch that does not step saves it again.
    step = steps.count(low + 1)
    first = only(low + 1, int(step > 0 and not step % period))
    return splice([(low, first), (low + 1, splice(parts)), (clock.end, NOTHING)])


def _chances(settings: Settings, stretch: Stretch) -> Points:
    if settings.save_hook != EPOCH_END:
        return stretch.validations(settings, settings.save_period)
    if stretch.batches:
        return stretch.ticks(final=True, epochs=settings.save_period)
    return only(stretch.low, int(stretch.wait(settings.save_period) < stretch.epochs))


def _after_an_update(settings: Settings, stretch: Stretch, chances: Points, first: int, last: int) -> Points:
    """The chances after the first that have an update since the chance before."""
    updates = stretch.updates(settings).within(first, last)
    if not updates.size:
        return NOTHING
    every = stretch.accumulation if settings.automatic else min(each["every"] for each in settings.optimizers)
    longest_gap = every if settings.automatic and stretch.closes else every + stretch.batches % every
    if settings.save_hook == EPOCH_END or (settings.val_period or stretch.batches) >= min(longest_gap, stretch.batches):
        return chances
    return pick(chances, distinct(ranked(updates, chances), chances.size))
