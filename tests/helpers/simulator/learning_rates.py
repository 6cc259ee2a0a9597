"""When one optimizer's scheduler steps and SWA averages, and its learning rate at each tick."""

import math
from fractions import Fraction

from tests.helpers.simulator.curves import DECAY_SHAPES, Axis, resolve_curve
from tests.helpers.simulator.rows import kind


def is_scheduler(lr):
    return kind(lr) == "Scheduler"


def scheduler_ticks(counters, scheduler, optimizer):
    """The ticks at which a Scheduler is due: by its own cadence, or with the named optimizer."""
    if scheduler.every:
        return counters.fires(scheduler.every)
    return counters.step_ticks[optimizer]


def swa_average_ticks(counters, every, start):
    """`every` counts from the tick `start`, except that whole epochs fall on epoch ends."""
    unit, interval = counters.measure(every)
    ticks = set()
    if start > counters.end or interval == 0:
        return ticks
    threshold = counters.rows[start][unit]
    if unit == "epochs" and interval == int(interval):
        threshold = math.floor(threshold)
    while True:
        threshold += interval
        tick = counters.due_tick(unit, threshold)
        if tick > counters.end:
            return ticks
        ticks.add(tick)


class OptimizerSchedule:
    """What sets one optimizer's learning rate.

    Attributes:
        scheduler_steps: The ticks at which its scheduler steps, until SWA takes over.
        swa_scheduler_steps: The ticks at which SWA changes the learning rate.
        swa_averages: The ticks at which SWA averages.
        lrs: The learning rate in force at each tick, or None if the optimizer has none.
    """

    def __init__(self, optimizer, counters, extended):
        self.optimizer = optimizer
        self._counters = counters
        self._extended = extended
        self.scheduler_steps = set()
        self.swa_scheduler_steps = set()
        self.swa_averages = set()
        self.lrs = None

        swa_start = counters.never
        if optimizer.swa:
            swa_start = counters.when(optimizer.swa.start)
        if is_scheduler(optimizer.lr):
            due = scheduler_ticks(counters, optimizer.lr, optimizer.name)
            self.scheduler_steps = {tick for tick in due if tick <= swa_start}
            self.lrs = self._follow(optimizer.lr.curve, 0, self.scheduler_steps)
        elif optimizer.lr is not None:
            self.lrs = [optimizer.lr for _ in range(counters.end + 1)]
        if swa_start <= counters.end:
            self._start_swa(swa_start)

    def _start_swa(self, start):
        swa = self.optimizer.swa
        self.swa_averages = swa_average_ticks(self._counters, swa.every, start)
        if is_scheduler(swa.lr):
            due = scheduler_ticks(self._counters, swa.lr, self.optimizer.name)
            self.swa_scheduler_steps = {tick for tick in due if tick > start}
        else:
            self.swa_scheduler_steps = self.swa_averages

        if self.lrs is None:
            return
        if is_scheduler(swa.lr):
            self.lrs[start:] = self._follow(swa.lr.curve, start, self.swa_scheduler_steps)
        else:
            self.lrs[start:] = self._anneal(start, self.lrs[start])

    def _follow(self, curve, start, step_ticks):
        """The learning rates from tick `start` on. Each holds until the scheduler's next step."""
        resolved = resolve_curve(
            curve,
            optimizer=self.optimizer.name,
            start_tick=start,
            counters=self._counters,
            extended=self._extended,
        )
        lrs = []
        last_step = start
        for tick in range(start, self._counters.end + 1):
            if tick in step_ticks:
                last_step = tick
            lrs.append(resolved.lr(resolved.axis.value_at(last_step)))
        return lrs

    def _anneal(self, start, initial_lr):
        """The learning rates from tick `start` on, as they move to SWA's at each average."""
        swa = self.optimizer.swa
        lrs = []
        for tick in range(start, self._counters.end + 1):
            averages = [average for average in self.swa_averages if average <= tick]
            progress = min(1, self._anneal_progress(start, averages))
            lrs.append(swa.lr + (initial_lr - swa.lr) * DECAY_SHAPES[swa.shape](progress))
        return lrs

    def _anneal_progress(self, start, averages):
        """Averages are counted if `anneal` is in the unit of `every`, and otherwise that unit."""
        anneal = self.optimizer.swa.anneal
        every = self.optimizer.swa.every
        if anneal.unit == every.unit and anneal.share == every.share:
            done = len(averages) * every.value
            total = anneal.value
        else:
            unit, _ = self._counters.measure(anneal)
            axis = Axis(unit=unit, counters=self._counters, extended=self._extended)
            start_value = axis.value_at(start)
            done = axis.value_at(max(averages, default=start)) - start_value
            total = axis.value_after(anneal, start, start_value) - start_value
        if total == 0:
            return 1
        return Fraction(done, total)
