"""The points that a plot samples from a plan."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.plotting.sampling import View, build_views, sample_range
from tests.helpers.builders import simple_plan, ticks

ONE_SAMPLE = sc.Batch(1)


@given(st.integers(0, 10**12 - 300), st.integers(0, 300))
def test_a_short_view_shows_every_tick_wherever_it_lies(start, length):
    plan = simple_plan(None, ONE_SAMPLE, "1e12 updates")
    view = View(plan=plan, unit="updates", start=start, stop=start + length)
    assert view.sample_ticks().tolist() == list(range(start, start + length + 1))


@pytest.mark.parametrize("unit", ["updates", "samples", "epochs"])
def test_a_long_view_is_sampled_evenly_along_x_and_on_both_sides_of_a_corner(unit):
    phases = {"0 updates": ONE_SAMPLE, "1e9 updates": sc.Batch(10**6)}
    plan = simple_plan(10**12, phases, "3 epochs")
    view = View(plan=plan, unit=unit, start=10**6, stop=plan.end.batches)
    corner = 10**9 + 12_345
    corner_out_of_view = 5

    sampled = view.sample_ticks([corner, corner_out_of_view])
    assert sampled[0] == view.start
    assert sampled[-1] == view.stop
    assert {corner - 1, corner} <= set(sampled.tolist())
    assert len(sampled) < 4600
    x = view.x(sampled)
    assert np.diff(x).max() < np.ptp(x) / 200


@pytest.mark.parametrize("epochs", [1, 7, 30, 31, 60, 61, 10**9])
def test_epoch_lines_come_at_round_numbers_and_are_few(epochs):
    plan = simple_plan(3, ONE_SAMPLE, sc.epochs(epochs))
    view = View(plan=plan, unit="epochs", start=0, stop=plan.end.batches)
    every = view.epochs_per_line()
    assert str(every).rstrip("0") in ("1", "2", "5")

    lines = view.x(view.epoch_ends(every)).tolist()
    assert lines == list(range(every, epochs + 1, every))
    assert min(epochs, 8) <= len(lines) <= 20


@pytest.mark.parametrize("start", [0, 3, 14, 15])
def test_epoch_lines_begin_after_the_left_edge(start):
    view = View(plan=simple_plan(3, ONE_SAMPLE, "20 epochs"), unit="batches", start=start, stop=60)
    expected = [tick for tick in (15, 30, 45, 60) if tick > start]
    assert view.epoch_ends(every=5).tolist() == expected


@pytest.mark.parametrize(("stop", "x", "sizes"), [(4, [0, 4], [1, 1]), (5, [0, 4, 5], [1, 2, 2])])
def test_the_batch_line_ends_with_the_last_batch_that_is_shown(stop, x, sizes):
    phases = {"0 updates": ONE_SAMPLE, "4 updates": sc.Batch(2), "5 updates": sc.Batch(3)}
    plan = simple_plan(None, phases, "9 updates")
    line = View(plan=plan, unit="updates", start=0, stop=stop).global_batch()
    assert line.x.tolist() == x
    assert line.y.tolist() == sizes


@given(
    data=st.builds(sc.Data, st.integers(1, 9), leftover=st.sampled_from(["flush", "carry"])),
    accumulation=st.integers(1, 3),
    start=st.integers(0, 9),
    length=st.integers(0, 20),
)
def test_short_updates_are_those_in_view_with_less_than_a_full_batch(
    data, accumulation, start, length
):
    plan = simple_plan(data, sc.Batch(1, accumulation=accumulation), "9 epochs")
    stop = min(start + length, plan.end.batches)
    updates = [0, *ticks(plan.events["optimizer/model"])]
    expected = []
    for previous, tick in zip(updates, updates[1:]):
        size = tick - previous
        if size < accumulation and start < tick <= stop:
            expected.append((tick, size))

    dots = View(plan=plan, unit="batches", start=start, stop=stop).short_updates()
    assert list(zip(dots.x, dots.y)) == expected


@pytest.mark.parametrize(
    ("until", "original_ticks", "resumed_ticks"),
    [
        ("9 updates", (8, 14), (6, 9)),
        ("18 updates", (8, 18), (6, 11)),  # only the original run has that many updates
    ],
)
def test_a_zoom_covers_the_same_x_in_a_resume_and_in_its_original(
    until, original_ticks, resumed_ticks
):
    resume = sc.resume(simple_plan(None, ONE_SAMPLE, "20 updates"), "4 updates", batch=sc.Batch(2))
    original, resumed = build_views(resume, "samples", start="6 updates", until=until)
    assert (original.start, original.stop) == original_ticks
    assert (resumed.start, resumed.stop) == resumed_ticks


@given(st.integers(0, 10**9), st.integers(0, 99), st.integers(1, 50))
def test_samples_stay_in_their_range_and_leave_no_wide_gap(first, width, max_samples):
    last = first + width
    samples = sample_range(first, last, max_samples).tolist()
    if width < max_samples:
        assert samples == list(range(first, last + 1))
    else:
        assert len(samples) == max_samples
    gaps = np.diff([first, *samples, last])
    assert gaps.min() >= 0
    assert gaps.max() <= 2 * width / max_samples + 1
