"""When ModelCheckpoint saves. It passes a chance up while global_step is that of its previous save, or 0."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from stepcalc._math.exact_multiples import exact_multiples
from stepcalc._math.periodic import MOST_POINTS, between
from stepcalc.errors import NotModelled
from stepcalc.frameworks.lightning._epoch_groups import Stretch
from stepcalc.frameworks.lightning._settings import BATCH_END, EPOCH_END, Settings
from stepcalc.planning.clock import Clock
from stepcalc.points import NOTHING, Listed, Points, Stride, Tile, lcm, only, pick, splice

_MOST_PARTS = 30_000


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
            parts += [
                (first, _after_an_update(settings, stretch, chances, first, last)),
                (last, NOTHING),
            ]
            saved = steps.count(last)
    return splice(parts)


def _by_step(settings: Settings, stretches: Sequence[Stretch], clock: Clock) -> Points:
    steps, period, low = clock.counters["steps"], settings.save_period, stretches[0].low
    parts = [(low, pick(steps, Stride(period)))]
    if not settings.automatic:
        parts = [
            (stretch.low, _landings(settings, stretch, steps))
            for stretch in stretches
            if stretch.batches
        ]
    # A resumed fit has forgotten its checkpoint, so a first batch that does not step saves it again.
    step = steps.count(low + 1)
    first = only(low + 1, int(step > 0 and not step % period))
    return splice([(low, first), (low + 1, splice(parts)), (clock.end, NOTHING)])


def _landings(settings: Settings, stretch: Stretch, steps: Points) -> Points:
    """Several steps in one batch can jump over a multiple."""
    n, batches = settings.save_period, stretch.batches
    return exact_multiples(
        steps, n, stretch.low, stretch.epochs, period=batches, length=batches, beat=settings.beat
    )


def _chances(settings: Settings, stretch: Stretch) -> Points:
    if settings.save_hook != EPOCH_END:
        return stretch.validations(settings, settings.save_period)
    if stretch.batches:
        return stretch.ticks(final=True, epochs=settings.save_period)
    return only(stretch.low, int(stretch.wait(settings.save_period) < stretch.epochs))


def _after_an_update(
    settings: Settings, stretch: Stretch, chances: Points, first: int, last: int
) -> Points:
    """The chances after the first that have an update since the chance before."""
    updates = stretch.updates(settings)
    if updates.count(last) == updates.count(first):
        return NOTHING
    every = (
        stretch.accumulation
        if settings.automatic
        else min(each["every"] for each in settings.optimizers)
    )
    longest_gap = (
        every if settings.automatic and stretch.closes else every + stretch.batches % every
    )
    if settings.save_hook == EPOCH_END or (settings.val_period or stretch.batches) >= min(
        longest_gap, stretch.batches
    ):
        return chances

    # Validation comes more often than updates. Both repeat within an epoch, and together after a few epochs.
    beat = lcm(settings.val_period, stretch.accumulation if settings.automatic else settings.beat)
    period = stretch.batches * lcm(settings.save_period, settings.val_epochs or 1)
    period = period if settings.val_epochs else lcm(period, settings.val_period)

    def single(chance: int) -> tuple[int, Points]:
        return chance - 1, only(
            chance, int(updates.count(chance) > updates.count(chances.latest(chance - 1)))
        )

    parts: list[tuple[int, Points]] = []
    low, high = first, min(first + period, last)
    while low < high:
        opening = chances.nth(chances.count(low) + 1)
        low = chances.latest(
            min(high, opening + (stretch.low - opening) % stretch.batches)
        )  # this epoch's final one
        shown = updates.within(opening, min(opening + beat, chances.latest(low - 1)))
        if len(parts) > _MOST_PARTS or shown.size > MOST_POINTS:
            raise NotModelled(
                "validations and updates repeat too rarely; make val_check_interval a whole window."
            )
        inner = np.unique(chances.nth(chances.count(between(shown, opening, low) - 1) + 1))
        parts += [
            single(opening),
            (opening, Tile(Listed(inner), opening, min(beat, stretch.batches))),
            single(low),
        ]
    return Tile(splice(parts), first, high - first)
