"""One launch of the Trainer: where it starts and stops, its events and its learning rate."""

from __future__ import annotations

import attrs

from stepcalc.frameworks.kit import Rule, every_nth
from stepcalc.frameworks.torchtitan._arguments import LOG_FREQ
from stepcalc.frameworks.torchtitan._scheduler import Scheduler, build_scheduler
from stepcalc.frameworks.torchtitan._settings import Settings
from stepcalc.model.event_names import optimizer_event
from stepcalc.planning.clock import FIRST_OPTIMIZER
from stepcalc.planning.rates import Segment, rescaled
from stepcalc.points import NOTHING, Points, ceil_div, each_tick, only, splice


@attrs.frozen(kw_only=True)
class Start:
    """What a launch has loaded. The defaults are those of a new run.

    Attributes:
        step: The updates that are done.
        tick: The batches that are done.
        samples_read: The loader's position.
        scheduler_count: The scheduler's own steps.
        peak_lr: The scheduler's base rate, if it is the checkpoint's and not the config's.
        stored_lr: The rate in the optimizer, which the first update uses.
        oldest_save: The tick of the oldest checkpoint that is left in the folder.
    """

    step: int = 0
    tick: int = 0
    samples_read: int = 0
    scheduler_count: int = 0
    peak_lr: float | None = None
    stored_lr: float | None = None
    oldest_save: int = 0


@attrs.frozen(kw_only=True)
class TrainCall:
    """One launch, which stops after update `stop_step`."""

    settings: Settings
    start: Start
    scheduler: Scheduler
    stop_step: int

    @property
    def end_tick(self) -> int:
        return self.tick_of(self.stop_step)

    @property
    def runs_out_of_data(self) -> bool:
        return self.stop_step < self.settings.steps

    def tick_of(self, step: int) -> int:
        return self.start.tick + (step - self.start.step) * self.settings.batch.accumulation

    def scheduler_count(self, step: int) -> int:
        return self.start.scheduler_count + step - self.start.step


def build_call(settings: Settings, start: Start) -> TrainCall:
    peak = settings.args[settings.release.lr] if start.peak_lr is None else start.peak_lr
    stop_step = max(start.step, settings.steps)
    samples_left = _samples_left(settings, start)
    if samples_left is not None:  # a step that cannot draw all of its batches is dropped whole
        batches_left = ceil_div(samples_left, settings.batch.micro)
        stop_step = min(stop_step, start.step + batches_left // settings.batch.accumulation)

    scheduler = build_scheduler(settings, peak)
    call = TrainCall(settings=settings, start=start, scheduler=scheduler, stop_step=stop_step)
    if stop_step > start.step and scheduler.crashes_by(call.scheduler_count(stop_step)):
        problem = (
            f"with no decay, {settings.release} crashes in the step after its schedule ends; "
            "leave it out"
        )
        raise settings.error(settings.scheduler_key("total_steps"), problem)
    return call


def _samples_left(settings: Settings, start: Start) -> int | None:
    if settings.repeats_data or settings.dataset_size is None:
        return None
    return max(0, settings.dataset_size - start.samples_read)


def sample_counter(call: TrainCall, weight: int = 1) -> Points:
    """The samples of this launch, each counted `weight` times. The last batch may be short."""
    batch = call.settings.batch
    per_batch = batch.micro * batch.replicas
    first = call.start.tick
    full_batches = each_tick(per_batch * weight, first)
    samples_left = _samples_left(call.settings, call.start)
    if samples_left is None or samples_left % per_batch == 0:
        return full_batches
    last_full = first + samples_left // per_batch
    short_batch = only(last_full + 1, samples_left % per_batch * weight)
    return splice([(first, full_batches), (last_full, short_batch)])


def launch_rules(call: TrainCall, updates: Points) -> list[Rule]:
    """The launch's own events, in the order of their firing."""
    settings = call.settings
    release = settings.release

    def every(interval: int, *also_steps: int) -> Points:
        ticks = every_nth(updates, interval)
        for step in also_steps:
            if step > call.start.step:
                tick = call.tick_of(step)
                ticks = splice([(0, ticks), (tick - 1, only(tick)), (tick, ticks)])
        return ticks.within(call.start.tick, call.end_tick)

    saves = NOTHING
    if settings.saves:
        first_step = 1 if settings.checkpoint("enable_first_step_checkpoint") else 0
        saves = every(settings.checkpoint("interval"), first_step, settings.steps)
    validations = NOTHING
    if settings.args[release.validates]:
        validations = every(settings.args[f"{release.validation}.freq"], 1)
    return [
        Rule(optimizer_event(FIRST_OPTIMIZER), every(1), label=updates),
        Rule("log", every(settings.args[LOG_FREQ], 1), label=updates),
        Rule("checkpoint", saves, label=updates),
        Rule("validation", validations, label=updates),
    ]


def lr_segments(call: TrainCall) -> list[Segment]:
    """The learning rate over the run's updates, from the launch's start."""
    start = call.start
    segments = call.scheduler.segments()
    if start.stored_lr is None:
        return segments
    later = rescaled(segments, start.scheduler_count + 1, start.step + 1, factor=1)
    return [Segment(start.step, start.stored_lr), *later]


def oldest_save_left(call: TrainCall, saves: Points, tick: int) -> int:
    """The tick before which every checkpoint has been deleted."""
    settings = call.settings
    keep = settings.checkpoint("keep_latest_k")
    if not settings.release.purges_at_last_save and not call.runs_out_of_data:
        tick = min(tick, call.end_tick - 1)
    count = saves.count(tick)
    has_purged = keep and count > saves.count(call.start.tick)
    if not has_purged or count <= keep:
        return call.start.oldest_save
    return max(call.start.oldest_save, int(saves.nth(count - keep + 1)))
