"""A fit as a few groups of identical epochs, so that planning costs the same for any length."""

from __future__ import annotations

import enum
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

import attrs

from stepcalc._math.exact_multiples import exact_multiples
from stepcalc.errors import ConfigError, NotModelled
from stepcalc.frameworks.lightning._loader import ENDLESS_BATCHES
from stepcalc.frameworks.lightning._settings import Settings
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

NOT_AVERAGED = -1  # the last epoch in SWA's average, before there is one


class ActiveScheduler(enum.Enum):
    """Which learning-rate scheduler Lightning holds."""

    MODULE = enum.auto()  # that of configure_optimizers, if any
    SWALR = enum.auto()
    DROPPED = enum.auto()  # after a resume, SWA has removed the module's and not yet made SWALR


@attrs.frozen(kw_only=True, repr=False)
class EpochProgress:
    """Lightning's epoch counters. They agree in a fresh fit, and a resume can part them for good.

    Attributes:
        started: Rises with an epoch's start hook.
        processed: Rises before its end hook. This is what max_epochs is compared with.
        completed: Rises after its end hook.
        current: trainer.current_epoch, which rises with `completed`.
    """

    started: int = 0
    processed: int = 0
    completed: int = 0
    current: int = 0

    def plus(self, *, started: int = 0, processed: int = 0, completed: int = 0) -> EpochProgress:
        return EpochProgress(
            started=self.started + started,
            processed=self.processed + processed,
            completed=self.completed + completed,
            current=self.current + completed,
        )

    def plus_whole_epochs(self, epochs: int) -> EpochProgress:
        return self.plus(started=epochs, processed=epochs, completed=epochs)


