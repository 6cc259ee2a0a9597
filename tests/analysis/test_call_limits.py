"""What limits the size of a device call: tolerances in other units, and the arguments."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from stepcalc.analysis.call_limits import updates_within
from stepcalc.analysis.event_updates import Spacing, measure_spacing
from stepcalc.planning.plan import internals
from stepcalc.points import Listed
from tests.analysis.call_oracles import differences
from tests.helpers.builders import simple_plan


@pytest.mark.parametrize(
    "tolerance", ["5.9 updates", "10 batches", "47 samples", "120 tokens", "0.05 epochs", "1%"]
)
def test_a_tolerance_rounds_down_to_whole_updates(tolerance):
    batch = sc.Batch(4, accumulation=2, sequence_length=3)
    plan = simple_plan(800, batch, "5 epochs", events={"log": sc.times(7)})
    assert sc.device_calls(plan, tolerance=tolerance).updates_per_call == 11


@given(
    early=testing.batches(),
    late=testing.batches(),
    data=st.builds(sc.Data, st.integers(5, 30), leftover=st.sampled_from(["flush", "carry"])),
    done=st.integers(0, 9),
    eighths=st.integers(1, 40),
)
def test_a_tolerance_in_epochs_counts_the_update_that_covers_most_of_one(
    early, late, data, done, eighths
):
    whole = simple_plan(data, {"0 updates": early, "4 updates": late}, "9 updates")
    plan = sc.resume(whole, sc.updates(done)).plan
    tolerance = sc.epochs(eighths / 8)

    ticks = [plan.at(sc.updates(update)).batches for update in range(done, 10)]
    epochs = [internals(plan).clock.value_at("epochs", tick) for tick in ticks]
    largest_update = max(differences(epochs), default=0)
    expected = tolerance.value // largest_update if largest_update else 0
    assert updates_within(tolerance, plan) == expected


def test_a_tolerance_in_steps_that_no_longer_rise_allows_any_move():
    optimizers = [sc.Optimizer("a"), sc.Optimizer("b", every=sc.at("1 update"))]
    plan = simple_plan(None, length="30 updates", optimizers=optimizers)
    rest = sc.resume(plan, "10 updates").plan
    assert updates_within(sc.steps(0, "b"), rest) == 0
    assert updates_within(sc.steps(1, "b"), rest) == 20


def test_the_rest_of_a_run_is_measured_from_its_own_start():
    plan = simple_plan(None, length="30 updates", events={"log": sc.at("30 updates")})
    rest = sc.resume(plan, "10 updates").plan
    assert sc.device_calls(rest, most=25).limited_by == ()
    assert "there are 20 updates" in repr(sc.device_calls(rest, most=7, short_last=False))


@pytest.mark.parametrize(
    ("events", "spacing"),
    [
        ([30], Spacing(gcd=0, min_gap=20)),
        ([29], Spacing(gcd=19, min_gap=20)),
        ([10, 15], Spacing(gcd=5, min_gap=5)),
    ],
)
def test_spacing_is_measured_from_the_first_update(events, spacing):
    assert measure_spacing(Listed(events), first=10, last=30) == spacing


@pytest.mark.parametrize("tolerance", ["1 update", "2 updates", "9 updates"])
def test_a_gap_after_the_first_events_counts_once_a_resume_has_changed_the_cadence(tolerance):
    plan = simple_plan(None, length="900 updates", events={"log": "20 updates"})
    cadence = sc.every("20 updates", start="21 updates") | sc.at("804 updates")
    rest = sc.resume(plan, plan.start, events={"log": cadence}).plan
    assert sc.device_calls(rest, tolerance=tolerance).updates_per_call == 3


@pytest.mark.parametrize(
    ("options", "limited_by", "reason"),
    [
        ({}, ("log",), "'log' falls on multiples of 14"),
        ({"tolerance": "99 updates"}, ("log",), "'log' falls on multiples of 14"),
        ({"most": 10}, ("log", "most"), "most=10"),
        ({"short_last": False}, ("log", "short_last"), "there are 100 updates"),
        (
            {"cross_epochs": False, "tolerance": "9 updates"},
            ("log", "cross_epochs"),
            "epochs end on multiples of 50",
        ),
    ],
)
def test_it_says_what_limited_the_size(options, limited_by, reason):
    plan = simple_plan(100, length="2 epochs", events={"log": "14 updates"})
    calls = sc.device_calls(plan, **options)
    assert calls.limited_by == limited_by
    assert reason in repr(calls)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerance": 5}, "has no unit"),
        ({"tolerance": {"logs": "1 update"}}, r"\(tolerance=\{'logs': ...\}\).*did you mean 'log'"),
        ({"tolerance": {"epoch_end": "1 update"}}, "that can move"),
        ({"tolerance": "9 tokens"}, "does not count tokens"),
        ({"most": 0}, "most=0"),
        ({"short_last": "no"}, "short_last"),
        ({"cross_epochs": None}, "cross_epochs"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(sc.ConfigError, match=message):
        sc.device_calls(simple_plan(events={"log": "2 updates"}), **options)
