"""One `train()` call: where it starts, where it updates and where it ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import attrs

from stepcalc.errors import NotModelled
from stepcalc.frameworks._hf.schedulers import HFScheduler
from stepcalc.frameworks.kit import Loader
from stepcalc.frameworks.transformers._arguments import argument_error
from stepcalc.frameworks.transformers._batches import (
    EpochLayout,
    Totals,
    build_loader,
    count_totals,
    lay_out_epochs,
    update_ticks,
)
from stepcalc.frameworks.transformers._deepspeed import EngineScheduler, engine_scheduler
from stepcalc.frameworks.transformers._settings import TrainerConfig
from stepcalc.frameworks.transformers._versions import VersionBehavior
from stepcalc.planning.rates import Segment, rescaled
from stepcalc.points import NOTHING, Points, Stride, only, splice


class DataPosition(NamedTuple):
    """A sample's place in the data. Both numbers count from 0."""

    epoch: int
    sample: int


@attrs.frozen(kw_only=True, repr=False)
class SchedulerState:
    """What a checkpoint restores of the scheduler and the optimizer.

    Attributes:
        scheduler: The one that was saved. Only some classes bring back their own settings.
        steps: The steps that the scheduler has made.
        peak_lr: The scheduler's base learning rate.
        current_lr: The learning rate in the optimizer, which the next update uses.
    """

    scheduler: HFScheduler
    steps: int
    peak_lr: float
    current_lr: float


@attrs.frozen(kw_only=True, repr=False)
class CheckpointState:
    """What a checkpoint hands to the next call. The defaults are a fresh start.

    Attributes:
        tick: The batches run before it, in all earlier calls.
        global_step: Its `state.global_step`.
        epoch: Its `state.epoch`.
        intervals: Each event's interval in steps, which overrides the arguments.
        batch_size: Its `state.train_batch_size`.
        scheduler: None if only the weights were saved.
    """

    tick: int = 0
    global_step: int = 0
    epoch: float = 0.0
    intervals: Mapping[str, int] | None = None
    batch_size: int | None = None
    scheduler: SchedulerState | None = None


FRESH_START = CheckpointState()


@attrs.frozen(kw_only=True, repr=False)
class TrainCall:
    """One call of `train()`, on the clock of any calls before it. `build_call` works it out.

    Attributes:
        config: Its settings.
        checkpoint: What it starts from.
        batch_size: The samples in a batch on one device, which a checkpoint may override.
        loader: One pass over the data.
        totals: What the Trainer expects of the run.
        layout: Its epochs.
        updates: The ticks of the updates, those of earlier calls included.
        end: The tick at which it returns.
        empty_epochs: The epochs that it enters and ends before its first batch.
    """

    config: TrainerConfig
    checkpoint: CheckpointState
    batch_size: int
    loader: Loader
    totals: Totals
    layout: EpochLayout
    updates: Points = attrs.field(eq=False)
    end: int
    empty_epochs: int

    @property
    def start(self) -> int:
        return self.checkpoint.tick

    @property
    def start_step(self) -> int:
        return self.checkpoint.global_step

    @property
    def last_step(self) -> int:
        return int(self.updates.count(self.end))

    @property
    def updates_made(self) -> int:
        return self.last_step - self.start_step

    @property
    def is_resumed(self) -> bool:
        return self.checkpoint != FRESH_START

    @property
    def reaches_total(self) -> bool:
        """Whether an update stops the call, before it runs out of epochs."""
        return self.updates_made > 0 and self.last_step >= self.totals.steps

    @property
    def finishes_an_epoch(self) -> bool:
        """Whether the call runs the last batch of some epoch."""
        layout = self.layout
        if layout.first_epoch_batches:
            return self.end >= layout.first_epoch_end
        return self.end >= layout.epoch_end(layout.first_epoch + 1)

    @property
    def global_batch_size(self) -> int:
        return self.loader.samples_per_batch * self.config.accumulation

    @property
    def intervals(self) -> Mapping[str, int]:
        """Each event's interval in steps."""
        return self.checkpoint.intervals or self.config.intervals(self.totals.steps)

    @property
    def recorded_batch_size(self) -> int:
        """What this call's checkpoints record: a resumed state keeps the size of the first run."""
        return self.checkpoint.batch_size or self.batch_size

    @property
    def scheduler(self) -> HFScheduler:
        config = self.config
        built = config.scheduler(self.totals.steps)
        if config.engine_scheduler is not None:
            return engine_scheduler(config.engine_scheduler, built, config.args["learning_rate"])
        restored = self.checkpoint.scheduler
        saved = restored.scheduler if restored else None
        return config.wrapper.scheduler(built, saved)

    @property
    def peak_lr(self) -> float:
        scheduler = self.scheduler
        if isinstance(scheduler, EngineScheduler):
            return scheduler.peak_lr
        restored = self.checkpoint.scheduler
        return restored.peak_lr if restored else self.config.learning_rate

    @property
    def lr_curve(self) -> list[Segment]:
        """The scheduler's learning rates, over the global step."""
        segments = self.scheduler.segments(self.peak_lr)
        return rescaled(segments, 0, self._scheduler_lag, factor=1)

    @property
    def _scheduler_lag(self) -> int:
        """A scheduler that was not restored starts again, and so trails the global step."""
        restored = self.checkpoint.scheduler
        return self.start_step - (restored.steps if restored else 0)

    def scheduler_steps_at(self, global_step: int) -> int:
        return global_step - self._scheduler_lag

    def epoch_ends(self) -> Points:
        """The last batch of each epoch that has one. The end of the call ends its epoch too."""
        if self.end == self.start:
            return NOTHING
        whole_epochs = Stride(self.layout.batches_per_epoch, self.layout.first_epoch_end)
        return splice([(self.start, whole_epochs), (self.end - 1, only(self.end))])

    def data_position(self, tick: int) -> DataPosition:
        """Where the loader goes on after this tick."""
        epoch, batches_done = self.layout.locate(tick)
        if tick == self.layout.epoch_end(epoch):
            return DataPosition(epoch + 1, 0)
        return DataPosition(epoch, self.loader.samples_read(batches_done))

    def state_epoch(self, tick: int) -> float:
        """The value of `state.epoch`, which only an update sets."""
        last_update = self.updates.latest(tick)
        if last_update <= self.start:
            return self.checkpoint.epoch
        epoch, batches_done = self.layout.locate(last_update)
        if self.config.sized:
            return epoch + batches_done / self.loader.batches
        # The Trainer takes a stream's epoch to be as long as the whole run.
        return epoch + batches_done / (self.totals.steps * self.config.accumulation)


