"""Every simple run is one that an ordinary hand-written loop follows."""

import itertools
import math

from hypothesis import Phase, find, given, settings

import stepcalc as sc
from stepcalc import testing


def plain_loop(run):
    """What a textbook loop does, as (name, batches completed) pairs. It uses no plan."""
    samples_per_replica = math.ceil(run.data.samples / run.batch.replicas)
    rounded = math.floor if run.data.last_batch == "drop" else math.ceil
    loader_length = rounded(samples_per_replica / run.batch.micro)

    batches = 0
    updates = 0
    for epoch in itertools.count(1):
        for batch in range(1, loader_length + 1):
            batches += 1
            ends_epoch = batch == loader_length
            if batch % run.batch.accumulation and not ends_epoch:
                continue
            updates += 1
            yield "optimizer/model", batches
            completed = {"updates": updates, "epochs": epoch if ends_epoch else None}
            for name, cadence in run.events.items():
                if is_due(cadence, completed):
                    yield name, batches
            if completed[run.length.unit] == run.length.value:
                return


def is_due(cadence, completed):
    for unit, count in completed.items():
        for interval in range(1, 8):
            if cadence == sc.every(sc.Amount(interval, unit)):
                return count is not None and count % interval == 0
    raise AssertionError(f"a plain loop does not have {cadence}")


@settings(max_examples=3 * settings().max_examples)
@given(testing.runs(simple=True))
def test_a_plain_loop_follows_every_simple_run(run):
    plan = sc.plan(run)
    observed = list(plain_loop(run))
    names = ["optimizer/model", *run.events]
    assert observed == [(event.name, event.at) for event in plan.timeline() if event.name in names]
    assert len(plan.lrs()) == plan.end.updates == plan.end.global_step
    testing.assert_follows(plan, observed)


def test_simple_runs_reach_the_corners_that_loops_get_wrong():
    def has_corners(run):
        plan = sc.plan(run)
        codes = {finding.code for finding in sc.check(plan)}
        return {"short-window", "dropped-samples"} <= codes and plan.end.epoch > 1

    assert find(testing.runs(simple=True), has_corners, settings=settings(phases=[Phase.generate]))


@settings(max_examples=20)
@given(testing.runs(10**9, simple=True))
def test_scale_makes_simple_runs_long(run):
    assert sc.plan(run).end.samples >= 10**9 // 2
