"""The error of a learning rate that is held through each device call."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc import testing
from tests.helpers.builders import simple_plan


@given(
    curve=testing.curves(),
    every=st.none() | testing.cadences(),
    batch=testing.batches(),
    done=st.integers(0, 30),
    most=st.integers(1, 12),
)
def test_staleness_is_the_worst_difference_inside_a_call(curve, every, batch, done, most):
    whole = simple_plan(None, batch, "30 updates", lr=sc.Scheduler(curve, every=every))
    plan = sc.resume(whole, sc.updates(done)).plan
    calls = sc.device_calls(plan, most=most)

    lrs = plan.lrs()
    held = [lrs[update - update % calls.updates_per_call] for update in range(len(lrs))]
    assert calls.staleness() == pytest.approx(np.abs(lrs - held).max(initial=0))
    assert ("if held through a call" in repr(calls)) == (calls.staleness() > 0)
    assert "device calls" in calls.plan.explain()


def test_staleness_finds_a_short_warm_up_in_a_long_run():
    lr = sc.lr.chain(
        sc.lr.constant(0.0, until="123456789 updates"),
        sc.lr.constant(1.0, warmup="2 updates"),
    )
    plan = simple_plan(None, length="1e12 updates", lr=lr)
    assert sc.device_calls(plan, most=100).staleness() == 1.0


def test_staleness_is_sampled_from_the_first_call_to_the_last():
    """This curve is steepest at its very end, and each call is too long to look at in full."""
    size = 100
    length = 2000 * size
    lr = sc.lr.polynomial(1.0, power=0.5, until=sc.updates(2 * length))
    plan = simple_plan(None, sc.Batch(1), sc.updates(length), lr=lr)
    lrs_by_call = plan.lrs().reshape(-1, size)
    expected = np.abs(lrs_by_call - lrs_by_call[:, :1]).max()
    assert sc.device_calls(plan, most=size).staleness() == expected


@pytest.mark.parametrize("done", [0, 10**9])
@pytest.mark.parametrize("offset", [10**6 - 2, 10**6 - 1, 10**6 + 50])
def test_staleness_sees_a_step_in_the_curve_wherever_it_falls_in_a_call(done, offset):
    lr = sc.lr.chain(
        sc.lr.constant(0.0, until=sc.updates(done + offset)),
        sc.lr.constant(1.0),
    )
    plan = simple_plan(None, length="1e12 updates", lr=lr)
    rest = sc.resume(plan, sc.updates(done)).plan
    assert sc.device_calls(rest, most=100).staleness() == 1.0