@attrs.frozen(kw_only=True, repr=False)
class EpochGroup:
    """`epochs` identical epochs of `batches` batches each, after tick `start`.

    Attributes:
        global_step: At `start`.
        progress: During the first epoch.
        has_last_batch: Lightning knows that the epoch's final batch is its last. Only then does
            that batch close its window and step an epoch scheduler.
        exhausts_loader: The loader is asked for one more batch than it has.
        averages: SWA averages at the start of each epoch.
        updates_batch_norm: This is SWA's extra epoch.
        batches_cut: The batches that max_steps takes off the epoch.
        reentered: A resume goes back into this epoch. Only then are the next two above 0.
        batch_idx: That of the first batch.
        loader_position: The batches that the loader has yielded before the first.
    """

    start: int
    global_step: int
    progress: EpochProgress
    epochs: int
    batches: int
    has_last_batch: bool
    accumulation: int
    scheduler: ActiveScheduler
    exhausts_loader: bool = False
    averages: bool = False
    updates_batch_norm: bool = False
    batches_cut: int = 0
    reentered: bool = False
    batch_idx: int = 0
    loader_position: int = 0

    @property
    def end(self) -> int:
        return self.start + self.epochs * self.batches

    @property
    def first_epoch(self) -> int:
        return self.progress.current

    @property
    def last_epoch(self) -> int:
        return self.first_epoch + self.epochs - 1

    @property
    def final_progress(self) -> EpochProgress:
        """The counters after the last epoch's end hook."""
        during_last = self.progress.plus_whole_epochs(self.epochs - 1)
        return during_last.plus(processed=1, completed=1)

    def epochs_until_due(self, every_n_epochs: int) -> int:
        """The epochs here before the first for which `(epoch + 1) % every_n_epochs == 0`."""
        return -(self.first_epoch + 1) % every_n_epochs

    def ticks(self, every: int = 0, *, final: bool = False, every_n_epochs: int = 1) -> Points:
        """In each epoch that is due: where `(batch_idx + 1) % every == 0`, and the final batch."""
        skipped_epochs = self.epochs_until_due(every_n_epochs)
        if skipped_epochs >= self.epochs or not self.batches:
            return NOTHING
        start = self.start + skipped_epochs * self.batches
        end = start + self.batches

        parts: list[tuple[int, Points]] = []
        if 0 < every <= self.batch_idx + self.batches:
            first = start + every - self.batch_idx % every
            parts.append((start, Stride(every, first)))
        if final:
            parts.append((end - 1, only(end)))
        parts.append((end, NOTHING))
        return self._repeat(splice(parts), start, every_n_epochs)

    def _repeat(self, one_epoch: Points, start: int, every_n_epochs: int = 1) -> Points:
        period = every_n_epochs * self.batches
        if start + period >= self.end:
            return one_epoch
        return Tile(one_epoch, start, period).within(start, self.end)

    def epoch_ends(self) -> Points:
        return self.ticks(final=True)

    def windows(self) -> Points:
        """The batches that close an accumulation window."""
        return self.ticks(self.accumulation, final=self.has_last_batch)

    def optimizer_steps(self, settings: Settings, index: int) -> Points:
        if settings.automatic:
            return self.windows()
        optimizer = settings.optimizers[index]
        return pick(self.ticks(optimizer["every"]), each_tick(optimizer["repeats"]))

    def global_steps(self, settings: Settings) -> Points:
        indexes = range(len(settings.optimizers))
        return total(self.optimizer_steps(settings, index) for index in indexes)

    def updates(self, settings: Settings) -> Points:
        """The batches on which any optimizer steps."""
        if settings.automatic:
            return self.windows()
        # Inclusion and exclusion: for 2 and 3, add the multiples of each and take away those of 6.
        weights: Counter[int] = Counter()
        for frequency in set(settings.step_frequencies):
            for earlier, weight in list(weights.items()):
                weights[lcm(frequency, earlier)] -= weight
            weights[frequency] += 1
        included = [self.ticks(every) for every in (+weights).elements()]
        excluded = [self.ticks(every) for every in (-weights).elements()]
        if not excluded:
            return included[0]
        return Sum(included, excluded)

    def validations(self, settings: Settings, every_n_epochs: int = 1) -> Points:
        """The validations in every n-th epoch."""
        interval = settings.val_interval
        skipped_epochs = self.epochs_until_due(every_n_epochs)
        if not settings.validates or not self.batches or skipped_epochs >= self.epochs:
            return NOTHING
        if settings.val_epochs or not interval:
            return self.ticks(
                interval,
                final=self.has_last_batch and settings.validates_last_batch,
                every_n_epochs=lcm(every_n_epochs, settings.val_epochs or 1),
            )

        # The interval counts the batches of the whole run.
        start = self.start + skipped_epochs * self.batches
        due_epochs = ceil_div(self.epochs - skipped_epochs, every_n_epochs)
        if every_n_epochs == 1:
            return Stride(interval).within(start, self.end)
        if due_epochs == 1:
            return Stride(interval).within(start, start + self.batches)
        in_due_epochs = exact_multiples(
            ALL,
            interval,
            start,
            due_epochs,
            outer_period=every_n_epochs * self.batches,
            tested_ticks=self.batches,
            inner_period=1,
        )
        return in_due_epochs.within(start, self.end)

    def samples(self, settings: Settings) -> Points:
        """The sample counter, over all processes."""
        loader = settings.loader
        parts = [(self.start, each_tick(settings.samples_per_batch, self.start))]
        last_full_tick = self.start - self.loader_position + loader.batches
        last_full_tick -= len(loader.short_batches)
        for tick, size in enumerate(loader.short_batches, last_full_tick + 1):
            if self.start < tick <= self.start + self.batches:
                parts.append((tick - 1, only(tick, size * settings.replicas)))
        return self._repeat(splice(parts), self.start)


def scheduled_accumulation(settings: Settings, epoch: int) -> int:
    """The factor that an epoch's start hook sets."""
    entries_begun = bisect_right(settings.accumulation_epochs, epoch)
    if not entries_begun:
        return settings.trainer_accumulation
    return settings.args.accumulation_scheduler[settings.accumulation_epochs[entries_begun - 1]]


def start_epoch(
    settings: Settings,
    *,
    start: int,
    global_step: int,
    progress: EpochProgress,
    scheduler: ActiveScheduler,
    last_averaged: int,
) -> EpochGroup:
    """Call the start hook: the group has all the epochs until another start hook changes something.

    `progress` and `scheduler` are from before the hook. `last_averaged` is the last epoch that an
    earlier fit put into SWA's average.
    """
    epoch = progress.current
    expected_batches = settings.num_training_batches
    accumulation = scheduled_accumulation(settings, epoch)
    updates_batch_norm = epoch == settings.batch_norm_epoch
    if updates_batch_norm:
        if expected_batches == NEVER:
            raise ConfigError(
                "swa: its BatchNorm epoch crashes on a stream with no length, after all the "
                f"training; give the Trainer limit_train_batches={settings.loader.batches}."
            )
        accumulation = expected_batches + 1  # SWA means to prevent updates, but one still comes
    if settings.args.swa and epoch > progress.processed:
        raise NotModelled(
            "earlier resumes have moved current_epoch ahead, and SWA goes by it; "
            "resume from before them."
        )

    in_swa = epoch in settings.swa_epochs
    epochs_left = settings.max_epochs - progress.processed
    batches = settings.epoch_batches
    return EpochGroup(
        start=start,
        global_step=global_step,
        progress=progress.plus(started=1),
        epochs=min([epochs_left, *_epochs_until_changes(settings, epoch, last_averaged)]),
        batches=batches,
        # With no length to go by, Lightning reads one batch ahead to find the last.
        has_last_batch=batches > 0 and expected_batches in (batches, NEVER),
        accumulation=accumulation,
        scheduler=ActiveScheduler.SWALR if in_swa else scheduler,
        exhausts_loader=batches < expected_batches,
        averages=in_swa and epoch > last_averaged,
        updates_batch_norm=updates_batch_norm,
    )


