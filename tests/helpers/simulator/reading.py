"""The loop that reads batch after batch, and writes down a row for each."""

from fractions import Fraction

from tests.helpers.simulator.loader import (
    PADDING,
    first_unread_sample,
    has_epochs,
    rest_of_epoch,
    size_in_data_unit,
)
from tests.helpers.simulator.phases import (
    Climb,
    begin_climb,
    list_phases,
    on_replicas,
    tick_reached,
    written_phases,
)
from tests.helpers.simulator.rows import FIRST_ROW, ROWS, kind


def read_rows(run, past=(FIRST_ROW,), last_tick=ROWS, phases=None, replicas=None):
    """The rows of `past`, then one for each tick up to `last_tick`, as if the run never ended.

    `past` ends at an update. For a resume, it is what happened before the checkpoint, and
    `phases` are the (start, batch) pairs that apply from there in place of the run's, moved to
    `replicas` if those are given.
    """
    reader = _Reader(run, past, last_tick, phases or written_phases(run.batch), replicas)
    while len(reader.rows) <= last_tick:
        phase = reader.take_due_phase()
        if phase:
            reader.start_phase(phase)
        else:
            reader.read_batch()
    return reader.rows


class _Reader:
    def __init__(self, run, past, last_tick, phases, replicas):
        self.run = run
        self.replicas = replicas
        self.data = run.data
        self.last_tick = last_tick
        self.rows = [dict(row) for row in past]
        self.waiting_phases = list_phases(run, phases)
        self.waiting_levels = []  # of the ramp under way
        self.ramp_began = None
        self.batch = None
        self.unread_batches = []  # of the current epoch
        self.batches_in_window = 0

    def take_due_phase(self):
        """The phase that starts now, or None. Of several that are due, the latest wins."""
        if not self.rows[-1]["is_update"]:
            return None
        due = []
        still_waiting = []
        for phase in self.waiting_phases:
            tick = tick_reached(phase, self.rows)
            if tick is None:
                still_waiting.append(phase)
            else:
                due.append((tick, phase.start, len(due), phase))
        self.waiting_phases = still_waiting
        if not due:
            return self._take_due_level()
        *_, latest = max(due)
        self.waiting_levels = []
        if not isinstance(latest.batch, Climb):
            return latest
        self.ramp_began, self.waiting_levels = begin_climb(self.run, latest, self.rows)
        return self._take_due_level()

    def _take_due_level(self):
        level = None
        while self.waiting_levels and tick_reached(self.waiting_levels[0], self.rows) is not None:
            level, *self.waiting_levels = self.waiting_levels
        return level

    def start_phase(self, phase):
        self.batch = on_replicas(phase.batch, self.replicas)
        in_force = phase.batch
        if self.waiting_levels:
            levels = [(level.amount, level.batch) for level in [phase, *self.waiting_levels]]
            in_force = Climb(tuple(levels), self.ramp_began)
        to_come = [(waiting.amount, waiting.batch) for waiting in self.waiting_phases]

        row = self.rows[-1]
        row["batch"] = self.batch
        row["phases"] = [(None, in_force), *to_come]
        row["next_sample"] = first_unread_sample(self.data, self.batch, self.rows)
        self._load_rest_of_epoch()
        if not self.unread_batches:  # the new batch is too large for what is left
            self._end_epoch()

    def read_batch(self):
        samples = self.unread_batches.pop(0)
        ends_epoch = not self.unread_batches
        self.batches_in_window += 1
        window_is_full = self.batches_in_window == self.batch.accumulation
        window_is_flushed = ends_epoch and self.data.leftover == "flush"

        row = dict(self.rows[-1])
        row["batches"] += 1
        row["batch_in_epoch"] += 1
        row["samples"] += len(samples)
        row["tokens"] += len(samples) * (self.batch.sequence_length or 0)
        if has_epochs(self.data):  # each batch that remains does an equal part of what is left
            unfinished = row["epoch"] + 1 - row["epochs"]
            row["epochs"] += Fraction(unfinished, len(self.unread_batches) + 1)
        row["is_update"] = window_is_full or window_is_flushed
        if row["is_update"]:
            row["updates"] += 1
            self.batches_in_window = 0

        real_samples = len(samples) - samples.count(PADDING)
        row["next_sample"] += real_samples
        if kind(self.data.samples) == "Amount":
            row["data_position"] += real_samples * self.batch.sequence_length
        else:
            row["data_position"] += real_samples
        row["data_reached"] = row["data_position"]
        self.rows.append(row)
        if ends_epoch:
            self._end_epoch()

    def _end_epoch(self):
        row = self.rows[-1]
        assert row["batch_in_epoch"], "an epoch has no batch"
        row["epoch"] += 1
        row["epochs"] = row["epoch"]
        row["batch_in_epoch"] = 0
        row["next_sample"] = 0
        if self.data.samples:
            row["data_position"] = row["epoch"] * size_in_data_unit(self.data)
        self._load_rest_of_epoch()

    def _load_rest_of_epoch(self):
        self.unread_batches = rest_of_epoch(self.data, self.batch, self.rows, self.last_tick)
