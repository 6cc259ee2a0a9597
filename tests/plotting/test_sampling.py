"""What a plot samples from a plan."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.plotting.sampling import View, _spread, views_of
from tests.helpers.builders import plan_of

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
    assert (
        {low, corner - 1, corner, plan.end.batches} <= set(ticks.tolist())
        and ticks[0] == low
        and len(ticks) < 4600
    )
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


def test_the_batch_line_ends_with_the_last_batch_that_is_shown():
    plan = plan_of(
        None, {"0 updates": ONE, "4 updates": sc.Batch(2), "5 updates": sc.Batch(3)}, "9 updates"
    )
    lines = [[each.tolist() for each in View(plan, "updates", 0, high).batch()] for high in (4, 5)]
    assert lines == [[[0, 4], [1, 1]], [[0, 4, 5], [1, 2, 2]]]


@given(
    st.integers(1, 9),
    st.integers(1, 3),
    st.sampled_from(["flush", "carry"]),
    st.integers(0, 9),
    st.integers(0, 20),
)
def test_short_updates_are_those_in_view_with_less_than_a_full_batch(
    samples, accumulation, leftover, low, length
):
    plan = plan_of(
        sc.Data(samples, leftover=leftover), sc.Batch(1, accumulation=accumulation), "9 epochs"
    )
    high, closes = (
        min(low + length, plan.end.batches),
        [0, *plan.events["optimizer/model"].to_numpy().tolist()],
    )
    short = [
        (b, b - a) for a, b in zip(closes, closes[1:]) if b - a < accumulation and low < b <= high
    ]
    assert list(zip(*View(plan, "batches", low, high).short_updates())) == short


def test_a_zoom_is_placed_on_the_rest_or_else_on_the_original_and_at_the_same_x_on_the_other():
    again = sc.resume(plan_of(None, ONE, "20 updates"), "4 updates", batch=sc.Batch(2))
    spans = [
        [(view.low, view.high) for view in views_of(again, "samples", "6 updates", end)]
        for end in ("9 updates", "18 updates")
    ]
    assert spans == [[(8, 14), (6, 9)], [(8, 18), (6, 11)]]


@given(st.integers(0, 10**9), st.integers(0, 99), st.integers(1, 50))
def test_a_spread_stays_between_its_ends_and_leaves_no_wide_gap(low, length, most):
    found = _spread(low, low + length, most).tolist()
    assert found == sorted(found) and low <= found[0] and found[-1] <= low + length
    assert found == list(range(low, low + length + 1)) if length < most else len(found) == most
    assert np.diff([low, *found, low + length]).max() <= 2 * length / most + 1


@pytest.mark.parametrize("low", [0, 3, 14, 15])
def test_epoch_lines_begin_after_the_left_edge(low):
    ends = View(plan_of(3, ONE, "20 epochs"), "batches", low, 60).epoch_ends(5)
    assert ends.tolist() == [tick for tick in (15, 30, 45, 60) if tick > low]
