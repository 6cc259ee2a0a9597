"""The plan with its events on the ends of calls: how it resumes, is checked and is pickled."""

import copy
import pickle

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.frameworks import lightning
from stepcalc.planning.plan import with_assumptions
from tests.analysis.call_oracles import host_names, length_in_updates, plans_for_calls
from tests.helpers.builders import simple_plan, steps


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


def finding_codes(plan):
    return {finding.code for finding in sc.check(plan)}


@given(plans_for_calls(), st.integers(0, 10), st.data())
def test_a_resume_carries_the_moved_events_on(plan, tolerance, data):
    calls = sc.device_calls(plan, tolerance=sc.updates(tolerance))
    timeline = list(calls.plan.timeline())
    checkpoints = [event for event in timeline if event.name in host_names(plan)]
    checkpoint = data.draw(st.sampled_from([*checkpoints, plan.end]))
    remaining = []
    if checkpoint != plan.end:
        remaining = timeline[timeline.index(checkpoint) + 1 :]

    rest = sc.resume(calls.plan, checkpoint).plan
    assert list(rest.timeline()) == remaining
    assert list(through_pickle(rest).timeline()) == remaining

    again = sc.device_calls(rest, most=calls.updates_per_call)
    length = max(1, length_in_updates(rest))
    assert again.updates_per_call == min(calls.updates_per_call, length)
    assert repr(again.plan).count("in calls of") == 1


def test_a_resume_cannot_change_the_run_under_its_calls():
    calls = sc.device_calls(simple_plan(100, sc.Batch(1), events={"log": "20 updates"}))
    with pytest.raises(sc.NotModelled, match="device calls"):
        sc.resume(calls.plan, "20 updates", length="2 epochs")


def test_a_frameworks_calls_say_which_plan_to_resume():
    plan = lightning.plan(trainer={"max_epochs": 1}, dataloader={"dataset_size": 100})
    with pytest.raises(sc.ConfigError, match="on the plan that the device calls were made from"):
        sc.resume(sc.device_calls(plan).plan, "50 updates")


def test_the_answer_is_a_value():
    plan = simple_plan(101, sc.Batch(1), events={"log": sc.times(4)})
    calls = sc.device_calls(plan, tolerance="5 updates")
    twins = [
        through_pickle(calls),
        copy.deepcopy(calls),
        sc.device_calls(plan, tolerance="5 updates"),
    ]
    for twin in twins:
        assert twin == calls
        assert hash(twin) == hash(calls)
        assert steps(twin.plan.events["log"]) == [22, 55, 77, 101]
    assert calls.plan != plan
    assert calls.plan != sc.device_calls(plan, tolerance="4 updates").plan
    assert "<table" in calls._repr_html_()
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        calls.updates_per_call = 1


def test_the_moved_plan_pickles_as_its_inputs():
    plan = simple_plan(99_991, length="1e12 updates", events={"log": sc.times(7, per="epoch")})
    tolerance = {"log": "50 updates"}
    moved = sc.device_calls(plan, tolerance=tolerance).plan
    tolerance.clear()  # the plan must not depend on the caller's mapping
    assert through_pickle(moved) == moved
    assert len(pickle.dumps(moved)) < len(pickle.dumps(plan)) + 500


def test_a_long_chain_of_resumes_of_the_moved_plan_pickles():
    plan = simple_plan(None, length="9000 updates", events={"log": "7 updates"})
    rest = sc.device_calls(plan, tolerance="2 updates", most=5).plan
    for update in range(0, 2500, 5):
        rest = sc.resume(rest, sc.updates(update)).plan
    assert through_pickle(rest) == rest
    assert len(pickle.dumps(rest)) < len(pickle.dumps(plan)) + 1000


def test_check_judges_the_moved_events_but_not_the_moves():
    events = {"log": sc.every("20 updates", per="epoch"), "checkpoint": "99 updates"}
    plan = simple_plan(100, sc.Batch(1), "2 epochs", events=events)
    assert finding_codes(plan) == {"no-final-checkpoint"}
    moved = sc.device_calls(plan, tolerance="6 updates").plan
    assert steps(moved.events["checkpoint"]) == [104, 200]
    assert sc.check(moved) == ()


@pytest.mark.parametrize("code", ["uneven-cadence", "no-final-checkpoint"])
def test_the_moved_plan_has_the_runs_findings_and_their_changes_mend_it(code):
    events = {"log": sc.every("40 updates", per="epoch"), "checkpoint": "60 updates"}
    plan = simple_plan(100, sc.Batch(1), "2 epochs", events=events)
    findings = {finding.code: finding for finding in sc.check(sc.device_calls(plan).plan)}
    assert findings.keys() == finding_codes(plan)

    mended = sc.plan(attrs.evolve(plan.run, **findings[code].changes))
    assert code not in finding_codes(sc.device_calls(mended).plan)


def test_a_framework_keeps_its_labels_its_findings_and_its_retention():
    trainer = {"max_epochs": 2, "log_every_n_steps": 50}
    plan = lightning.plan(trainer=trainer, dataloader={"dataset_size": 101})
    calls = sc.device_calls(plan, tolerance={"checkpoint": "25 updates"})
    assert calls.updates_per_call == 50
    assert calls.plan.run is None
    assert list(calls.plan.events["log"]) == list(plan.events["log"])
    assert [event.at for event in calls.plan.events["checkpoint"]] == [100, 202]
    assert sc.check(calls.plan) == sc.check(plan)
    assert list(sc.on_disk(calls.plan)) == [calls.plan.events["checkpoint"][-1]]


def test_assumptions_outlast_the_moves_and_a_pickle():
    plan = with_assumptions(simple_plan(events={"log": "2 updates"}), ["one device"])
    calls = sc.device_calls(plan)
    assert calls.plan.assumptions == ("one device",)
    assert through_pickle(calls.plan).assumptions == ("one device",)
    assert "one device" in repr(calls)
