"""A naive run that can be resumed with changes: the oracle for `sc.resume`.

The past is a list of rows that never changes, and the rest is read again under the new settings.
Whatever a fresh run would also do comes from the simulator. Like the simulator, this imports
nothing from stepcalc.
"""

from fractions import Fraction

import attrs

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.curves import ENDLESS_KINDS, one_cycle_peak, resolve_curve
from tests.helpers.simulator.learning_rates import is_scheduler, scheduler_ticks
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


class LRModel:
    """A number or a Scheduler of the optimizer "model", which takes over at tick `start`.

    Attributes:
        step_ticks: The ticks at which the scheduler steps.
    """

    def __init__(self, model, lr, start):
        self.lr = lr
        self.start = start
        self.step_ticks = set()
        if not is_scheduler(lr):
            return
        curve = self._resolve(model)
        self._unit = curve.axis.unit
        self._lr_at_value = curve.lr
        self._end = curve.axis.final_value
        self._warmup_end = curve.parts[0].warmup_end
        if lr.curve.kind == "one_cycle":  # its rise is its warm-up
            start_value = curve.parts[0].start
            self._warmup_end = one_cycle_peak(lr.curve, self._unit, start_value, self._end)
        self._ends_with_run = self._would_end_with(model)
        self._update_step_ticks(model)

    def lr_at(self, model, tick):
        if not is_scheduler(self.lr):
            return self.lr
        steps_so_far = [step for step in self.step_ticks if step <= tick]
        last_step = max(steps_so_far, default=self.start)
        return self._lr_at_value(model.rows[last_step][self._unit])

    def resume(self, model):
        """Go on in the run that a resume has made."""
        if not is_scheduler(self.lr):
            return
        self._update_step_ticks(model)
        if not self._would_end_with(model):
            self._ends_with_run = False  # and a later resume does not bring that back
        if self._ends_with_run:
            self._move_end(model)

    def _resolve(self, model):
        return resolve_curve(
            self.lr.curve,
            optimizer="model",
            start_tick=self.start,
            counters=model.counters,
            extended=model.extended,
        )

    def _would_end_with(self, model):
        """Whether the curve, laid out afresh in this run, ends exactly where the run does."""
        if "until" not in self.lr.curve.settings:
            return self.lr.curve.kind not in ENDLESS_KINDS
        curve = self._resolve(model)
        return curve.parts[-1].end == curve.axis.final_value

    def _update_step_ticks(self, model):
        past = {tick for tick in self.step_ticks if tick <= model.now}
        due = scheduler_ticks(model.counters, self.lr, "model")
        future = {tick for tick in due if tick > self.start and tick in model.remaining_ticks}
        self.step_ticks = past | future

    def _move_end(self, model):
        """Stretch what is left of the curve after its warm-up, so that it ends with the run."""
        now = model.rows[model.now][self._unit]
        new_end = model.rows[-1][self._unit]
        pivot = max(now, self._warmup_end)
        if new_end <= pivot:
            return
        if self._end > pivot:
            self._splice(pivot, new_end, source=self._lr_at_value, span=(pivot, self._end))
        elif now < self._warmup_end:
            # Nothing came after the warm-up, so take it from a run that was always this long.
            fresh = LRModel(model, self.lr, self.start)
            if fresh._warmup_end < new_end:
                decay = (fresh._warmup_end, new_end)
                self._splice(pivot, new_end, source=fresh._lr_at_value, span=decay)

    def _splice(self, pivot, new_end, *, source, span):
        """From `pivot` to `new_end`, follow this span of the function `source`."""
        earlier = self._lr_at_value
        span_start, span_end = span
        speed = Fraction(span_end - span_start, new_end - pivot)

        def lr_at_value(value):
            if value < pivot:
                return earlier(value)
            return source(span_start + (value - pivot) * speed)

        self._lr_at_value = lr_at_value
        self._end = new_end
