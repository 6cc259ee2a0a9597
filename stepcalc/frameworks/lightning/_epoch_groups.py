"""A fit as a few stretches of identical epochs."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

import attrs

from stepcalc._math.exact_multiples import exact_multiples
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.lightning._settings import ENDLESS, Settings
from stepcalc.points import (
    ALL,
    NEVER,
    NOTHING,
    Points,
    Stride,
    Sum,
    Tile,
    ceil_div,
    each_tick,
    lcm,
    only,
    pick,
    splice,
    total,
)

OWN, SWALR, DROPPED = "own", "swa", "dropped"  # which scheduler Lightning holds


@attrs.frozen
class Progress:
    """Lightning's epoch counters. They agree in a fresh fit, and a resume can put them out of step for good."""

    entered: int = 0  # start hooks
    processed: int = 0  # what max_epochs is compared with
    completed: int = 0
    current: int = 0  # trainer.current_epoch

    def plus(self, *, entered: int = 0, processed: int = 0, completed: int = 0) -> Progress:
        return Progress(
            self.entered + entered,
            self.processed + processed,
            self.completed + completed,
            self.current + completed,
        )


@attrs.frozen
class Stretch:
    """`epochs` epochs of `batches` batches each, after tick `low`."""

    low: int
    step: int  # global_step at `low`
    progress: Progress  # during the first epoch
    epochs: int
    batches: int
    closes: bool  # whether Lightning knows the final batch for the last
    accumulation: int
    scheduler: str
    runs_dry: bool = False  # whether the loader is asked for one more batch than it has
    averages: bool = False
    updates_batch_norm: bool = False
    cut: int = 0  # batches that max_steps takes off the epoch
    # Only the epoch that a resume re-enters has the rest.
    restarting: bool = False
    batch_idx: int = 0
    position: int = 0  # batches that the loader has already yielded

    @property
    def high(self) -> int:
        return self.low + self.epochs * self.batches

    @property
    def epoch(self) -> int:
        return self.progress.current

    def wait(self, period: int) -> int:
        """The epochs here before the first whose number, from 1, is a multiple of the period."""
        return -(self.epoch + 1) % period

    def ticks(self, every: int = 0, *, final: bool = False, epochs: int = 1) -> Points:
        """The batches whose place in the epoch is a multiple of `every`, and the `final` one, in every n-th epoch."""
        wait = self.wait(epochs)
        if wait >= self.epochs or not self.batches:
            return NOTHING
        low = self.low + wait * self.batches
        high = low + self.batches
        parts: list[tuple[int, Points]] = []
        if 0 < every <= self.batch_idx + self.batches:
            parts.append((low, Stride(every, low + every - self.batch_idx % every)))
        if final:
            parts.append((high - 1, only(high)))
        return self.repeated(splice([*parts, (high, NOTHING)]), low, epochs)

    def repeated(self, pattern: Points, low: int, epochs: int = 1) -> Points:
        period = epochs * self.batches
        return (
            Tile(pattern, low, period).within(low, self.high)
            if low + period < self.high
            else pattern
        )

    def windows(self) -> Points:
        return self.ticks(self.accumulation, final=self.closes)

    def optimizer_steps(self, settings: Settings, index: int) -> Points:
        if settings.automatic:
            return self.windows()
        optimizer = settings.optimizers[index]
        return pick(self.ticks(optimizer["every"]), each_tick(optimizer["repeats"]))

    def steps(self, settings: Settings) -> Points:
        return total(self.optimizer_steps(settings, i) for i in range(len(settings.optimizers)))

    def updates(self, settings: Settings) -> Points:
        """The batches on which any optimizer steps, by inclusion and exclusion."""
        if settings.automatic:
            return self.windows()
        signs: Counter[int] = Counter()
        for every in {optimizer["every"] for optimizer in settings.optimizers}:
            for other, sign in list(signs.items()):
                signs[lcm(every, other)] -= sign
            signs[every] += 1
        plus, minus = (
            [self.ticks(every) for every in each.elements()] for each in (+signs, -signs)
        )
        return Sum(plus, minus) if minus else plus[0]

    def validations(self, settings: Settings, epochs: int = 1) -> Points:
        """Those in every n-th epoch."""
        period, wait = settings.val_period, self.wait(epochs)
        if not settings.validates or not self.batches or wait >= self.epochs:
            return NOTHING
        if settings.val_epochs or not period:
            return self.ticks(
                period,
                final=self.closes and not period,
                epochs=lcm(epochs, settings.val_epochs or 1),
            )
        low, rounds = self.low + wait * self.batches, ceil_div(self.epochs - wait, epochs)
        if epochs == 1 or rounds == 1:
            return Stride(period).within(low, self.high if epochs == 1 else low + self.batches)
        chosen = exact_multiples(
            ALL, period, low, rounds, period=epochs * self.batches, length=self.batches, beat=1
        )
        return chosen.within(low, self.high)

    def samples(self, settings: Settings) -> Points:
        loader = settings.loader
        parts = [(self.low, each_tick(loader.batch_size * settings.replicas, self.low))]
        if self.batches and self.position + self.batches == loader.batches:
            final = self.low + self.batches
            parts.append((final - 1, only(final, loader.final_size * settings.replicas)))
        return self.repeated(splice(parts), self.low)


