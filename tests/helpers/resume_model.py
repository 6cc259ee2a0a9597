"""A naive run that can be resumed with changes: the oracle for `sc.resume`.

The past is a list of rows that never changes, and the rest is read again under the new settings.
Whatever a fresh run would also do comes from the simulator. Like the simulator, this imports
nothing from stepcalc.
"""

from fractions import Fraction

import attrs

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.phases import batches_in, on_replicas, written_phases
from tests.helpers.simulator.reading import read_rows
from tests.helpers.simulator.rows import FIRST_ROW, ROWS, TooFar, position_fields

_LONGEST_RUN = ROWS // 2  # so that there are rows for what lies after its end


@attrs.frozen
class Goal:
    """The run ends when the counter `unit` reaches `value`."""

    unit: str
    value: Fraction
    replaces_length: bool = False  # a resume has kept the updates


class RunModel:
    """A whole run, as it stands at its start or after a resume.

    Attributes:
        run: The Run, with the last batch and the last length that were given.
        replicas: The replicas that its batch was moved to, or None.
        now: The tick of the resume, or 0.
        end: The run's last tick.
        goal: What ends the run. After a new batch, that is no longer its `length`.
        counters: The counters of the run.
        extended: The counters as if it never ended.
        rows: The rows from tick 0 to the end.
        is_past_goal: Whether the resume came after the goal.
        ends_epoch_now: Whether the change left no batch in the epoch that it interrupted.
    """

    def __init__(self, run, past=(FIRST_ROW,), goal=None, phases=None, replicas=None):
        self.run = run
        self.replicas = replicas
        self.now = len(past) - 1
        self.goal = goal or Goal(run.length.unit, run.length.value)
        rows = read_rows(run, past, phases=phases, replicas=replicas)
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

    def resume(self, now, *, batch=None, length=None, keep="samples", replicas=None):
        """The model after a resume at tick `now` with these arguments of `sc.resume`."""
        checkpoint = self.rows[now]
        past = self.rows[: now + 1]
        run = self.run
        goal = self.goal
        if length is not None:
            run = attrs.evolve(run, length=length)
            goal = Goal(length.unit, length.value)
        phases = checkpoint["phases"]
        if batch is not None and not self._is_in_force(run, batch, past):
            run = attrs.evolve(run, batch=batch)
            phases = written_phases(batch)
        elif replicas is None or _moved(phases, replicas) == _moved(phases, self.replicas):
            return RunModel(run, past, goal, phases, self.replicas)

        if length is None:
            goal = self._goal_under_new_batch(now, phases, keep)
            if goal.unit == "tokens":
                run = attrs.evolve(run, length=attrs.evolve(run.length, value=goal.value))
        return RunModel(run, past, goal, phases, replicas)

    def _is_in_force(self, run, batch, past):
        """Whether a batch repeats the last one given, or would read the very same batches."""
        written = written_phases(batch)
        if past[-1]["batch"] not in batches_in(written):
            return False
        if dict(written) == dict(_moved(written_phases(run.batch), self.replicas)):
            return True
        as_it_is = _batches_read(run, past, past[-1]["phases"], self.replicas)
        return _batches_read(run, past, written, None) == as_it_is

    def _goal_under_new_batch(self, now, phases, keep):
        if keep == "updates":
            return Goal("updates", self.rows[-1]["updates"], replaces_length=True)

        batches = [row["batch"] for row in self.extended.rows]
        batches += [*batches_in(self.rows[now]["phases"]), *batches_in(phases)]
        sequence_lengths = {used.sequence_length for used in batches}
        if self.run.length.unit == "tokens" and len(sequence_lengths) > 1:
            if self.goal.replaces_length:
                return Goal("tokens", self.rows[-1]["tokens"])
            return Goal("tokens", max(self.run.length.value, self.rows[now]["tokens"]))

        if self.goal.unit == "data_position":
            return self.goal  # an earlier one stands, or roundings would add up
        return attrs.evolve(self.goal, unit="data_position", value=self.rows[-1]["data_position"])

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


def _moved(phases, replicas):
    return [(start, on_replicas(batch, replicas)) for start, batch in phases]


def _batches_read(run, past, phases, replicas):
    rows = read_rows(run, past, phases=phases, replicas=replicas)
    return [(row["batch"], row["epochs"]) for row in rows]
