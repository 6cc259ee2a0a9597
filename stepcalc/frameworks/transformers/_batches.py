"""How the Trainer lays out its batches: the loader, the totals, the epochs and the updates."""

from __future__ import annotations

import math

import attrs

from stepcalc._math.periodic import union
from stepcalc.errors import NotModelled
from stepcalc.frameworks.kit import Loader, make_loader
from stepcalc.frameworks.transformers._arguments import BATCH, argument_error
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.planning.epochs import Epochs
from stepcalc.planning.loader import pass_samples, pass_updates, repeat_passes
from stepcalc.points import LIMIT, Points, Stride, Tile, ceil_div, lcm, splice


@attrs.frozen(kw_only=True, repr=False)
class Totals:
    """What the Trainer works out before it starts. The run may fall short of it, or pass it.

    Attributes:
        updates_per_epoch: The updates that it expects of an epoch.
        steps: The global step at which it stops, which is `state.max_steps`.
        max_epochs: The number of epochs after which it stops in any case.
    """

    updates_per_epoch: int
    steps: int
    max_epochs: int


@attrs.frozen(kw_only=True, repr=False)
class EpochLayout:
    """The epochs of one `train()` call, if nothing were to stop it.

    Attributes:
        start: The tick at which the call starts.
        first_epoch: The epoch that it enters, from 0.
        skipped_batches: The batches that it skips there. The loader may have fewer.
        first_epoch_batches: The batches that it runs there.
        batches_per_epoch: The batches that it runs in each later epoch.
    """

    start: int
    first_epoch: int
    skipped_batches: int
    first_epoch_batches: int
    batches_per_epoch: int

    @property
    def first_epoch_end(self) -> int:
        return self.start + self.first_epoch_batches

    def epoch_end(self, epoch: int) -> int:
        """The tick at which an epoch ends, or the start for an epoch before the first."""
        if epoch < self.first_epoch:
            return self.start
        return self.first_epoch_end + (epoch - self.first_epoch) * self.batches_per_epoch

    def locate(self, tick: int) -> tuple[int, int]:
        """The epoch of the batch that ends at this tick, and its loader's batches up to there."""
        if tick <= self.first_epoch_end or not self.batches_per_epoch:
            return self.first_epoch, self.skipped_batches + tick - self.start
        whole_epochs, index = divmod(tick - self.first_epoch_end - 1, self.batches_per_epoch)
        return self.first_epoch + 1 + whole_epochs, index + 1

    def epoch_counter(self) -> Epochs | None:
        if not self.batches_per_epoch:
            return None
        breakpoints = []
        if self.first_epoch_batches:
            breakpoints.append((self.start - self.skipped_batches, self.first_epoch))
        breakpoints.append((self.first_epoch_end, self.first_epoch + 1))
        return Epochs(breakpoints, self.batches_per_epoch)

    def sample_counter(self, loader: Loader) -> Points:
        first_epoch = pass_samples(loader, self.start - self.skipped_batches)
        later_epochs = repeat_passes(
            lambda start: pass_samples(loader, start), self.first_epoch_end, self.batches_per_epoch
        )
        return splice([(self.start, first_epoch), (self.first_epoch_end, later_epochs)])


def build_loader(config: TrainerConfig, batch_size: int) -> Loader:
    size = LIMIT if config.dataset_size is None else config.dataset_size
    world_size = config.world_size
    samples_per_batch = batch_size * world_size
    if not config.sized:  # the Trainer passes no drop_last to a stream's loader
        return make_loader(size, samples_per_batch, drop_last=False, pad_to=world_size)
    if VersionBehavior.PREPARED_LOADER not in config.release:
        # DistributedSampler pads the samples first, and they are batched after.
        padded_size = ceil_div(size, world_size) * world_size
        return make_loader(
            size, samples_per_batch, drop_last=config.drop_last, sampler_length=padded_size
        )
    # Accelerate repeats samples until every process has a full batch.
    pad_to = samples_per_batch if world_size > 1 else 1
    return make_loader(size, samples_per_batch, drop_last=config.drop_last, pad_to=pad_to)


