"""The arithmetic of one `train()` call: its totals, the epochs that it runs and where it updates."""

from __future__ import annotations

import math

import attrs

from stepcalc._math.periodic import union
from stepcalc.errors import NotModelled
from stepcalc.frameworks._hf.loading import Loader, loader_of, repeated, windows
from stepcalc.frameworks._hf.schedulers import Schedule
from stepcalc.frameworks.transformers._arguments import BATCH
from stepcalc.frameworks.transformers._settings import Job
from stepcalc.frameworks.transformers._versions import Trait
from stepcalc.model.fields import FrozenMap
from stepcalc.planning.epochs import Epochs
from stepcalc.planning.rates import Segment, rescaled
from stepcalc.points import LIMIT, NOTHING, Points, Stride, Tile, ceil_div, lcm, only, splice


@attrs.frozen
class Saved:
    """What a checkpoint hands to the next call. The defaults are a fresh start.

    `rates` is the scheduler's peak and the optimizer's current rate, or None if neither was saved.
    """

    at: int = 0
    step: int = 0
    epoch: float = 0.0
    intervals: FrozenMap[str, int] | None = None
    batch_size: int | None = None
    rates: tuple[float, float] | None = None
    scheduler_steps: int = 0


@attrs.frozen
class Call:
    """A call from tick `saved.at` to tick `end`. Its attributes follow from the job and the checkpoint.

    The Trainer expects `total` updates, `per_epoch` an epoch, within `epoch_limit` epochs. It enters
    `first_epoch`, skips `skipped` batches, runs `first_batches` there and `batches` in each later epoch.
    """

    job: Job
    saved: Saved
    batch_size: int
    loader: Loader
    per_epoch: int
    total: int
    epoch_limit: int
    first_epoch: int
    skipped: int
    first_batches: int
    batches: int
    updates: Points = attrs.field(eq=False)
    end: int = 0
    empty_epochs: int = 0  # those entered before the first batch

    @property
    def global_size(self) -> int:
        return self.loader.width * self.job.accumulation

    @property
    def last_step(self) -> int:
        return int(self.updates.count(self.end))

    @property
    def reaches_total(self) -> bool:
        """Whether the call ends on a stopping update, rather than by running out of epochs."""
        return self.last_step >= max(self.total, self.saved.step + 1)

    @property
    def intervals(self) -> FrozenMap[str, int]:
        return self.saved.intervals or self.job.intervals(self.total)

    @property
    def schedule(self) -> Schedule:
        return self.job.schedule(self.total)

    @property
    def saved_batch_size(self) -> int:
        """What this call's checkpoints record: a resumed state keeps the size of the first run."""
        return self.saved.batch_size or self.batch_size

    @property
    def peak(self) -> float:
        return self.saved.rates[0] if self.saved.rates else float(self.job.args["learning_rate"])

    @property
    def curve(self) -> list[Segment]:
        """The scheduler's rates over the global step, which it trails if it was not restored."""
        return rescaled(
            self.schedule.legs(self.peak), 0, self.saved.step - self.saved.scheduler_steps, 1
        )

    @property
    def first_end(self) -> int:
        return self.saved.at + self.first_batches

    def samples(self) -> Points:
        first = self.loader.samples(self.saved.at - self.skipped)
        return splice(
            [
                (self.saved.at, first),
                (self.first_end, repeated(self.loader.samples, self.first_end, self.batches)),
            ]
        )

    def epochs(self) -> Epochs | None:
        opening = [(self.saved.at - self.skipped, self.first_epoch)] if self.first_batches else []
        return (
            Epochs([*opening, (self.first_end, self.first_epoch + 1)], self.batches)
            if self.batches
            else None
        )

    def epoch_ends(self) -> Points:
        """The last batch of each epoch that has one. The end of the call ends its epoch too."""
        if self.end == self.saved.at:
            return NOTHING
        return splice(
            [(self.saved.at, Stride(self.batches, self.first_end)), (self.end - 1, only(self.end))]
        )

    def end_of_epoch(self, epoch: int) -> int:
        later = epoch - self.first_epoch
        return min(self.end, self.first_end + later * self.batches) if later >= 0 else self.saved.at

    def place(self, tick: int) -> tuple[int, int]:
        """The epoch of the batch at this tick, and how many of its loader's batches are behind."""
        if tick <= self.first_end or not self.batches:
            return self.first_epoch, self.skipped + tick - self.saved.at
        later, done = divmod(tick - self.first_end - 1, self.batches)
        return self.first_epoch + 1 + later, done + 1

    def next_sample(self, tick: int) -> tuple[int, int]:
        """The epoch and the sample with which the loader goes on after this tick."""
        epoch, done = self.place(tick)
        finished = tick == self.first_end if epoch == self.first_epoch else done == self.batches
        return (epoch + 1, 0) if finished else (epoch, self.loader.read(done))

    def state_epoch(self, tick: int) -> float:
        """`state.epoch`, which only updates set. A stream's epoch is taken to be as long as the run."""
        update = self.updates.latest(tick)
        if update <= self.saved.at:
            return self.saved.epoch
        epoch, done = self.place(update)
        return epoch + done / (
            self.loader.batches if self.job.sized else self.total * self.job.accumulation
        )


