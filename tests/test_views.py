"""What a plot samples from a plan."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.planning.uses.views import View
from tests.support import plan_of

ONE = sc.Batch(1)


@given(st.integers(0, 10**12 - 300), st.integers(0, 300))
def test_a_short_stretch_shows_every_tick_wherever_it_lies(low, length):
    view = View(plan_of(None, ONE, "1e12 updates"), "updates", low, low + length)
    assert view.ticks().tolist() == list(range(low, low + length + 1))


@pytest.mark.parametrize("unit", ["updates", "samples", "epochs"])
def test_a_long_stretch_is_sampled_evenly_along_x_and_on_both_sides_of_a_corner(unit):
    plan = plan_of(10**12, {"0 updates": ONE, "1e9 updates": sc.Batch(10**6)}, "3 epochs")
    low, corner = 10**6, 10**9 + 12_345
    view = View(plan, unit, low, plan.end.batches)
    ticks = view.ticks([corner, 5])
    assert {low, corner - 1, corner, plan.end.batches} <= set(ticks.tolist()) and ticks[0] == low and len(ticks) < 10**4
    x = view.x(ticks)
    assert np.diff(x).max() < (x[-1] - x[0]) / 200


@pytest.mark.parametrize("epochs", [1, 7, 30, 31, 60, 61, 10**9])
def test_epoch_lines_come_at_round_numbers_and_are_few(epochs):
    view = View(plan_of(3, ONE, sc.epochs(epochs)), "epochs", 0, 3 * epochs)
    step = view.epoch_step()
    assert str(step).strip("0") in "125" and view.x(view.epoch_ends(step)).tolist() == list(
        range(step, epochs + 1, step)
    )
    assert epochs // step <= 100 and (step == 1 or epochs // step >= 8)