def build_call(
    config: TrainerConfig,
    checkpoint: CheckpointState = FRESH_START,
    earlier_updates: Points = NOTHING,
) -> TrainCall:
    """Work out a call. `earlier_updates` are those up to the checkpoint."""
    batch_size = config.batch_size
    if checkpoint.batch_size and VersionBehavior.BATCH_FROM_CHECKPOINT in config.release:
        batch_size = checkpoint.batch_size
    loader = build_loader(config, batch_size)
    totals = count_totals(config, loader)
    layout = lay_out_epochs(
        config, loader, totals, start=checkpoint.tick, global_step=checkpoint.global_step
    )
    new_updates = update_ticks(config, loader, layout)
    updates = splice([(-1, earlier_updates), (checkpoint.tick, new_updates)])

    # The Trainer looks at its total only after an update, so it makes at least one.
    stopping_step = max(totals.steps, checkpoint.global_step + 1)
    end, empty_epochs = _find_end(
        config, layout, max_epochs=totals.max_epochs, stop=updates.first_tick_at(stopping_step)
    )
    call = TrainCall(
        config=config,
        checkpoint=checkpoint,
        batch_size=batch_size,
        loader=loader,
        totals=totals,
        layout=layout,
        updates=updates,
        end=end,
        empty_epochs=empty_epochs,
    )
    _validate_no_crash(call)
    _validate_modelled(call)
    return call


def _find_end(
    config: TrainerConfig, layout: EpochLayout, *, max_epochs: int, stop: int
) -> tuple[int, int]:
    """The tick at which the call ends, and how many empty epochs it starts with."""
    if layout.first_epoch >= max_epochs:
        return layout.start, 0
    empty_epochs = 0
    if not layout.first_epoch_batches:
        # An empty epoch stops the run, unless the Trainer knows that it skipped all of it.
        knows_position = VersionBehavior.RESUMES_IN_PLACE in config.release
        if not (layout.skipped_batches and knows_position):
            return layout.start, 1
        empty_epochs += 1
    if not layout.batches_per_epoch:
        empty_epochs += 1
    return min(stop, layout.epoch_end(max_epochs - 1)), empty_epochs


def _validate_no_crash(call: TrainCall) -> None:
    """Refuse a call in which the Trainer would divide by zero."""
    config = call.config
    call.scheduler.validate_steps(
        first=call.scheduler_steps_at(call.start_step + 1),
        last=call.scheduler_steps_at(call.last_step),
    )
    if not call.updates_made:
        return
    for trigger in (config.logging, config.evaluation):
        if trigger.strategy == "steps" and not call.intervals[trigger.event]:
            problem = (
                "it comes to 0 steps, and the Trainer divides by it; use "
                f"{trigger.strategy_argument}='epoch', or a count of steps in a run that starts "
                "afresh"
            )
            raise argument_error(config.args, trigger.interval_argument, problem)


def _validate_modelled(call: TrainCall) -> None:
    config = call.config
    restored = call.checkpoint.scheduler
    if restored and isinstance(restored.scheduler, EngineScheduler) != bool(
        config.engine_scheduler
    ):
        raise NotModelled(
            "deepspeed: one launch has DeepSpeed's scheduler and the other the Trainer's, "
            "and neither can load the other's state; keep the scheduler of the first run."
        )
    is_empty = not call.totals.steps and not call.totals.max_epochs
    if is_empty and VersionBehavior.COUNTS_SHORT_WINDOW not in config.release:
        raise NotModelled(f"num_train_epochs=0: {config.release} may divide by its 0 steps.")
    exhausts_stream = not config.sized and call.end >= call.layout.first_epoch_end
    if exhausts_stream and config.num_workers > 1:
        raise NotModelled(
            "dataloader_num_workers: the run reaches the end of the stream, where each worker has "
            "a short batch of its own; leave it out to plan for one reader."
        )