def _epochs_until_changes(settings: Settings, epoch: int, last_averaged: int) -> list[int]:
    """How far off each later start hook is that sets another factor, or that SWA acts in anew."""
    next_entry = bisect_right(settings.accumulation_epochs, epoch)
    changes = [
        *settings.accumulation_epochs[next_entry : next_entry + 1],
        settings.swa_epochs.start,
        settings.swa_epochs.stop,
        last_averaged + 1,
    ]
    return [change - epoch for change in changes if change > epoch]


def run_to_limit(settings: Settings, group: EpochGroup, last_averaged: int) -> Iterator[EpochGroup]:
    """This group and those after it, up to max_steps or max_epochs."""
    while True:
        epoch_steps = attrs.evolve(group, epochs=1).global_steps(settings)
        final_step = group.global_step + group.epochs * epoch_steps.size
        if epoch_steps.size and final_step >= settings.max_steps and settings.max_steps < NEVER:
            yield from _cut_at_max_steps(settings, group, epoch_steps)
            return
        _validate_ends(settings, group)
        yield group

        progress = group.final_progress
        if progress.processed >= settings.max_epochs:
            return
        group = start_epoch(
            settings,
            start=group.end,
            global_step=final_step,
            progress=progress,
            scheduler=group.scheduler,
            last_averaged=last_averaged,
        )


def _cut_at_max_steps(
    settings: Settings, group: EpochGroup, epoch_steps: Points
) -> Iterator[EpochGroup]:
    """The group's whole epochs before max_steps, and the epoch that it cuts short."""
    steps_left = settings.max_steps - group.global_step
    whole_epochs = (steps_left - 1) // epoch_steps.size
    whole_steps = whole_epochs * epoch_steps.size
    final_batches = epoch_steps.nth(steps_left - whole_steps) - group.start
    if final_batches == group.batches:
        yield attrs.evolve(group, epochs=whole_epochs + 1)
        return
    if whole_epochs:
        yield attrs.evolve(group, epochs=whole_epochs)
    yield attrs.evolve(
        group,
        start=group.start + whole_epochs * group.batches,
        global_step=group.global_step + whole_steps,
        progress=group.progress.plus_whole_epochs(whole_epochs),
        epochs=1,
        batches=final_batches,
        has_last_batch=False,
        batches_cut=group.batches - final_batches,
    )


def _validate_ends(settings: Settings, group: EpochGroup) -> None:
    # A resume takes a little off "endless", so anything above half of it counts.
    endless_epochs = group.epochs > NEVER // 2
    endless_batches = settings.loader.dataset_size is None and group.batches > ENDLESS_BATCHES // 2
    if not endless_epochs and not endless_batches:
        return
    if settings.max_steps == NEVER and settings.args.trainer["max_time"] is not None:
        raise NotModelled(
            "trainer: only max_time ends this run, so its length depends on the machine's speed; "
            "add a max_steps that it will not reach, and give the plan to sc.timing."
        )
    if settings.max_steps == NEVER and not endless_epochs and settings.args.dataloader["iterable"]:
        raise NotModelled(
            "dataloader: max_epochs ends this run, and its IterableDataset has no length; give "
            "{'dataset_size': <samples a process>, 'batch_size': ..., 'sized': False} instead."
        )
    if settings.max_steps == NEVER:
        raise ConfigError(
            "trainer: nothing ends this run; give max_steps, or max_epochs with epochs that end."
        )
    raise ConfigError(
        f"trainer(max_steps={settings.max_steps}): the run never ends, since no optimizer steps "
        f"in an epoch of {group.batches:,} batches; use a longer epoch, or step more often."
    )
