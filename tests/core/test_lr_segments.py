"""The segments, phases and schedules that learning rates are made of."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
from stepcalc.points import ALL, NEVER, Stride
from tests.helpers.builders import simple_plan


def linear_decay(begin, width):
    return Segment(begin, 1.0, shape="linear", offset=begin, width=width)


@given(
    width=st.fractions(Fraction(1, 7), 10**6, max_denominator=10**4),
    offset=st.fractions(-9, 0, max_denominator=99),
    begin=st.fractions(0, 50, max_denominator=3),
    large_values=st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=4),
)
def test_progress_splits_exactly_into_its_whole_and_its_fraction(
    width, offset, begin, large_values
):
    staircase = Segment(begin, 1, offset=offset, width=width, part="whole")
    cycle = Segment(begin, 1, offset=offset, width=width, part="fraction")
    small_values = [value % 1000 for value in large_values]
    for values in (large_values, small_values):
        xs = [max(value, math.ceil(begin)) for value in values]
        exact = [(x - offset) / width for x in xs]
        wholes = [float(progress // 1) for progress in exact]
        fractions = [float(progress % 1) for progress in exact]
        assert staircase.progress(np.array(xs)) == pytest.approx(wholes, rel=1e-15)
        assert cycle.progress(np.array(xs)) == pytest.approx(fractions, abs=1e-15)
        assert [staircase.progress(x) for x in xs] == wholes
        assert [cycle.progress(x) for x in xs] == fractions


def test_a_learning_rate_is_the_same_however_it_is_asked_for():
    phases = [
        LRPhase(0, [linear_decay(0, width=8), Segment(8, 0.0)], ticks=Stride(2)),
        LRPhase(5, [Segment(0, 0.9), Segment(7, 0.8)]),
        LRPhase(NEVER, [Segment(0, 7.0)]),
    ]
    schedule = LRSchedule(ALL, phases)
    expected = [1, 1, 0.75, 0.75, 0.5, 0.9, 0.9, 0.8, 0.8]
    assert [schedule.lr_at(tick) for tick in range(9)] == expected
    assert schedule.at(np.arange(9)).tolist() == expected
    assert schedule.at(np.arange(5, 7)).tolist() == expected[5:7]
    assert schedule.used(range(9)).tolist() == expected
    assert schedule.used(range(8, 3, -2)).tolist() == expected[8:3:-2]


def test_later_phases_replace_a_schedule_from_their_first_tick():
    old = LRSchedule(ALL, [LRPhase(tick, [Segment(0, float(tick))]) for tick in (0, 2, 4)])
    new = old.followed_by(ALL, [LRPhase(3, [Segment(0, 9.0)])])
    assert new.used(range(6)).tolist() == [0, 0, 2, 9, 9, 9]
    assert old.used(range(6)).tolist() == [0, 0, 2, 2, 4, 4]


def test_rescaling_is_exact():
    curve = [Segment(0, 1.0), linear_decay(2, width=8)]
    (segment,) = rescaled(curve, old=4, new=5, factor=Fraction(1, 3))
    assert segment.begin == 5
    assert segment.offset == Fraction(13, 3)
    assert segment.width == Fraction(8, 3)


def test_rescaling_many_times_keeps_the_numbers_small_and_the_curve_true():
    curve = [linear_decay(0, width=1000), Segment(1000, 0.0)]
    factor = Fraction(1_000_003, 1_000_000)
    for _ in range(100):
        curve = rescaled(curve, old=0, new=0, factor=factor)
    width = curve[0].width
    assert width.denominator < 2**512
    assert abs(width - 1000 * factor**100) < Fraction(1, 2**200)


def test_a_curve_on_epochs_does_not_jump_when_the_batch_changes_inside_one():
    plan = simple_plan(8, sc.Batch(1), "2 epochs", lr=sc.lr.linear(1.0, on="epochs"))
    resumed = sc.resume(plan, "1.5 epochs", batch=sc.Batch(2)).plan
    samples_before_each_step = [*range(13), 14]
    expected = [1 - samples / 16 for samples in samples_before_each_step]
    assert sc.plan(resumed.run).lrs().tolist() == expected
