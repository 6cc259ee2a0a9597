"""The finding about last events that are lost because a run rounds its length down."""

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc

RUN = sc.Run(data=sc.Data(), batch=sc.Batch(2048, sequence_length=4096), length="2T tokens")


def make_plan(**events):
    return sc.plan(attrs.evolve(RUN, events=events))


@pytest.mark.parametrize(
    ("events", "code", "severity"),
    [
        ({"checkpoint": "500B tokens"}, "no-final-checkpoint", "warning"),
        ({"checkpoint": sc.at("1T tokens", "2T tokens")}, "no-final-checkpoint", "warning"),
        (
            {"checkpoint": "500B tokens", "validation": "100B tokens", "log": "1B tokens"},
            "no-final-checkpoint",
            "warning",
        ),
        ({"checkpoint": "2T tokens"}, "never-fires", "warning"),
        ({"validation": sc.every("300B tokens", start="200B tokens")}, "never-fires", "warning"),
        ({"log": "1B tokens"}, "never-fires", "note"),
    ],
)
def test_lost_events_are_one_finding_and_rounding_up_brings_them_back(events, code, severity):
    plan = make_plan(**events)
    (finding,) = sc.check(plan)
    assert (finding.code, finding.severity) == (code, severity)
    assert all(f"the {name!r} due at 2T tokens" in finding.message for name in events)
    assert finding.changes == {"rounding": "up"}

    fixed = sc.plan(attrs.evolve(plan.run, **finding.changes))
    assert not sc.check(fixed)
    assert all(fixed.events[name][-1].at == fixed.end.batches for name in events)


@pytest.mark.parametrize(
    "cadence",
    [
        "300B tokens",
        "1M tokens",
        "10 updates",
        "25%",
        sc.every("500B tokens", until="1.5T tokens"),
        sc.every("500B tokens") | sc.at("100%"),
    ],
)
def test_an_event_that_rounding_does_not_lose_draws_nothing(cadence):
    assert not sc.check(make_plan(validation=cadence))


@pytest.mark.parametrize("batch", [None, sc.Batch(64), sc.Batch(4096)])
def test_a_resume_gets_its_last_event_back_with_a_longer_length(batch):
    plan = make_plan(validation="500B tokens")
    (finding,) = sc.check(sc.resume(plan, "1000 updates", batch=batch))
    fixed = sc.resume(plan, "1000 updates", batch=batch, **finding.changes)
    assert fixed.plan.events["validation"].to_numpy().tolist()[3:] == [fixed.plan.end.batches]
    assert not sc.check(fixed)


@given(size=st.integers(1, 9), length=st.integers(9, 70), interval=st.integers(0, 35))
def test_a_last_event_is_reported_exactly_when_it_is_lost(size, length, interval):
    if interval:
        cadence = sc.every(sc.samples(interval))
        thresholds = range(interval, length + 1, interval)
    else:
        cadence = sc.doubling(until="64 samples")
        thresholds = [2**power for power in range(7) if 2**power <= length]
    run = sc.Run(
        data=sc.Data(), batch=sc.Batch(size), length=sc.samples(length), events={"test": cadence}
    )
    last_update = length // size
    due_updates = [-(-threshold // size) for threshold in thresholds]
    is_lost = last_update + 1 in due_updates and last_update not in due_updates
    changes = [finding.changes for finding in sc.check(sc.plan(run))]
    assert ({"rounding": "up"} in changes) == is_lost
