"""Optimizer steps, and the tick at which an amount is reached."""

import math

from tests.helpers.simulator.cadences import firing_ticks


class Counters:
    """The rows of a run that ends at tick `end`, with the optimizers' steps added.

    The rows go on past the end. With `flush`, a window that is open at the end closes there. A
    search that finds nothing gives `never`, the tick after the last row.
    """

    def __init__(self, run, rows, end, flush):
        self.run = run
        self.end = end
        self.flush = flush
        self.last_tick = len(rows) - 1
        self.never = len(rows)
        self.unflushed_rows = rows
        self.rows = [dict(row) for row in rows]
        if flush and not self.rows[end]["is_update"]:
            self._close_last_window()

        self.step_ticks = {}
        for optimizer in run.optimizers:
            self._count_steps(optimizer)
        self.counted_optimizers = _counted_optimizers(run)
        self._count_global_steps()

    def _close_last_window(self):
        """Move the update that would have closed the open window back to the end."""
        planned_update = self.next_update(self.end)
        for tick in range(self.end, planned_update):
            self.rows[tick]["updates"] += 1
        self.rows[self.end]["is_update"] = True
        self.rows[planned_update]["is_update"] = False

    def _count_steps(self, optimizer):
        # An optimizer that is due before the first batch steps at the first update.
        ticks = {self.next_update(max(1, tick)) for tick in self.fires(optimizer.every)}
        self.step_ticks[optimizer.name] = ticks
        unit = f"{optimizer.name} steps"
        steps = 0
        for tick, row in enumerate(self.rows):
            if tick in ticks:
                steps += optimizer.repeats
            row[unit] = steps

    def _count_global_steps(self):
        units = [f"{name} steps" for name in self.counted_optimizers] or ["updates"]
        for row in self.rows:
            row["steps"] = sum(row[unit] for unit in units)

    @property
    def final_row(self):
        return self.rows[self.end]

    def next_update(self, tick):
        """The first update at or after this tick."""
        while tick <= self.last_tick and not self.rows[tick]["is_update"]:
            tick += 1
        return tick

    def previous_update(self, tick):
        """The last update before this tick, or 0."""
        tick -= 1
        while not self.rows[tick]["is_update"]:
            tick -= 1
        return tick

    def round_to_update(self, unit, tick):
        """Only an amount in batches can name a tick inside a window."""
        if unit == "batches":
            return tick
        return self.next_update(tick)

    def first_tick_at(self, unit, value, start=0):
        """The first tick from `start` on at which the counter has reached this value."""
        for tick in range(start, self.never):
            if self.rows[tick][unit] >= value:
                return tick
        return self.never

    def due_tick(self, unit, value, start=0):
        """The tick at which something happens that is due at this value of the counter."""
        return self.round_to_update(unit, self.first_tick_at(unit, value, start))

    def measure(self, amount, start=0, stop=None):
        """An amount's unit and size. A share is of what happens from `start` to `stop`."""
        if not amount.share:
            return amount.unit, amount.value
        if stop is None:
            stop = self.end
        unit = "updates" if amount.unit == "run" else amount.unit
        total = self.rows[stop][unit] - self.rows[start][unit]
        return unit, amount.value * total

    def when(self, amount, start=0, stop=None):
        """The tick at which this amount has passed since `start`."""
        unit, size = self.measure(amount, start, stop)
        return self.due_tick(unit, self.rows[start][unit] + size, start)

    def fires(self, cadence):
        """The set of ticks at which the cadence fires."""
        return firing_ticks(self, cadence)

    def tick_that_ends(self, unit, length):
        """Where a run of this length ends, under the run's `rounding`. It may be `never`."""
        rounds_up = self.run.rounding == "up"
        if unit == "batches":
            return math.ceil(length) if rounds_up else math.floor(length)
        if unit == "epochs" and length == int(length):
            return self.first_tick_at(unit, length)
        tick = self.due_tick(unit, length)
        if tick == self.never or rounds_up or self.rows[tick][unit] == length:
            return tick
        return self.previous_update(tick)


def _counted_optimizers(run):
    """The names of the optimizers whose steps make up global_step; none if it counts updates."""
    names = [optimizer.name for optimizer in run.optimizers]
    if run.global_step == "updates":
        return []
    if run.global_step == "all":
        return names
    if run.global_step == "last":
        return names[-1:]
    return list(run.global_step)