def call_of(job: Job, saved: Saved = Saved(), earlier: Points = NOTHING) -> Call:
    """`earlier` counts the updates up to the checkpoint."""
    size = (
        saved.batch_size
        if saved.batch_size and Trait.BATCH_FROM_CHECKPOINT in job.release
        else job.args[BATCH]
    )
    loader = _loader(job, size)
    per_epoch, total, epoch_limit = _totals(job, loader)
    first_epoch, done = divmod(saved.step, per_epoch)
    skipped = 0 if job.args["ignore_data_skip"] else done * job.accumulation
    batches = _batches_run(job, loader)
    first_batches = max(0, min(batches, loader.batches - skipped))
    updates = splice(
        [
            (-1, earlier),
            (saved.at, _updates(job, loader, saved.at, skipped, first_batches, batches)),
        ]
    )
    totals = per_epoch, total, epoch_limit
    call = Call(
        job, saved, size, loader, *totals, first_epoch, skipped, first_batches, batches, updates
    )
    call = _ended(call)
    _refuse_crash(call)
    return call


def _loader(job: Job, batch_size: int) -> Loader:
    size, processes, drop_last = job.dataset_size, job.world_size, job.args["dataloader_drop_last"]
    width = batch_size * processes
    if size is None or not job.sized:  # the Trainer passes no drop_last to a stream's loader
        return loader_of(LIMIT if size is None else size, width, drop_last=False, pad_to=processes)
    if Trait.PREPARED_LOADER not in job.release:  # the samples are padded first, and batched after
        padded = loader_of(size + -size % processes, width, drop_last=drop_last, pad_to=1)
        return attrs.evolve(padded, size=size)
    return loader_of(size, width, drop_last=drop_last, pad_to=width if processes > 1 else 1)


