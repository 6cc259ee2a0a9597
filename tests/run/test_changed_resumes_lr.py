"""Changed resumes against the naive model: learning rates, scheduler steps and SWA."""

from fractions import Fraction

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import ticks
from tests.helpers.refusals import max_refusals
from tests.helpers.resume_cases import (
    changed_resumes,
    data_units,
    fewer_examples,
    plain_runs,
    within_simulated_rows,
)
from tests.helpers.simulator.learning_rates import swa_average_ticks
from tests.helpers.simulator.resumed_lr import LRModel


def intervals(units):
    return testing.amounts(units, part=3, zero=False)


def schedulers(units):
    curves = testing.curves([*units, "model steps", "%"])
    return st.builds(sc.Scheduler, curves, every=st.none() | intervals(units))


@st.composite
def curves_that_end_with_the_run(draw, units):
    """Chains of plateaus and decays, mostly short enough to fit, and single fixed decays."""
    lengths = testing.amounts([*units, "%", "%"], part=2)
    warmups = st.none() | testing.amounts([*units, "%"], part=8)
    on = draw(st.none() | st.sampled_from(units))

    def draw_curve(until):
        settings = {"warmup": draw(warmups), "until": until, "on": on}
        kind = draw(st.sampled_from(["constant", "linear", "warmup_stable_decay"]))
        if kind == "warmup_stable_decay":
            settings["decay"] = draw(testing.amounts(units, part=3))
        return getattr(sc.lr, kind)(draw(st.sampled_from([1.0, 0.5])), **settings)

    earlier = [draw_curve(until) for until in draw(st.lists(lengths, max_size=2))]
    return sc.lr.chain(*earlier, draw_curve(None))


def assert_lrs(case, lr_model):
    """Compare the learning rate in force at each tick, and the one that each step uses."""
    model = case.after
    expected = {tick: lr_model.lr_at(model, tick) for tick in model.remaining_ticks}
    actual = {tick: case.plan.lr(sc.batches(tick)) for tick in model.remaining_ticks}
    assert actual == pytest.approx(expected, abs=1e-7)

    lrs_used = []
    for tick in model.updates(after=model.now):
        if tick in model.counters.step_ticks["model"]:
            for _ in range(model.run.optimizers[0].repeats):
                lrs_used.append(expected[tick - 1])
    assert case.plan.lrs().tolist() == pytest.approx(lrs_used, abs=1e-7)


def assert_fires_later(case, name, firings):
    """After the resume, the event fires at those of these ticks that are in the run."""
    model = case.after
    actual = [tick for tick in ticks(case.plan.events.get(name, [])) if tick > model.now]
    assert actual == sorted(tick for tick in firings if model.now < tick <= model.end)


@max_refusals(0)
@fewer_examples
@given(plain_runs(), st.integers(1, 2), st.integers(1, 2), st.data())
def test_curves_are_stretched_left_alone_finished_or_replaced(run, interval, repeats, data):
    any_scheduler = schedulers(data_units(run.data))
    scheduler = data.draw(any_scheduler)
    optimizer = sc.Optimizer("model", lr=scheduler, every=sc.updates(interval), repeats=repeats)
    run = attrs.evolve(run, optimizers=[optimizer])
    lr_model = None
    with within_simulated_rows():
        for case in changed_resumes(data.draw, run, lr=any_scheduler | st.just(0.5)):
            if lr_model is None:
                lr_model = LRModel(case.before, scheduler, start=0)
            if "lr" in case.changes:
                lr_model = LRModel(case.after, case.changes["lr"], start=case.after.now)
            else:
                lr_model.resume(case.after)
            assert_fires_later(case, "scheduler/model", lr_model.step_ticks)
            assert_lrs(case, lr_model)


@max_refusals(0)
@fewer_examples
@given(plain_runs(), st.data())
def test_chains_and_fixed_decays_follow_the_runs_end(run, data):
    scheduler = sc.Scheduler(data.draw(curves_that_end_with_the_run(data_units(run.data))))
    run = attrs.evolve(run, optimizers=[sc.Optimizer("model", lr=scheduler)])
    lr_model = None
    with within_simulated_rows():
        for case in changed_resumes(data.draw, run):
            if lr_model is None:
                lr_model = LRModel(case.before, scheduler, start=0)
            lr_model.resume(case.after)
            assert_lrs(case, lr_model)
            if not case.after.ends_epoch_now:  # that is a jump of a curve on epochs
                before = case.answer.before
                assert case.plan.lr(case.plan.start) == pytest.approx(before.lr(before.start))


class SWAModel:
    """An optimizer's learning rate up to SWA's start, and then SWA's. Annealing is linear."""

    def __init__(self, model, optimizer):
        self.swa = optimizer.swa
        self.before_swa = LRModel(model, optimizer.lr, start=0)
        self._start_at(model, model.counters.when(self.swa.start))

    def _start_at(self, model, tick):
        self.start = tick
        self.during_swa = None
        if tick <= model.end:
            self.during_swa = LRModel(model, self.swa.lr, start=tick)

    def resume(self, model):
        if self.start <= model.now:
            self.during_swa.resume(model)
        else:
            self.before_swa.resume(model)
            self._start_at(model, model.moved(self.start, self.swa.start))

    def averages(self, model):
        return swa_average_ticks(model.counters, self.swa.every, self.start)

    def scheduler_steps(self):
        return [tick for tick in self.before_swa.step_ticks if tick <= self.start]

    def swa_scheduler_steps(self, model):
        if self.during_swa and isinstance(self.swa.lr, sc.Scheduler):
            return self.during_swa.step_ticks
        return self.averages(model)

    def lr_at(self, model, tick):
        if tick < self.start:
            return self.before_swa.lr_at(model, tick)
        if isinstance(self.swa.lr, sc.Scheduler):
            return self.during_swa.lr_at(model, tick)
        averages = [average for average in self.averages(model) if average <= tick]
        progress = min(1, Fraction(len(averages) * self.swa.every.value, self.swa.anneal.value))
        initial_lr = self.before_swa.lr_at(model, self.start)
        return initial_lr * (1 - progress) + self.swa.lr * progress


@st.composite
def runs_with_swa(draw):
    run = draw(plain_runs())
    units = data_units(run.data)
    every = draw(intervals(units))
    averages_to_anneal = draw(st.integers(1, 4))
    swa = sc.SWA(
        draw(testing.amounts([*units, "%"])),
        draw(schedulers(units) | st.just(0.05)),
        every=every,
        anneal=sc.Amount(averages_to_anneal * every.value, every.unit),
        shape="linear",
        batch_norm=True,
    )
    return attrs.evolve(run, optimizers=[sc.Optimizer("model", lr=sc.lr.linear(1.0), swa=swa)])


@max_refusals(0)
@fewer_examples
@given(runs_with_swa(), st.data())
def test_swa_begins_averages_and_anneals_across_resumes(run, data):
    swa_model = None
    with within_simulated_rows():
        for case in changed_resumes(data.draw, run):
            model = case.after
            if swa_model is None:
                swa_model = SWAModel(case.before, run.optimizers[0])
            swa_model.resume(model)
            averages = swa_model.averages(model)
            assert_fires_later(case, "scheduler/model", swa_model.scheduler_steps())
            assert_fires_later(case, "swa_scheduler", swa_model.swa_scheduler_steps(model))
            assert_fires_later(case, "swa_average", averages)
            assert_fires_later(case, "swa_batch_norm", [model.end] if averages else [])
            assert_lrs(case, swa_model)
