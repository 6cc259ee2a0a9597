"""A naive run that can be resumed with changes: the oracle for `sc.resume`.

The past is a list of rows that never changes, and the rest is read again under the new settings.
Whatever a fresh run would also do comes from the simulator. Like the simulator, this imports
nothing from stepcalc.
"""

from fractions import Fraction

import attrs

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.reading import read_rows
from tests.helpers.simulator.rows import FIRST_ROW, ROWS, TooFar, position_fields

_LONGEST_RUN = ROWS // 2  # so that there are rows for what lies after its end


@attrs.frozen
class Goal:
    """The run ends when the counter `unit` reaches `value`."""

    unit: str
    value: Fraction


class RunModel:
    """A whole run, as it stands at its start or after a resume.

    Attributes:
        now: The tick of the resume, or 0.
        end: The run's last tick.
        goal: What ends the run. After a new batch, that is no longer its `length`.
        counters: The counters of the run.
        extended: The counters as if it never ended.
        rows: The rows from tick 0 to the end.
        is_past_goal: Whether the resume came after the goal.
        ends_epoch_now: Whether the change left no batch in the epoch that it interrupted.
    """

    def __init__(self, run, past=(FIRST_ROW,), goal=None):
        self.run = run
        self.now = len(past) - 1
        self.goal = goal or Goal(run.length.unit, run.length.value)
        rows = read_rows(run, past)
        self.extended = Counters(run, rows, ROWS, flush=False)

        goal_tick = self._goal_tick()
        if goal_tick > _LONGEST_RUN:
            raise TooFar
        self.end = max(self.now, goal_tick)
        self.counters = Counters(run, rows, self.end, flush=True)
        self.rows = self.counters.rows[: self.end + 1]
        self.is_past_goal = goal_tick < self.now
        self.ends_epoch_now = rows[self.now]["epoch"] > past[-1]["epoch"]

    def _goal_tick(self):
        if self.goal.unit == "data_position" and self.run.data.samples:
            tick = min(ROWS, self.extended.first_tick_at(self.goal.unit, self.goal.value))
            row = self.extended.rows[tick]
            if row["batch_in_epoch"] == 0 and row["data_reached"] <= self.goal.value:
                return tick  # it ends with that epoch, as a length in whole epochs does
        return self.extended.tick_that_ends(self.goal.unit, self.goal.value)

    def resume(self, now, *, batch=None, length=None, keep="samples"):
        """The model after a resume at tick `now` with these arguments of `sc.resume`."""
        run = self.run
        if batch is not None:
            run = attrs.evolve(run, batch=batch)
        goal = self.goal
        if length is not None:
            goal = Goal(length.unit, length.value)
        elif run.batch != self.run.batch:
            goal = self._goal_under_new_batch(keep)
        return RunModel(run, self.rows[: now + 1], goal)

    def _goal_under_new_batch(self, keep):
        if keep == "updates":
            return Goal("updates", self.rows[-1]["updates"])
        if self.goal.unit == "data_position":
            return self.goal  # an earlier one stands, or roundings would add up
        return Goal("data_position", self.rows[-1]["data_position"])

    @property
    def remaining_ticks(self):
        """The ticks from the resume to the end, both included."""
        return range(self.now, self.end + 1)

    def updates(self, after=0, until=None):
        """The ticks of the updates after one tick, up to another or to the end."""
        if until is None:
            until = self.end
        rows = self.counters.rows
        return [tick for tick in range(after + 1, until + 1) if rows[tick]["is_update"]]

    def position(self, tick):
        return position_fields(self.run, self.rows[tick])

    def epoch_end(self, epoch):
        """The tick at which this epoch ends, even if the run ends before it."""
        return self.extended.first_tick_at("epoch", epoch + 1)

    def moved(self, old_tick, amount):
        """Where an amount falls that fell at `old_tick` before the resume."""
        if old_tick <= self.now:
            return old_tick  # it has happened
        tick = self.counters.when(amount)
        if tick > self.now:
            return tick
        # It is overdue, so it happens at the first chance.
        if self.ends_epoch_now:
            return self.now
        return min(self.updates(after=self.now), default=self.end)
