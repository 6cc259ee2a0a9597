"""Resumes with changes against a naive model: the rates, the schedulers' steps and SWA."""

import math
from fractions import Fraction

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import ticks
from tests.helpers.resume_model import fewer, plain_runs, resumes, units_of, within_reach


def schedulers(units):
    curves = testing.curves([*units, "model steps", "%"]).map(
        lambda curve: curve.parts[-1]
    )  # no chains
    return st.builds(
        sc.Scheduler, curves, every=st.none() | testing.amounts(units, part=3, zero=False)
    )


class Schedule:
    """A number or a Scheduler that runs from tick `origin`: its steps, and its rate as a function of its axis."""

    def __init__(self, model, lr, origin):
        self.lr, self.origin, self.steps = lr, origin, set()
        self.axis, self.value, self.ends_with_run = "updates", lambda _: lr, False
        if isinstance(lr, sc.Scheduler):
            self.axis, self.value = model.curve(lr.curve, "model steps", origin)
            self.warm, self.end = (
                self.reading(model, "warmup", sc.updates(0)),
                model.rows[-1][self.axis],
            )
            if (
                lr.curve.kind == "one_cycle"
            ):  # its rise is its warm-up, and ends a step early, as torch's does
                early, rise = (
                    self.axis not in ("epochs", "samples", "tokens"),
                    lr.curve.settings["rise"],
                )
                self.warm += max(0, rise * (self.end - self.warm) - early)
            self.ends_with_run = self.would_end_with(model)
        self.follow(model)

    def reading(self, model, key, default):
        amount = self.lr.curve.settings.get(key, default)
        return model.after(amount, self.axis, self.origin, model.rows[self.origin][self.axis])

    def would_end_with(self, model):
        curve = self.lr.curve
        if (
            curve.kind in ("constant", "inverse_sqrt", "step_decay", "cyclic")
            and "until" not in curve.settings
        ):
            return False
        return self.reading(model, "until", sc.share(1)) == model.rows[-1][self.axis]

    def follow(self, model):
        if isinstance(self.lr, sc.Scheduler):
            due = model.near.fires(self.lr.every) if self.lr.every else model.near.stepping["model"]
            past = {t for t in self.steps if t <= model.now}
            self.steps = past | {t for t in due if t > self.origin and model.now <= t <= model.end}

    def resume(self, model):
        self.follow(model)
        self.ends_with_run = self.ends_with_run and self.would_end_with(model)
        if self.ends_with_run:
            value, old, new = self.value, self.end, model.rows[-1][self.axis]
            pivot = max(model.rows[model.now][self.axis], self.warm)
            if old <= self.warm < new and model.rows[model.now][self.axis] < self.warm:
                # The part after the warm-up had no length, so it is that of a run which was this long from the start.
                fresh = Schedule(model, self.lr, self.origin)
                if fresh.warm < new:
                    pace, self.end = Fraction(new - fresh.warm, new - pivot), new
                    self.value = lambda x: (
                        value(x) if x < pivot else fresh.value(fresh.warm + (x - pivot) * pace)
                    )
            elif min(old, new) > pivot:
                pace = Fraction(old - pivot, new - pivot)
                self.value, self.end = (
                    lambda x: value(x if x <= pivot else pivot + (x - pivot) * pace),
                    new,
                )

    def rate(self, model, tick):
        held = max([self.origin, *(t for t in self.steps if t <= tick)])
        return self.value(model.rows[held][self.axis])


def assert_rates(plan, model, rates):
    """`rates` has the rate in force at each tick from the resume on."""
    span = range(model.now, model.end + 1)
    assert [plan.lr(sc.batches(t)) for t in span] == pytest.approx(rates, abs=1e-7)
    used = [rate for t, rate in zip(span[1:], rates) if t in model.near.stepping["model"]]
    repeats = model.run.optimizers[0].repeats
    assert plan.lrs().tolist() == pytest.approx(
        [rate for rate in used for _ in range(repeats)], abs=1e-7
    )


