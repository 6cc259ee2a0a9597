"""`Plan.due` against the timeline, and integers of other libraries' types."""

import collections

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.frameworks import lightning, transformers
from tests.helpers.builders import drawn_plan, simple_plan, stream_plan


def assert_due_follows_the_timeline(plan):
    """Questions that come in order are answered from a list, and others by counting."""
    expected = collections.defaultdict(tuple)
    for event in plan.timeline():
        expected[event.at] += (event.name,)
    ticks = range(plan.start.batches, plan.end.batches + 1)
    for tick in [*reversed(ticks), *ticks, *reversed(ticks)]:
        assert plan.due(sc.batches(tick)) == expected[tick]


@settings(max_examples=settings().max_examples // 2)
@given(testing.runs(), st.data())
def test_what_is_due_is_the_timeline_fresh_and_resumed(run, data):
    plan = drawn_plan(run)
    assert_due_follows_the_timeline(plan)
    checkpoint = data.draw(st.sampled_from([plan.end, *plan.timeline()]))
    assert_due_follows_the_timeline(sc.resume(plan, checkpoint).plan)


def test_the_plans_of_frameworks_fresh_and_resumed():
    args = {"save_steps": 10, "logging_steps": 4, "gradient_accumulation_steps": 3}
    trainer = transformers.plan(args=args, dataset_size=200)
    fit = lightning.plan(
        trainer={"max_epochs": 3},
        dataloader={"dataset_size": 100, "batch_size": 2},
        checkpoint={"every_n_train_steps": 30},
    )
    for framework, plan in [(transformers, trainer), (lightning, fit)]:
        assert_due_follows_the_timeline(plan)
        assert_due_follows_the_timeline(framework.resume(plan, plan.events["checkpoint"][1]).plan)


def test_a_run_of_several_blocks_with_repeats():
    optimizers = [sc.Optimizer("critic", repeats=5), sc.Optimizer("model", every="3 updates")]
    plan = stream_plan(1500, optimizers=optimizers, events={"log": "7 updates"})
    assert_due_follows_the_timeline(plan)
    assert plan.due("1 update") == ("optimizer/critic",) * 5


def test_what_a_checkpoint_has_behind_it_is_not_due():
    plan = stream_plan(events={"checkpoint": "10 updates", "log": "10 updates"})
    rest = sc.resume(plan, plan.events["checkpoint"][1]).plan
    assert [rest.due(sc.updates(update)) for update in (10, 19, 20)] == [(), (), ("log",)]


def test_events_too_irregular_to_count_are_due_far_into_a_run():
    cadence = sc.every("2000006 samples") | "999983 updates" | "777767 batches"
    plan = simple_plan(None, sc.Batch(2), "1e15 updates", events={"odd": cadence})
    tick = 999_983 * 10**9
    for offset in (0, -2, -1, 0, 1):
        assert ("odd" in plan.due(sc.batches(tick + offset))) == (offset == 0)


@pytest.mark.parametrize(("when", "message"), [(5, "no unit"), ("101 updates", "outside the plan")])
def test_a_bad_moment_is_refused(when, message):
    with pytest.raises(sc.ConfigError, match=message):
        stream_plan().due(when)


class Five:
    def __index__(self):
        return 5


@pytest.mark.parametrize("five", [Five(), np.array(5), np.uint8(5)])
def test_anything_with_an_index_is_an_integer(five):
    assert repr(sc.updates(five)) == repr(sc.updates(5))
    assert repr(sc.Batch(five, accumulation=five)) == repr(sc.Batch(5, accumulation=5))
    assert sc.Data(five) == sc.Data(5)
    assert sc.times(five) == sc.times(5)


@pytest.mark.parametrize("value", [True, np.True_, np.array(True), np.array(2.5), np.array([1, 2])])
def test_a_bool_or_an_array_of_anything_else_is_not(value):
    for build in (sc.updates, sc.Batch):
        with pytest.raises(sc.ConfigError):
            build(value)
