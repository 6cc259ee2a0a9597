"""A whole run: where it ends, and every position, event and learning rate on the way."""

import collections
from typing import NamedTuple

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.learning_rates import OptimizerSchedule
from tests.helpers.simulator.reading import read_rows
from tests.helpers.simulator.rows import ROWS, TooFar, epoch_ends, position_fields


class NaiveEvent(NamedTuple):
    """The fields of an Event, in order."""

    name: str
    at: int
    step: int
    index: int


class Simulation:
    """What a plan of this run should say.

    Attributes:
        end: The run's last tick.
        positions: The fields of the Position at each tick.
        timeline: Every event, in order.
        lrs: For each optimizer that has a learning rate, the one in force at each tick.
    """

    def __init__(self, run):
        rows = read_rows(run)
        endless = Counters(run, rows, ROWS, flush=False)
        self.end = endless.tick_that_ends(run.length.unit, run.length.value)
        if self.end >= endless.never:
            raise TooFar
        counters = Counters(run, rows, self.end, flush=True)
        extended = Counters(run, rows, self.end, flush=False)
        self.positions = [position_fields(run, row) for row in counters.rows[: self.end + 1]]

        schedules = [
            OptimizerSchedule(optimizer, counters, extended) for optimizer in run.optimizers
        ]
        self.lrs = {
            schedule.optimizer.name: schedule.lrs
            for schedule in schedules
            if schedule.lrs is not None
        }
        self.timeline = list_events(
            counters,
            scheduler_events=_scheduler_events(schedules),
            other_events=_other_events(schedules, counters),
        )


def _scheduler_events(schedules):
    ticks = {}
    for schedule in schedules:
        ticks[f"scheduler/{schedule.optimizer.name}"] = schedule.scheduler_steps
    for schedule in schedules:
        if schedule.optimizer.swa:
            ticks["swa_scheduler"] = schedule.swa_scheduler_steps
    return ticks


def _other_events(schedules, counters):
    ticks = {}
    for schedule in schedules:
        if schedule.swa_averages:
            ticks["swa_average"] = schedule.swa_averages
            if schedule.optimizer.swa.batch_norm:
                ticks["swa_batch_norm"] = {counters.end}
    ticks["epoch_end"] = set(epoch_ends(counters.rows))
    for name, cadence in counters.run.events.items():
        ticks[name] = counters.fires(cadence)
    return ticks


def list_events(counters, *, scheduler_events, other_events):
    """The timeline. At one tick the optimizers come first, then these two mappings in order.

    Both map names to sets of ticks. A scheduler's event carries its own count as its step, and
    any other carries global_step.
    """
    timeline = []
    counts = collections.Counter()

    def add(name, tick, step):
        timeline.append(NaiveEvent(name=name, at=tick, step=step, index=counts[name]))
        counts[name] += 1

    for tick in range(counters.end + 1):
        for name, global_step in _optimizer_steps_at(counters, tick):
            add(f"optimizer/{name}", tick, global_step)
        for name, ticks in scheduler_events.items():
            if tick in ticks:
                add(name, tick, counts[name] + 1)
        for name, ticks in other_events.items():
            if tick in ticks:
                add(name, tick, counters.rows[tick]["steps"])
    return timeline


def _optimizer_steps_at(counters, tick):
    """Yield the optimizer's name, and global_step just after it, for each step at this tick."""
    if tick == 0:
        return
    if counters.counted_optimizers:
        global_step = counters.rows[tick - 1]["steps"]
    else:
        global_step = counters.rows[tick]["updates"]
    for optimizer in counters.run.optimizers:
        if tick not in counters.step_ticks[optimizer.name]:
            continue
        for _ in range(optimizer.repeats):
            if optimizer.name in counters.counted_optimizers:
                global_step += 1
            yield optimizer.name, global_step
