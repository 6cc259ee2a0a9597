"""`sc.timing` against a naive loop, and against Daly's closed form."""

import math
import pickle
from datetime import timedelta
from fractions import Fraction
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.analysis.timing.result import lost_spans
from tests.helpers.builders import stream_plan
from tests.helpers.refusals import max_refusals, may_be_refused
from tests.timing.model import list_items, run_jobs, small_plans

UNITS = ["batches", "updates", "samples"]
SPEEDS = st.tuples(st.sampled_from(UNITS), st.sampled_from([1, 2, Fraction(1, 4)]))


class Case(NamedTuple):
    plan: sc.Plan
    keywords: dict
    items: list
    jobs: list


@st.composite
def cases(draw):
    save_on_exit = draw(st.booleans())
    plan = draw(small_plans(["updates"] if save_on_exit else ["updates", "batches"]))
    early, late = draw(SPEEDS), draw(SPEEDS)
    change = draw(st.sampled_from([5, 10**6]))
    speed = {"0 batches": early, f"{change} batches": late}
    pauses = {name: draw(st.integers(0, 7)) for name in ("checkpoint", "validation")}
    startup = draw(st.integers(0, 5))
    limit = startup + draw(st.integers(1, 80))
    keywords = {
        "speed": {start: f"{float(cost)} s/{unit}" for start, (unit, cost) in speed.items()},
        "pauses": {name: f"{pause} s" for name, pause in pauses.items()},
        "startup": f"{startup} s",
        "job_limit": f"{limit} s",
        "save_on_exit": save_on_exit,
    }
    items = list_items(plan, lambda tick: early if tick < change else late, pauses)
    exit_pause = pauses["checkpoint"] if save_on_exit else None
    jobs = run_jobs(plan, items, startup=startup, limit=limit, exit_pause=exit_pause)
    return Case(plan, keywords, items, jobs)


def seconds(number):
    return timedelta(seconds=float(number))


@settings(max_examples=400)
@given(cases())
def test_the_jobs_are_those_of_a_naive_loop(case):
    if case.jobs is None:
        with pytest.raises(sc.ConfigError, match="never finishes"):
            sc.timing(case.plan, **case.keywords)
        return
    timing = sc.timing(case.plan, **case.keywords)
    found = [
        (job.start.batches, job.saved.batches, job.duration, job.ending) for job in timing.jobs
    ]
    assert found == [(job.start, job.saved, seconds(job.seconds), job.ending) for job in case.jobs]
    assert timing.total == timing.quantile(0.9) == seconds(sum(job.seconds for job in case.jobs))
    training = sum(item.seconds for item in case.items if item.name == "batch")
    assert timing.breakdown["training"] == seconds(training)
    assert timing.breakdown["startup"] == len(case.jobs) * seconds(case.keywords["startup"][:-2])
    assert (timing.breakdown["lost"] > timedelta(0)) <= any(j.ending == "killed" for j in case.jobs)


@max_refusals(0.5)
@settings(max_examples=120)
@given(cases(), st.none() | st.sampled_from(["40 s", "5 min"]))
def test_the_parts_of_a_timing_agree(case, mtbf):
    with may_be_refused(sc.ConfigError):
        timing = sc.timing(case.plan, **case.keywords, mtbf=mtbf)
        jobs = timing.jobs
        whole = sum((job.duration for job in jobs), timedelta(0))
        assert sum(timing.breakdown.values(), timedelta(0)) == timing.quantile(0.5)
        assert abs(whole - timing.quantile(0.5)) < seconds(1e-5)
        assert min(timing.breakdown.values()) >= timedelta(0)
        assert [job.start for job in jobs] == [case.plan.start, *(job.saved for job in jobs[:-1])]
        assert all(job.start.batches <= job.saved.batches <= job.reached.batches for job in jobs)
        assert (jobs[-1].reached, timing.at(whole)) == (case.plan.end, case.plan.end)
        assert timing.at("0 s").updates == case.plan.start.updates

        end = timedelta(0)
        for job in jobs[:-1]:
            end += job.duration
            assert timing.at(end).updates == job.reached.updates
        for event in case.plan.events["optimizer/model"]:
            reached = timing.elapsed(event)
            assert timing.at(reached).updates >= event.step
            assert timing.at(reached - seconds(0.01)).updates < event.step or is_free(case, event)


def is_free(case, event):
    """Under a speed in updates, a change of speed can leave an update with no time of its own."""
    return not any(item.seconds for item in case.items if item[:2] == ("batch", event.at))


@given(cases())
def test_one_job_passes_each_point_when_the_naive_loop_does(case):
    timing = sc.timing(case.plan, **{**case.keywords, "job_limit": None})
    clock = Fraction(case.keywords["startup"][:-2])
    for item in case.items:
        clock += item.seconds
        if item.name == "batch":
            assert timing.elapsed(sc.batches(item.tick)) == seconds(clock)
            if item.seconds:
                assert timing.at(seconds(clock)).batches == item.tick
                assert timing.at(seconds(clock - item.seconds / 2)).batches < item.tick


def daly_seconds(updates, interval, *, pause, startup, mtbf):
    """The exact mean under exponential failures, at one second an update."""
    each = mtbf * math.exp(startup / mtbf) * math.expm1((interval + pause) / mtbf)
    return mtbf * math.expm1(startup / mtbf) + updates / interval * each


@pytest.mark.parametrize(
    ("updates", "interval", "pause", "startup", "mtbf"),
    [
        (10**6, 2000, 120, 600, 21_600),
        (10**5, 10_000, 30, 0, 7200),
        (20_000, 100, 50, 300, 900),
        (5000, 5000, 0, 60, 10**5),
    ],
)
def test_the_mean_with_failures_is_dalys(updates, interval, pause, startup, mtbf):
    plan = stream_plan(updates, events={"checkpoint": sc.updates(interval)})
    durations = {"startup": f"{startup} s", "mtbf": f"{mtbf} s"}
    timing = sc.timing(plan, speed="1 s/update", pauses={"checkpoint": f"{pause} s"}, **durations)
    expected = daly_seconds(updates, interval, pause=pause, startup=startup, mtbf=mtbf)
    assert timing.total.total_seconds() == pytest.approx(expected, rel=0.005)
    assert timing.quantile(0) <= timing.quantile(0.1) <= timing.total < timing.quantile(1)
    lost = sum((length for _, length in lost_spans(timing)), timedelta(0))
    assert abs(lost - timing.breakdown["lost"]) < seconds(0.001)


def test_a_seed_fixes_the_failures_and_a_pickle_keeps_them():
    plan = stream_plan(10_000, events={"checkpoint": "500 updates"})
    first, other = (sc.timing(plan, speed="1 s/update", mtbf="1 h", seed=seed) for seed in (0, 1))
    assert first.total == sc.timing(plan, speed="1 s/update", mtbf="1 h").total != other.total
    assert pickle.loads(pickle.dumps(other)).jobs == other.jobs
