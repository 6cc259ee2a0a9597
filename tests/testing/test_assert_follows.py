"""`assert_follows` accepts a plan's own events, and names the first difference in any others."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import drawn_plan, stream_plan

PLAN = stream_plan(6, events={"log": "2 updates", "checkpoint": "6 updates"})


@given(testing.runs(), st.data())
def test_a_timeline_passes_and_one_with_an_event_too_many_or_too_few_does_not(run, data):
    plan = drawn_plan(run)
    observed = [(event.name, event.at) for event in plan.timeline()]
    testing.assert_follows(plan, iter(observed))
    if not observed:
        return

    index = data.draw(st.integers(0, len(observed) - 1))
    with pytest.raises(AssertionError):
        testing.assert_follows(plan, observed[: index + 1] + observed[index:])
    name, _ = observed.pop(index)
    if name in dict(observed):
        with pytest.raises(AssertionError):
            testing.assert_follows(plan, observed)


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        ([("log", 2), ("log", 3)], r"observed\[1\] is 'log' after batch 3, .* 'log' after batch 4"),
        ([("log", 2), ("log", 4)], "'log' after batch 6 is missing"),
        ([("checkpoint", 6), ("checkpoint", 7)], "'checkpoint' after batch 7, which is surplus"),
        ([("log", 2), ("log", 4), ("checkpoint", 6), ("log", 6)], "first has 'log' after batch 6"),
        ([("logs", 2)], "did you mean 'log'"),
    ],
)
def test_the_error_gives_the_first_difference(observed, message):
    with pytest.raises(AssertionError, match=message):
        testing.assert_follows(PLAN, observed)


def test_a_resumed_plan_expects_only_what_is_still_to_come():
    rest = sc.resume(PLAN, PLAN.events["log"][0]).plan
    testing.assert_follows(rest, [("log", 4), ("log", 6)])
    with pytest.raises(AssertionError, match="after batch 2"):
        testing.assert_follows(rest, [("log", 2), ("log", 4), ("log", 6)])


def test_the_events_of_other_names_cost_nothing():
    plan = stream_plan(10**12, events={"checkpoint": sc.times(2)})
    with pytest.raises(AssertionError, match=f"after batch {10**12} is missing"):
        testing.assert_follows(plan, [("checkpoint", 10**12 // 2)])


@pytest.mark.parametrize("observed", [None, ["log"], [("log",)], [(2, "log")], [("log", 2.5)]])
def test_what_is_not_pairs_is_refused(observed):
    with pytest.raises(sc.ConfigError, match="observed"):
        testing.assert_follows(PLAN, observed)


def test_it_needs_no_hypothesis():
    code = "import sys; from stepcalc.testing import assert_follows; print(sorted(sys.modules))"
    assert "'hypothesis'" not in subprocess.check_output([sys.executable, "-c", code], text=True)
