"""Unions, intersections and gaps of point sets, compared with Python's own sets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepcalc._math import periodic
from stepcalc.points import Stride, Tile, splice
from tests.helpers.point_sets import LAST_TICK, POINT_SETS, list_chunks, list_points, strides

WHOLE_STRIDES = strides(steps=st.integers(1, 12))


@given(POINT_SETS, POINT_SETS)
def test_set_operations_agree_with_the_lists(first, second):
    either = sorted(set(first.listed) | set(second.listed))
    both = sorted(set(first.listed) & set(second.listed))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(periodic, "_WORTH_A_SEARCH", 2)  # so that even these small sets are tiled
        left = periodic.distinct(first.lazy, LAST_TICK)
        right = periodic.distinct(second.lazy, LAST_TICK)
        assert list_points(left) == sorted(set(first.listed))
        assert list_points(periodic.common(left, right, LAST_TICK)) == both
        assert list_points(periodic.union([left, right], LAST_TICK)) == either
        assert periodic.gaps(first.lazy, -1, LAST_TICK) == set(np.diff(first.listed).tolist())

    uncounted = periodic.Uncounted([left, right], LAST_TICK)
    assert list_chunks(uncounted) == either
    assert list_points(uncounted) == either


@given(WHOLE_STRIDES, WHOLE_STRIDES)
def test_two_whole_strides_meet_where_their_lists_do(first, second):
    meetings = periodic.common(first.lazy, second.lazy, LAST_TICK)
    assert list_points(meetings) == sorted(set(first.listed) & set(second.listed))


def test_gaps_include_the_one_from_a_period_to_the_next():
    tiled = Tile(Stride(3, first=30_003), 30_000, 10_000)
    points = splice([(0, Stride(3)), (30_000, tiled)])
    assert periodic.gaps(points, 0, 10**12) == {3, 4}
