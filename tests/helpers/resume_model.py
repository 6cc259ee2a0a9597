"""A naive run that can be resumed with changes: the past is a list of rows, and the rest is read again.

It follows docs/resuming.md, and takes from the simulator all that a fresh run would also do.
"""

import contextlib
import math
from fractions import Fraction

import attrs
import pytest
from hypothesis import reject, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan
from tests.helpers.simulator import ROWS, Counters, Simulation, TooFar, deal, deal_nominal

COUNTERS = ("batches", "updates", "samples", "tokens")
# `read` is the epoch's samples so far, padding left out, and `place` adds all of each earlier epoch's.
# `reached` is the place before an epoch's end skipped what it drops. `epochs` counts parts of one.
START = dict.fromkeys(
    [*COUNTERS, "epoch", "epochs", "batch_in_epoch", "read", "place", "reached"], 0
)
START["update"] = True


class EmptyEpoch(Exception):
    """An epoch has no batch."""


def rest_of_epoch(data, rows, batch):
    row, shape = rows[-1], (batch.micro, batch.replicas, batch.accumulation)
    if data.samples:
        return deal(data, range(row["read"], data.samples), *shape)
    if data.epoch:
        opened = rows[row["batches"] - row["batch_in_epoch"]]
        return deal_nominal(
            data, row[data.epoch.unit] - opened[data.epoch.unit], *shape, batch.sequence_length
        )
    return [[None] * batch.micro * batch.replicas] * (ROWS + 1)


def close_epoch(data, row):
    if not row["batch_in_epoch"]:
        raise EmptyEpoch
    row.update(epoch=row["epoch"] + 1, epochs=row["epoch"] + 1, batch_in_epoch=0, read=0)
    row["place"] = row["epoch"] * data.samples if data.samples else row["samples"]


def read_on(run, past):
    """The rows of `past`, then one for each tick as if the run never ended. Phases are listed in order."""
    data, phases = (
        run.data,
        {sc.batches(0): run.batch} if isinstance(run.batch, sc.Batch) else run.batch,
    )
    phases = [(start.unit, start.value, each) for start, each in phases.items()]
    rows, batch, queue, window = [*past[:-1], dict(past[-1])], None, [], 0
    while len(rows) <= ROWS:
        row = dict(rows[-1])
        due = (
            [each for unit, start, each in phases if row[unit] >= start][-1]
            if row["update"]
            else batch
        )
        if due is not batch or not queue:
            batch, queue = due, rest_of_epoch(data, rows, due)
        if not queue:
            close_epoch(data, rows[-1])
            continue
        samples, window = queue.pop(0), window + 1
        row["update"] = window == batch.accumulation or (not queue and data.leftover == "flush")
        window *= not row["update"]
        real = len(samples) - (samples.count(None) if data.samples else 0)
        row["batches"] += 1
        row["batch_in_epoch"] += 1
        row["updates"] += row["update"]
        row["samples"] += len(samples)
        row["tokens"] += len(samples) * batch.sequence_length
        row["read"] += real
        row["place"] = row["reached"] = row["place"] + real
        rows.append(row)
        if not queue:
            close_epoch(data, row)
    ends = [t for t in range(len(past), len(rows)) if not rows[t]["batch_in_epoch"]]
    for low, high in zip(
        [len(past) - 1, *ends], ends
    ):  # what is unfinished is spread over the batches that remain
        part = Fraction(rows[low]["epoch"] + 1 - rows[low]["epochs"], high - low)
        for t in range(low + 1, high):
            rows[t]["epochs"] = rows[t - 1]["epochs"] + part
    return rows


