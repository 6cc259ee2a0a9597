"""The ticks where `counter % n == 0`, compared with a plain loop."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import stepcalc as sc
from stepcalc._math.exact_multiples import exact_multiples
from stepcalc._math.periodic import distinct
from stepcalc.points import ALL, Listed, only, same_definition, total


def multiples_by_loop(rises, n, is_tested):
    """The tested ticks at which a counter with these rises has just reached a multiple of n."""
    ticks = []
    value = 0
    for tick, rise in enumerate(rises, 1):
        value += rise
        if rise and value % n == 0 and is_tested(tick):
            ticks.append(tick)
    return ticks


@settings(max_examples=max(300, settings().max_examples))
@given(
    earlier_rises=st.lists(st.integers(0, 5), max_size=3),
    inner_rises=st.lists(st.integers(0, 4), min_size=1, max_size=5),
    length=st.integers(1, 14),
    untested_rises=st.lists(st.integers(0, 2), max_size=3),
    repeats=st.integers(1, 30),
    n=st.integers(1, 24),
)
@example(
    earlier_rises=[5, 4, 0], inner_rises=[0, 2, 3], length=8, untested_rises=[1], repeats=18, n=15
)
def test_the_multiples_are_those_of_a_loop(
    earlier_rises, inner_rises, length, untested_rises, repeats, n
):
    outer_rises = (inner_rises * length)[:length] + untested_rises
    rises = earlier_rises + outer_rises * repeats
    start = len(earlier_rises)
    stop = len(rises)
    period = len(outer_rises)

    def is_tested(tick):
        return tick > start and (tick - start - 1) % period < length

    expected = multiples_by_loop(rises, n, is_tested)
    all_ticks = np.arange(stop + 1)
    counts = np.searchsorted(expected, all_ticks, "right").tolist()

    counter = Listed(np.repeat(all_ticks[1:], rises))
    multiples = exact_multiples(
        counter,
        n,
        start,
        repeats,
        outer_period=period,
        tested_ticks=length,
        inner_period=len(inner_rises),
    ).within(start, stop)

    assert [multiples.count(tick) for tick in range(stop + 1)] == counts
    assert multiples.count(all_ticks).tolist() == counts
    assert [multiples.nth(index + 1) for index in range(len(expected))] == expected
    if expected:
        assert multiples.nth(np.arange(len(expected)) + 1).tolist() == expected
    for tick in range(start + 1, stop + 1, 7):
        for until, cycle in multiples.cycles(tick).items():
            firsts = range(tick, min(until, stop) - cycle + 1)
            gains = {counts[first + cycle] - counts[first] for first in firsts}
            assert len(gains) <= 1


def test_an_n_whose_products_overflow_int64():
    n = 10**10 + 19
    multiples = exact_multiples(ALL, n, 0, 10**14, outer_period=30, tested_ticks=10, inner_period=1)
    expected = [tick for tick in range(n, 200 * n, n) if (tick - 1) % 30 < 10]
    ranks = list(range(1, len(expected) + 1))
    assert multiples.nth(np.array(ranks)).tolist() == expected
    assert multiples.count(np.array(expected)).tolist() == ranks


def test_its_cycles_let_a_huge_set_be_filtered():
    stop = 10**12
    multiples = exact_multiples(
        ALL, 7, 0, 10, outer_period=10**11 + 1, tested_ticks=10**10, inner_period=1
    )
    assert distinct(multiples.within(0, stop), stop).count(stop) == multiples.count(stop)


def test_a_long_inner_period_is_refused():
    with pytest.raises(sc.NotModelled):
        exact_multiples(ALL, 7, 0, 2, outer_period=10**9, tested_ticks=10**8, inner_period=10**7)


def test_multiples_have_the_same_definition_only_if_their_ticks_agree():
    def multiples(counter=ALL, n=7, length=10):
        return exact_multiples(
            counter, n, 0, 5, outer_period=30, tested_ticks=length, inner_period=1
        )

    assert same_definition(multiples(), multiples())
    assert not same_definition(multiples(), multiples(n=11))
    assert not same_definition(multiples(), multiples(length=9))
    assert not same_definition(multiples(), multiples(counter=total([only(0), ALL])))