def scheduled_accumulation(settings: Settings, epoch: int) -> int:
    given, begun = settings.given, bisect_right(settings.scheduled_epochs, epoch)
    if not begun:
        return int(given.trainer["accumulate_grad_batches"])
    return given.accumulation_scheduler[settings.scheduled_epochs[begun - 1]]


def started(
    settings: Settings, low: int, step: int, progress: Progress, scheduler: str, averaged: int
) -> Stretch:
    """The ordinary epochs from here until a start hook changes something. `averaged` is SWA's latest epoch."""
    epoch, swa = progress.current, settings.swa_epochs
    accumulation = scheduled_accumulation(settings, epoch)
    begun = bisect_right(settings.scheduled_epochs, epoch)
    changes = [*settings.scheduled_epochs[begun : begun + 1], swa.start, swa.stop, averaged + 1]
    epochs = min(
        [
            settings.max_epochs - progress.processed,
            *(each - epoch for each in changes if each > epoch),
        ]
    )
    if epoch == settings.batch_norm_epoch:
        if settings.length == NEVER:
            raise ConfigError(
                "swa: its BatchNorm epoch crashes on a stream with no length, after all the training; "
                f"give the Trainer limit_train_batches={settings.loader.batches}."
            )
        accumulation = settings.length + 1
    if settings.given.swa and epoch > progress.processed:
        raise NotModelled(
            "earlier resumes have moved current_epoch ahead, which upsets SWA; resume from before them."
        )
    batches = settings.epoch_batches
    return Stretch(
        low,
        step,
        progress.plus(entered=1),
        epochs,
        batches,
        closes=batches > 0 and settings.length in (batches, NEVER),
        accumulation=accumulation,
        scheduler=SWALR if epoch in swa else scheduler,
        runs_dry=batches < settings.length,
        averages=epoch in swa and epoch > averaged,
        updates_batch_norm=epoch == settings.batch_norm_epoch,
    )


def until_done(settings: Settings, stretch: Stretch, averaged: int) -> Iterator[Stretch]:
    """This stretch and those after it, up to max_steps or max_epochs."""
    while True:
        steps = attrs.evolve(stretch, epochs=1).steps(settings)
        gain, wanted = steps.size, settings.max_steps - stretch.step
        if settings.max_steps < NEVER and gain and gain * stretch.epochs >= wanted:
            whole, rest = divmod(wanted - 1, gain)
            batches = steps.nth(rest + 1) - stretch.low
            if batches == stretch.batches:
                yield attrs.evolve(stretch, epochs=whole + 1)
                return
            if whole:
                yield attrs.evolve(stretch, epochs=whole)
            yield attrs.evolve(
                stretch,
                low=stretch.low + whole * stretch.batches,
                step=stretch.step + whole * gain,
                progress=stretch.progress.plus(entered=whole, processed=whole, completed=whole),
                epochs=1,
                batches=batches,
                closes=False,
                cut=stretch.batches - batches,
            )
            return
        _refuse_endless(settings, stretch)
        yield stretch
        n = stretch.epochs
        progress = stretch.progress.plus(entered=n - 1, processed=n, completed=n)
        if progress.processed >= settings.max_epochs:
            return
        stretch = started(
            settings, stretch.high, stretch.step + n * gain, progress, stretch.scheduler, averaged
        )


def _refuse_endless(settings: Settings, stretch: Stretch) -> None:
    if stretch.epochs > NEVER // 2 or (
        settings.loader.dataset_size is None and stretch.batches > ENDLESS // 2
    ):
        if settings.max_steps == NEVER:
            raise ConfigError(
                "trainer: nothing ends this run; give max_steps, or max_epochs with epochs that end."
            )
        raise ConfigError(
            f"trainer(max_steps={settings.max_steps}): the run never ends, since no optimizer steps in an epoch of "
            f"{stretch.batches:,} batches; use a longer epoch, or step more often."
        )