def assert_later(plan, model, name, due):
    later = [t for t in ticks(plan.events.get(name, [])) if t > model.now]
    assert later == sorted(t for t in due if model.now < t <= model.end)


@fewer
@given(plain_runs(), st.integers(1, 2), st.integers(1, 2), st.data())
def test_curves_are_stretched_left_alone_finished_or_replaced(run, rhythm, repeats, data):
    rates = schedulers(units_of(run.data))
    optimizer = sc.Optimizer(
        "model", lr=data.draw(rates), every=sc.updates(rhythm), repeats=repeats
    )
    run, schedule = attrs.evolve(run, optimizers=[optimizer]), None
    with within_reach():
        for before, after, change, again in resumes(data, run, lr=rates | st.just(0.5)):
            schedule = schedule or Schedule(before, optimizer.lr, 0)
            if "lr" in change:
                schedule = Schedule(after, change["lr"], after.now)
            else:
                schedule.resume(after)
            assert_later(again.plan, after, "scheduler/model", schedule.steps)
            assert_rates(
                again.plan,
                after,
                [schedule.rate(after, t) for t in range(after.now, after.end + 1)],
            )


def averages_of(model, every, start):
    """An amount counts from `start`, except that whole epochs fall on epoch ends."""
    if start > model.end:
        return []
    mark, found = model.rows[start][every.unit], set()
    mark = math.floor(mark) if every.unit == "epochs" and every.value == int(every.value) else mark
    while (tick := model.near.tick(every.unit, mark := mark + every.value)) <= model.end:
        found.add(tick)
    return sorted(found)


def rates_with_swa(model, swa, start, first, second, averages):
    """`first` is the Schedule up to tick `start`, and `second` is SWA's own."""
    for tick in range(model.now, model.end + 1):
        if tick < start:
            yield first.rate(model, tick)
        elif isinstance(swa.lr, sc.Scheduler):
            yield second.rate(model, tick)
        else:
            done = min(
                1, sum(t <= tick for t in averages) * Fraction(swa.every.value, swa.anneal.value)
            )
            yield first.rate(model, start) * (1 - done) + swa.lr * done


@fewer
@given(plain_runs(), st.data())
def test_swa_begins_averages_and_anneals_across_resumes(run, data):
    units = units_of(run.data)
    every, count = (
        data.draw(testing.amounts(units, part=3, zero=False)),
        data.draw(st.integers(1, 4)),
    )
    swa = sc.SWA(
        data.draw(testing.amounts([*units, "%"])),
        data.draw(schedulers(units) | st.just(0.05)),
        every=every,
        anneal=sc.Amount(count * every.value, every.unit),
        shape="linear",
        batch_norm=True,
    )
    optimizer = sc.Optimizer("model", lr=sc.lr.linear(1.0), swa=swa)
    first = None
    with within_reach():
        for before, after, _, again in resumes(data, attrs.evolve(run, optimizers=[optimizer])):
            if first is None:
                first, start = Schedule(before, optimizer.lr, 0), before.near.when(swa.start)
                second = Schedule(before, swa.lr, start) if start <= before.end else None
            if start <= after.now:
                second.resume(after)
            else:
                first.resume(after)
                start = after.moved(start, swa.start)
                second = Schedule(after, swa.lr, start) if start <= after.end else None
            averages = averages_of(after, every, start)
            own = second.steps if second and isinstance(swa.lr, sc.Scheduler) else averages
            assert_later(
                again.plan, after, "scheduler/model", [t for t in first.steps if t <= start]
            )
            assert_later(again.plan, after, "swa_scheduler", own)
            assert_later(again.plan, after, "swa_average", averages)
            assert_later(again.plan, after, "swa_batch_norm", [after.end] * bool(averages))
            assert_rates(
                again.plan, after, list(rates_with_swa(after, swa, start, first, second, averages))
            )
