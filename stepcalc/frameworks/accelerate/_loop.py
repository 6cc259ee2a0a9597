"""The counters, events and learning rates of the loop."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

from stepcalc.frameworks import kit
from stepcalc.frameworks.accelerate._checks import SCHEDULER_EVENT
from stepcalc.frameworks.accelerate._explain import AccelerateOrigin
from stepcalc.frameworks.accelerate._settings import Settings
from stepcalc.frameworks.kit import Rule
from stepcalc.planning.clock import Clock
from stepcalc.planning.plan import Plan
from stepcalc.planning.rates import LRPhase, LRSchedule, rescaled
from stepcalc.points import ALL, NOTHING, Points, each_tick, only, pick, splice


def build_plan(settings: Settings, recipe: Callable[[], Plan]) -> Plan:
    max_steps = settings["max_train_steps"]
    clock = kit.make_clock(
        settings.loader,
        accumulation=settings.accumulation,
        flush=settings["sync_with_dataloader"],
        epochs=None if max_steps else settings["num_epochs"],
        steps=max_steps,
    )
    scheduler_steps: Points = ALL
    if settings.scheduler_follows_updates:
        scheduler_steps = pick(clock.updates, each_tick(settings.scheduler_stride))

    events = [Rule(SCHEDULER_EVENT, scheduler_steps, label=NOTHING, counts_itself=True)]
    if settings["checkpointing_steps"]:
        saves = _checkpoint_ticks(settings["checkpointing_steps"], clock)
        events.append(Rule("checkpoint", saves, label=clock.updates))
    events.append(Rule("epoch_end", kit.epoch_ends(clock), label=clock.updates))

    lr = _build_lr_schedule(settings, clock.updates, scheduler_steps.count(clock.end))
    return kit.build_plan(AccelerateOrigin(settings), clock, events, lr=lr, recipe=recipe)


def _checkpoint_ticks(interval: int | str, clock: Clock) -> Points:
    if isinstance(interval, int):
        return kit.every_nth(clock.updates, interval)
    if not clock.end:
        return NOTHING
    # The scripts also save after an epoch that max_train_steps cuts short.
    return splice([(0, kit.epoch_ends(clock)), (clock.end - 1, only(clock.end))])


def _build_lr_schedule(
    settings: Settings, updates: Points, scheduler_steps: int
) -> LRSchedule | None:
    scheduler = settings.scheduler
    if scheduler is None or settings.peak_lr is None:
        return None
    scheduler.validate_steps(0, scheduler_steps)
    segments = scheduler.segments(scheduler.lr)
    if not settings.scheduler_follows_updates:
        return LRSchedule(updates, [LRPhase(0, segments)])
    # Over updates, a learning rate follows from the step's number, which is the fast path.
    over_updates = rescaled(segments, 0, 0, factor=Fraction(1, settings.scheduler_stride))
    return LRSchedule(updates, [LRPhase(0, over_updates, updates, in_step=1)])