class Model(Simulation):
    """The whole run as it stands after a resume at tick `now`. `goal` is the counter and the reading that end it.

    `near` has the counters of the run, `far` those without its closing flush, and `cut` says that the
    change left the interrupted epoch no batch.
    """

    def __init__(self, run, past=(START,), goal=None):
        self.run, self.now, self.goal = (
            run,
            len(past) - 1,
            goal or (run.length.unit, run.length.value),
        )
        rows = read_on(run, past)
        self.far = Counters(run, rows, ROWS, flush=False)
        last = self.last_tick(*self.goal)
        if last > ROWS // 2:
            raise TooFar
        self.end, self.too_late = max(self.now, last), last < self.now
        self.near = Counters(run, rows, self.end, flush=True)
        self.rows, self.fired = self.near.rows[: self.end + 1], {}
        self.cut = rows[self.now]["epoch"] > past[-1]["epoch"]

    def last_tick(self, unit, value):
        rows, up, tick = (
            self.far.rows,
            self.run.rounding == "up",
            min(ROWS, self.far.reach(unit, value)),
        )
        if unit == "batches":
            return math.ceil(value) if up else math.floor(value)
        if unit == "epochs" and value == int(value):
            return tick
        closes = unit == "place" and self.run.data.samples and not rows[tick]["batch_in_epoch"]
        if (
            closes and rows[tick]["reached"] <= value
        ):  # it ends with that epoch, as a length in whole epochs does
            return tick
        tick = self.far.later_update(tick)
        if tick > ROWS or up or rows[tick][unit] == value:
            return tick
        return max(t for t in range(tick) if rows[t]["update"])

    def resumed(self, now, batch=None, length=None, keep="samples", **_):
        run, goal, end = (
            attrs.evolve(self.run, batch=batch or self.run.batch),
            self.goal,
            self.rows[-1],
        )
        if length:
            goal = length.unit, length.value
        elif run.batch != self.run.batch and keep == "updates":
            goal = "updates", end["updates"]
        elif (
            run.batch != self.run.batch and goal[0] != "place"
        ):  # an earlier place stands, or roundings would add up
            goal = "place", end["place"]
        return Model(run, [{key: row[key] for key in START} for row in self.rows[: now + 1]], goal)

    def updates(self, low=0, high=None):
        """The ticks of the updates after `low`, up to `high` or the end."""
        return [
            t
            for t in range(low + 1, (self.end if high is None else high) + 1)
            if self.near.rows[t]["update"]
        ]

    def position(self, tick):
        row, fields = (
            self.rows[tick],
            ("batches", "updates", "steps", "samples", "tokens", "epoch", "batch_in_epoch"),
        )
        return (
            *(row[key] for key in fields),
            {each.name: row[f"{each.name} steps"] for each in self.run.optimizers},
        )

    def moved(self, tick, amount):
        """Where an amount falls that used to fall at `tick`: if it has passed it stays, and otherwise it moves.

        If it is overdue it falls at the next update, or at the resume if the run or an epoch has come to end there.
        """
        if tick <= self.now:
            return tick
        due = self.near.when(amount)
        if due > self.now:
            return due
        return self.now if self.cut else min([*self.updates(self.now), self.end])


# Each example is up to four simulations, so these laws draw fewer than the others.
fewer = settings(max_examples=2 * settings().max_examples // 5)
batches = testing.batches(sequence_length=3)


def within_reach():
    """Ends an example whose amounts lie beyond the simulated batches; what it has checked so far stands."""
    return contextlib.suppress(TooFar)


def units_of(data):
    return (*COUNTERS, *["epochs"] * bool(data.samples or data.epoch))


@st.composite
def plain_runs(draw, with_epochs=False):
    data = draw(testing.datasets())
    if with_epochs and not (data.samples or data.epoch):
        data = attrs.evolve(data, samples=draw(st.integers(12, 60)))
    length = draw(testing.amounts(units_of(data)))
    more = {"batches": 20, "updates": 10, "samples": 75, "tokens": 225, "epochs": 1}[length.unit]
    length, rounding = (
        sc.Amount(length.value + more, length.unit),
        draw(st.sampled_from(["down", "up"])),
    )
    return sc.Run(data=data, batch=draw(batches), length=length, rounding=rounding)


def draw_change(data, here, units, more):
    options = {"batch": batches, "length": testing.amounts([*units, "steps"]), **more}
    names = data.draw(st.lists(st.sampled_from(list(options)), min_size=1, unique=True))
    change = {name: data.draw(options[name]) for name in names}
    if "length" in change:  # drawn as what is left, so that it is seldom behind the resume
        left = change["length"]
        change["length"] = sc.Amount(here[left.unit] + left.value, left.unit)
    return {**change, "keep": data.draw(st.sampled_from(["samples", "updates"]))}


def resumes(data, run, **more):
    """Draws one to three changed resumes, and yields for each: the models before and after, the change, the answer.

    `more` has strategies for further arguments of sc.resume.
    """
    try:
        before = Model(run)
    except (EmptyEpoch, TooFar):
        reject()
    plan = drawn_plan(run)
    for _ in range(data.draw(st.integers(1, 3))):
        now = data.draw(st.sampled_from([*before.updates(before.now), before.now]))
        change = draw_change(data, before.rows[now], units_of(run.data), more)
        if run.data.epoch and not before.far.rows[now]["update"] and "length" not in change:
            return  # this model would read on from the closing flush, and end a nominal epoch that the run does not
        try:
            after = before.resumed(now, **change)
            if after.too_late and "length" in change:
                with pytest.raises(sc.ConfigError, match="already past"):
                    sc.resume(plan, sc.batches(now), **change)
                return
            again = sc.resume(plan, sc.batches(now), **change)
        except (EmptyEpoch, TooFar, sc.NotModelled):
            return
        yield before, after, change, again
        before, plan = after, again.plan