def count_totals(config: TrainerConfig, loader: Loader) -> Totals:
    max_steps = config.max_steps
    if config.sized and not loader.batches:
        _validate_empty_loader(config, loader)
    if not config.sized or not loader.batches:
        # With no length to go by, the Trainer takes the whole run for one epoch.
        return Totals(updates_per_epoch=max_steps, steps=max_steps, max_epochs=LIMIT)

    if VersionBehavior.COUNTS_SHORT_WINDOW in config.release:
        updates_per_epoch = ceil_div(loader.batches, config.accumulation)
    else:
        updates_per_epoch = max(1, loader.batches // config.accumulation)

    if max_steps > 0:
        steps = max_steps
        max_epochs = ceil_div(max_steps, updates_per_epoch)
    else:
        # In floats, as upstream: 2.2 epochs of 25 updates come to 56.
        steps = math.ceil(config.num_train_epochs * updates_per_epoch)
        max_epochs = math.ceil(config.num_train_epochs)
    if max_steps == 0 and VersionBehavior.ZERO_IS_A_LIMIT in config.release:
        steps = 0
    return Totals(updates_per_epoch=updates_per_epoch, steps=steps, max_epochs=max_epochs)


def _validate_empty_loader(config: TrainerConfig, loader: Loader) -> None:
    if VersionBehavior.COUNTS_SHORT_WINDOW not in config.release:
        raise NotModelled(
            f"the loader has no batch, and what {config.release} then does "
            "depends on its Accelerate."
        )
    if config.max_steps <= 0:
        fix = "use dataloader_drop_last=False, or a smaller batch"
        if not loader.dataset_size:
            fix = "give the Trainer some data"
        problem = f"{loader.dataset_size:,} samples make no batch of {loader.samples_per_batch:,}"
        raise argument_error(config.args, BATCH, f"{problem}; {fix}")


def lay_out_epochs(
    config: TrainerConfig, loader: Loader, totals: Totals, *, start: int, global_step: int
) -> EpochLayout:
    """The Trainer finds its place in the data from the global step alone."""
    first_epoch, updates_done = divmod(global_step, totals.updates_per_epoch)
    skipped = 0 if config.ignore_data_skip else updates_done * config.accumulation
    batches_per_epoch = _batches_per_epoch(config, loader)
    remaining = max(0, loader.batches - skipped)
    return EpochLayout(
        start=start,
        first_epoch=first_epoch,
        skipped_batches=skipped,
        first_epoch_batches=min(batches_per_epoch, remaining),
        batches_per_epoch=batches_per_epoch,
    )


def _batches_per_epoch(config: TrainerConfig, loader: Loader) -> int:
    """All of the loader's batches, except in the releases that lose some of the last window."""
    if not config.sized or VersionBehavior.LAST_WINDOW_FROM_SAMPLES not in config.release:
        return loader.batches
    accumulation = config.accumulation
    in_full_windows = loader.batches - loader.batches % accumulation
    in_last_window = loader.dataset_size % accumulation or accumulation
    return min(loader.batches, in_full_windows + in_last_window)


def last_batch_updates(config: TrainerConfig, loader: Loader) -> bool:
    """Whether the last batch of a whole epoch forces an update."""
    if not config.sized:
        return VersionBehavior.STREAM_LAST_BATCH_UPDATES in config.release
    if _batches_per_epoch(config, loader) < loader.batches:
        return False  # it is never reached
    is_one_window = loader.batches <= config.accumulation
    return is_one_window or VersionBehavior.LAST_BATCH_UPDATES in config.release


def update_ticks(config: TrainerConfig, loader: Loader, layout: EpochLayout) -> Points:
    """The batches after the layout's start that an update follows."""
    accumulation = config.accumulation
    batches = layout.batches_per_epoch
    flush = last_batch_updates(config, loader)
    if 0 < batches < accumulation and not flush:
        raise NotModelled(
            f"an epoch runs {batches:,} of the {accumulation:,} batches of a window, and in "
            f"{config.release} it can then end with no update, even for ever; "
            f"use gradient_accumulation_steps={batches} or less."
        )
    if VersionBehavior.WINDOWS_CROSS_EPOCHS in config.release:
        return _updates_across_epochs(layout, accumulation, flush=flush)

    # Older releases count a resumed epoch's batches from 0, and so miss that the last is last.
    knows_position = VersionBehavior.RESUMES_IN_PLACE in config.release
    flush_first = flush and (knows_position or not layout.skipped_batches)
    first_epoch = pass_updates(
        layout.start, layout.first_epoch_batches, accumulation, flush=flush_first
    )
    later_epochs = repeat_passes(
        lambda start: pass_updates(start, batches, accumulation, flush=flush),
        layout.first_epoch_end,
        batches,
    )
    return splice([(layout.start, first_epoch), (layout.first_epoch_end, later_epochs)])


def _updates_across_epochs(layout: EpochLayout, accumulation: int, *, flush: bool) -> Points:
    """One counter spans the call. With `flush`, epoch ends update too, and do not reset it."""
    start = layout.start
    if not flush:
        return Stride(accumulation, start + accumulation)
    gaps = (accumulation, layout.batches_per_epoch)
    period = lcm(*gaps)
    in_one_period = [Stride(gap, start + gap, period // gap) for gap in gaps]
    return Tile(union(in_one_period, start + period), start, period)
