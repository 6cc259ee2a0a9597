"""`landings` against a plain loop."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._math.exact_multiples import exact_multiples
from stepcalc._math.periodic import distinct
from stepcalc.points import ALL, Listed


@settings(max_examples=max(300, settings().max_examples))
@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=5),
    st.integers(1, 14),
    st.lists(st.integers(0, 2), max_size=3),
    st.integers(1, 30),
    st.integers(1, 24),
    st.lists(st.integers(0, 5), max_size=3),
)
@example([0, 2, 3], 8, [1], 18, 15, [5, 4, 0])
def test_landings_are_those_of_a_loop(beat, length, pause, rounds, n, before):
    one_round = (beat * length)[:length] + pause
    rises = before + one_round * rounds
    low, high, readings = len(before), len(rises), np.cumsum(rises)
    counter = Listed(np.repeat(np.arange(1, high + 1), rises))
    ticks = range(low + 1, high + 1)
    expected = [
        t
        for t in ticks
        if rises[t - 1] and not readings[t - 1] % n and (t - low - 1) % len(one_round) < length
    ]

    found = exact_multiples(
        counter, n, low, rounds, period=len(one_round), length=length, beat=len(beat)
    ).within(low, high)
    counts = np.searchsorted(expected, np.arange(high + 1), "right").tolist()
    assert (
        [found.count(t) for t in range(high + 1)]
        == found.count(np.arange(high + 1)).tolist()
        == counts
    )
    assert [found.nth(k + 1) for k in range(len(expected))] == expected
    if expected:
        assert found.nth(np.arange(1, len(expected) + 1)).tolist() == expected
    for t in ticks[::7]:
        for until, period in found.cycles(t).items():
            assert (
                len(
                    {
                        counts[x + period] - counts[x]
                        for x in range(t, min(until, high) - period + 1)
                    }
                )
                <= 1
            )


def test_a_modulus_whose_products_pass_int64():
    n = 10**10 + 19
    found = exact_multiples(ALL, n, 0, 10**14, period=30, length=10, beat=1)
    expected = [t for t in range(n, 200 * n, n) if (t - 1) % 30 < 10]
    assert found.nth(np.arange(1, len(expected) + 1)).tolist() == expected
    assert found.count(np.array(expected)).tolist() == list(range(1, len(expected) + 1))


def test_its_cycles_let_a_huge_set_be_tabulated():
    found = exact_multiples(ALL, 7, 0, 10, period=10**11 + 1, length=10**10, beat=1).within(
        0, 10**12
    )
    assert distinct(found, 10**12).count(10**12) == found.count(10**12)


def test_a_long_beat_is_declined():
    with pytest.raises(sc.NotModelled):
        exact_multiples(ALL, 7, 0, 2, period=10**9, length=10**8, beat=10**7)
