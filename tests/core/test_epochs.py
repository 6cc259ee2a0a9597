"""Progress through the epochs, against a list of its reading at each tick."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepcalc.planning.epochs import Epochs

fractions = st.builds(Fraction, st.integers(1, 12), st.sampled_from([1, 2, 5]))


@st.composite
def epochs(draw):
    """Whole epochs, and ones whose pace changes on the way or that end at once; with the reading at each tick."""
    knots, readings, length = [(0, 0)], [0], draw(st.integers(1, 6))

    def go(ticks, value):
        start = readings[-1]
        readings.extend(start + (value - start) * Fraction(i + 1, ticks) for i in range(ticks))
        readings[-1] = value
        knots.append((len(readings) - 1, value))

    for epoch in range(draw(st.integers(0, 3))):
        changes = draw(st.booleans())
        if changes:
            go(draw(st.integers(1, 4)), epoch + Fraction(draw(st.integers(1, 4)), 5))
        go(draw(st.integers(not changes, 5)), epoch + 1)
    last = readings[-1]
    return Epochs(knots, length), readings + [last + Fraction(i + 1, length) for i in range(12)]


@given(epochs())
def test_readings_and_their_inverse(drawn):
    own, readings = drawn
    ticks = range(len(readings))
    assert [own.value_at(t) for t in ticks] == readings
    for chosen in (ticks, ticks[:1], ticks[:0]):
        assert own.values_at(np.array(chosen, dtype=np.int64)) == pytest.approx(
            [float(readings[t]) for t in chosen]
        )
    for value in (Fraction(k, 10) for k in range(math.floor(readings[-1] * 10) + 1)):
        assert own.first_tick_at(value) == next(t for t in ticks if readings[t] >= value)
    done = [math.floor(reading) for reading in readings]
    assert [own.ends.count(t) for t in ticks] == done
    assert [own.under_way(t) for t in ticks] == [(n, done.index(n)) for n in done]


@given(epochs(), fractions, fractions, st.integers(0, 12))
def test_marks_fall_on_the_first_tick_that_reaches_them(drawn, first, step, low):
    own, readings = drawn
    passed = [max(0, (reading - first / 4) // (step / 4) + 1) for reading in readings]
    assert [own.marks(first / 4, step / 4).count(t) for t in range(len(readings))] == passed
    later = own.marks(first / 4, step / 4, low, len(readings)).within(low)
    assert [later.count(t) + passed[low] for t in range(low, len(readings))] == passed[low:]