def _totals(job: Job, loader: Loader) -> tuple[int, int, int]:
    """The updates an epoch, the updates in all and the most epochs, as the Trainer works them out."""
    limit, epochs = job.args["max_steps"], job.args["num_train_epochs"]
    if job.sized and not loader.batches and Trait.COUNTS_TAIL not in job.release:
        raise NotModelled(
            f"the loader has no batch, and what {job.release} then does depends on its Accelerate."
        )
    if not job.sized or not loader.batches:
        if limit <= 0:
            fix = (
                "use dataloader_drop_last=False, or a smaller batch"
                if loader.size
                else "give the Trainer some data"
            )
            raise job.error(
                BATCH, f"{loader.size:,} samples make no batch of {loader.width:,}; {fix}"
            )
        return limit, limit, LIMIT
    tail = Trait.COUNTS_TAIL in job.release and loader.batches % job.accumulation > 0
    per_epoch = max(1, loader.batches // job.accumulation + tail)
    if limit > 0:
        return per_epoch, limit, ceil_div(limit, per_epoch)
    total = (
        0 if limit == 0 and Trait.ZERO_IS_A_LIMIT in job.release else math.ceil(epochs * per_epoch)
    )
    return per_epoch, total, math.ceil(epochs)


def _batches_run(job: Job, loader: Loader) -> int:
    if not job.sized or Trait.TAIL_FROM_SAMPLES not in job.release:
        return loader.batches
    k = job.accumulation
    return min(loader.batches, loader.batches // k * k + (loader.size % k or k))


def closes_tail(job: Job, loader: Loader) -> bool:
    """Whether the last batch of a whole epoch forces an update."""
    if not job.sized:
        return Trait.STREAM_TAIL_UPDATES in job.release
    is_reached = _batches_run(job, loader) == loader.batches
    return is_reached and (Trait.TAIL_UPDATES in job.release or loader.batches <= job.accumulation)


def _updates(
    job: Job, loader: Loader, start: int, skipped: int, first_batches: int, batches: int
) -> Points:
    k, flush = job.accumulation, closes_tail(job, loader)
    if 0 < batches < k and not flush:
        raise NotModelled(
            f"an epoch runs {batches:,} of the {k:,} batches of a window, and in {job.release} it can then end "
            f"with no update, even for ever; use gradient_accumulation_steps={batches} or less."
        )
    if Trait.WINDOWS_CROSS_EPOCHS in job.release:
        if not flush:
            return Stride(k, start + k)
        period = lcm(k, batches)
        strides = [Stride(step, start + step, period // step) for step in (k, batches)]
        return Tile(union(strides, start + period), start, period)
    first = windows(
        start,
        first_batches,
        k,
        flush=flush and (not skipped or Trait.RESUMES_IN_PLACE in job.release),
    )
    later = repeated(
        lambda tick: windows(tick, batches, k, flush=flush), start + first_batches, batches
    )
    return splice([(start, first), (start + first_batches, later)])


def _ended(call: Call) -> Call:
    """The call with its end. The Trainer looks at its total only after an update, and stops at an empty epoch."""
    start, later = call.saved.at, call.epoch_limit - call.first_epoch - 1
    if later < 0:
        return attrs.evolve(call, end=start)
    empty = int(not call.first_batches)
    if empty and not (call.skipped and Trait.RESUMES_IN_PLACE in call.job.release):
        return attrs.evolve(call, end=start, empty_epochs=1)
    stop = call.updates.first_tick_at(max(call.total, call.saved.step + 1))
    end = min(stop, call.first_end + later * call.batches)
    return attrs.evolve(call, end=end, empty_epochs=empty + (not call.batches))


def _refuse_crash(call: Call) -> None:
    job, made = call.job, call.last_step - call.saved.step
    call.schedule.refuse_crash(call.saved.scheduler_steps + 1, call.saved.scheduler_steps + made)
    for kind in ("logging", "eval"):
        if made and job.strategy(kind) == "steps" and not call.intervals[kind]:
            fix = f"use {kind}_strategy='epoch', or a count of steps in a run that starts afresh"
            raise job.error(
                f"{kind}_steps", f"it comes to 0 steps, and the Trainer divides by it; {fix}"
            )
    if not call.total and not call.epoch_limit and Trait.COUNTS_TAIL not in job.release:
        raise NotModelled(f"num_train_epochs=0: {job.release} may divide by its 0 steps.")
    if not job.sized and job.args["dataloader_num_workers"] > 1 and call.end >= call.first_end:
        raise NotModelled(
            "dataloader_num_workers: the run reaches the end of the stream, where each worker has a short batch "
            "of its own; leave it out to plan for one reader."
        )
