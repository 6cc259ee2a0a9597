"""Progress through the epochs, against a list of its value at each tick."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepcalc.planning.epochs import Epochs, UnevenEpochs
from stepcalc.points import Listed, Tile

quarters = st.builds(Fraction, st.integers(1, 12), st.sampled_from([4, 8, 20]))


def rise(values, batches, target):
    """Extend the values evenly over some batches, to end at `target`."""
    start = values[-1]
    values.extend(start + (target - start) * Fraction(i + 1, batches) for i in range(batches))
    values[-1] = target  # with no batches, a jump


@st.composite
def epochs_with_breakpoints(draw):
    """Epochs, some of which change their slope or end at once, and the value at each tick."""
    breakpoints = [(0, 0)]
    values = [0]
    for epoch in range(draw(st.integers(0, 3))):
        changes_slope = draw(st.booleans())
        if changes_slope:
            rise(values, draw(st.integers(1, 4)), epoch + Fraction(draw(st.integers(1, 4)), 5))
            breakpoints.append((len(values) - 1, values[-1]))
        min_batches = 0 if changes_slope else 1
        rise(values, draw(st.integers(min_batches, 5)), epoch + 1)
        breakpoints.append((len(values) - 1, values[-1]))
    length = draw(st.integers(1, 6))
    rise(values, 12, values[-1] + Fraction(12, length))
    return Epochs(breakpoints, length), values


@st.composite
def uneven_epochs(draw):
    lengths = draw(st.lists(st.integers(1, 5), min_size=1, max_size=4))
    values = [0]
    for length in lengths * 3:
        rise(values, length, values[-1] + 1)
    ends = Tile(Listed(np.cumsum(lengths)), 0, sum(lengths))
    return UnevenEpochs(ends), values


@given(epochs_with_breakpoints() | uneven_epochs())
def test_values_and_their_inverse(drawn):
    epochs, values = drawn
    ticks = range(len(values))
    assert [epochs.value_at(tick) for tick in ticks] == values
    for chosen in (ticks, ticks[:1], ticks[:0]):
        expected = [float(values[tick]) for tick in chosen]
        assert epochs.values_at(np.array(chosen, dtype=np.int64)) == pytest.approx(expected)
    for tenths in range(math.floor(values[-1] * 10) + 1):
        value = Fraction(tenths, 10)
        assert epochs.first_tick_at(value) == next(tick for tick in ticks if values[tick] >= value)

    done = [math.floor(value) for value in values]
    assert [epochs.ends.count(tick) for tick in ticks] == done
    assert [epochs.under_way(tick) for tick in ticks] == [(n, done.index(n)) for n in done]


@given(epochs_with_breakpoints(), quarters, quarters, st.integers(0, 12))
def test_a_threshold_falls_on_the_first_tick_that_reaches_it(drawn, first, step, start):
    epochs, values = drawn
    reached = [max(0, (value - first) // step + 1) for value in values]
    assert [epochs.thresholds(first, step).count(tick) for tick in range(len(values))] == reached

    later = epochs.thresholds(first, step, start, len(values)).within(start)
    counts = [later.count(tick) + reached[start] for tick in range(start, len(values))]
    assert counts == reached[start:]
