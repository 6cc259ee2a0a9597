"""Legs, regimes and rates, on their own."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc.planning.rates import LRPhase, LRSchedule, Segment, rescaled
from stepcalc.points import ALL, NEVER, Stride
from tests.helpers.builders import plan_of

widths = st.fractions(Fraction(1, 7), 10**6, max_denominator=10**4)


@given(
    widths,
    st.fractions(-9, 0, max_denominator=99),
    st.fractions(0, 50, max_denominator=3),
    st.lists(st.integers(0, 2**63 - 1), min_size=1, max_size=4),
)
def test_progress_splits_exactly_into_its_whole_and_its_fraction(width, origin, begin, readings):
    for x in (readings, [each % 1000 for each in readings]):
        x = [max(each, math.ceil(begin)) for each in x]
        exact = [divmod((each - origin) / width, 1) for each in x]
        whole, rest = (
            Segment(begin, 1, origin=origin, width=width, part=part).progress(np.array(x))
            for part in ("whole", "fraction")
        )
        assert whole == pytest.approx([float(each[0]) for each in exact], rel=1e-15)
        assert rest == pytest.approx([float(each[1]) for each in exact], abs=1e-15)


def test_a_rate_is_the_same_however_it_is_asked_for():
    falling = [Segment(0, 1.0, 0.0, "linear", 0, 8), Segment(8, 0.0)]
    regimes = [
        LRPhase(0, falling, ALL, Stride(2)),
        LRPhase(5, [Segment(0, 0.9), Segment(7, 0.8)]),
        LRPhase(NEVER, [Segment(0, 7.0)]),
    ]
    rate, expected = LRSchedule(ALL, regimes), [1, 1, 0.75, 0.75, 0.5, 0.9, 0.9, 0.8, 0.8]
    assert (
        rate.at(np.arange(9)).tolist()
        == [rate.lr_at(t) for t in range(9)]
        == rate.used(range(9)).tolist()
        == expected
    )
    assert rate.at(np.arange(5, 7)).tolist() == [0.9, 0.9] and rate.used(
        range(8, 3, -2)
    ).tolist() == [0.8, 0.9, 0.5]


def test_a_stretch_is_exact():
    (leg,) = rescaled([Segment(0, 1.0), Segment(2, 1.0, 0.0, "linear", 2, 8)], 4, 5, Fraction(1, 3))
    assert (leg.begin, leg.origin, leg.width) == (5, Fraction(13, 3), Fraction(8, 3))


def test_many_stretches_keep_the_numbers_small_and_the_curve_true():
    legs, factor = (
        [Segment(0, 1.0, 0.0, "linear", 0, 1000), Segment(1000, 0.0)],
        Fraction(1_000_003, 1_000_000),
    )
    for _ in range(100):
        legs = rescaled(legs, 0, 0, factor)
    assert legs[0].width.denominator < 2**512 and abs(
        legs[0].width - 1000 * factor**100
    ) < Fraction(1, 2**200)


def test_a_curve_on_epochs_does_not_jump_when_the_batch_changes_inside_one():
    plan = plan_of(8, sc.Batch(1), "2 epochs", lr=sc.lr.linear(1.0, on="epochs"))
    rest = sc.resume(plan, "1.5 epochs", batch=sc.Batch(2)).plan
    assert sc.plan(rest.run).lrs().tolist() == [1 - k / 16 for k in (*range(13), 14)]
