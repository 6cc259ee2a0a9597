"""The cost of `sc.timing`, and its prediction for a real chain of time-limited processes."""

import json
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from functools import partial

import stepcalc as sc
from benchmarks.measure import Result, time_ratio
from benchmarks.scale import CONSTANT_COST, LINEAR_COST
from benchmarks.timed_job import PLAN

WITHIN_TEN_PERCENT = 1.1
SAVES_PER_JOB = 2.5  # midway between saves, so that a little noise cannot cost a job a whole one


def results():
    yield from cost_results()
    yield from real_results()


def time_a_run(batches, jobs, pauses):
    """A run of a million seconds of training, whatever its length."""
    events = {"log": "10 updates", "checkpoint": sc.times(10_000)}
    run = sc.Run(data=sc.Data(), batch=sc.Batch(8), length=sc.batches(batches), events=events)
    pauses = {name: timedelta(microseconds=1) for name in pauses}
    timing = sc.timing(
        sc.plan(run),
        speed=f"{batches // 10**6} batches/s",
        pauses=pauses,
        job_limit=f"{(10**6 + len(pauses) // 2 * batches // 10**7) // jobs + 150} s",
    )
    assert 0.8 * jobs <= len(timing.jobs) <= jobs


def cost_results():
    for note, pauses in {
        "": ["checkpoint"],
        ", with a pause every 10": ["checkpoint", "log"],
    }.items():
        yield Result(
            work=f"sc.timing of 10^12 batches in 100 jobs{note}",
            baseline="10^6 batches in 100 jobs",
            ratio=time_ratio(
                partial(time_a_run, 10**12, 100, pauses), partial(time_a_run, 10**6, 100, pauses)
            ),
            target=CONSTANT_COST,
        )
    yield Result(
        work="sc.timing of 1,000 jobs",
        baseline="100 jobs",
        ratio=time_ratio(
            partial(time_a_run, 10**12, 1000, ["checkpoint"]),
            partial(time_a_run, 10**12, 100, ["checkpoint"]),
        ),
        target=LINEAR_COST,
    )


def run_job(folder, limit=None):
    """One process, which is killed at the limit. Returns its report if it finished the run."""
    command = [sys.executable, "-m", "benchmarks.timed_job", folder]
    try:
        return json.loads(subprocess.check_output(command, timeout=limit))
    except subprocess.TimeoutExpired:
        return None


def measure_the_machine():
    """What a user would read off a trial job: the startup, the speed and one save's pause."""
    with tempfile.TemporaryDirectory() as folder:
        launched = time.time()
        report = run_job(folder)
    return {
        "startup": timedelta(seconds=report["started"] - launched),
        "speed": f"{PLAN.end.updates / report['training']:.3f} updates/s",
        "pauses": {
            "checkpoint": timedelta(seconds=report["saving"] / len(PLAN.events["checkpoint"]))
        },
    }


def real_results():
    measured = measure_the_machine()
    unbroken = sc.timing(PLAN, **measured).total
    between_saves = (unbroken - measured["startup"]) / len(PLAN.events["checkpoint"])
    limit = measured["startup"] + between_saves * SAVES_PER_JOB
    predicted = sc.timing(PLAN, **measured, job_limit=limit)

    with tempfile.TemporaryDirectory() as folder:
        launched = time.time()
        jobs = 1
        while (report := run_job(folder, limit.total_seconds())) is None:
            jobs += 1
            assert jobs < 30, "the jobs make no progress"
    seconds = report["finished"] - launched

    pairs = {
        "seconds": (predicted.total.total_seconds(), seconds),
        "jobs": (len(predicted.jobs), jobs),
    }
    for unit, (expected, real) in pairs.items():
        yield Result(
            work=f"A torch Loop as a chain of killed processes: {real:.0f} {unit}",
            baseline=f"Predicted: {expected:.0f}",
            ratio=max(real / expected, expected / real),
            target=WITHIN_TEN_PERCENT,
        )
