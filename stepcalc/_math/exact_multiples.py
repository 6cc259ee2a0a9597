"""Find the batches where `counter % n == 0`.

Lightning saves on that test, and with several optimizers `global_step` can skip a multiple:
rising by 6 with n=4 it goes 6, 12, 18, 24, and only batches 2, 4, ... save.

The counter repeats on two levels. It gains the same in every outer period (such as an epoch) and,
inside one, in every inner period (such as an accumulation window). Take a tick of the very first
inner period, where the counter has some `value`. After i outer and j inner periods it has

    value + i * outer_gain + j * inner_gain

Asking for that to be a multiple of n is a linear congruence, whose solutions are evenly spaced in
i and in j. So they can be counted with a formula, however long the run is. Each tick of the first
inner period gives one such family of solutions, a residue class.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import attrs
import numpy as np

from stepcalc._math.periodic import between
from stepcalc.errors import NotModelled
from stepcalc.points import LIMIT, NOTHING, Array, Cycles, IntOrArray, Points, Tile, ceil_div, clamp

_MAX_RESIDUE_CLASSES = 4096


def exact_multiples(
    counter: Points,
    n: int,
    start: int,
    repeats: int,
    *,
    outer_period: int,
    tested_ticks: int,
    inner_period: int,
) -> Points:
    """The ticks after `start` at which the counter rises to a multiple of n.

    Args:
        counter: The counter to test.
        n: The number that must divide it.
        start: The tick after which the first outer period begins.
        repeats: The number of outer periods for which the answer must be right.
        outer_period: The ticks in an outer period.
        tested_ticks: Only this many ticks at the start of each outer period are tested.
        inner_period: The ticks in an inner period.

    Examples:
        >>> from stepcalc.points import each_tick
        >>> periods = {"outer_period": 1000, "tested_ticks": 5, "inner_period": 1}
        >>> saves = exact_multiples(each_tick(6), 4, 0, 10**9, **periods)
        >>> saves.nth(np.arange(1, 5)).tolist()
        [2, 4, 1002, 1004]
    """
    periods = _Periods(
        start=start, repeats=repeats, outer=outer_period, tested=tested_ticks, inner=inner_period
    )
    multiples = _ExactMultiples(counter, n, periods.simplified())
    if not multiples.residue_classes:
        return NOTHING
    return Tile(multiples, start, multiples.full_period)


@attrs.frozen(kw_only=True, repr=False)
class _Periods:
    """How the counter repeats, in ticks. See `exact_multiples`."""

    start: int
    repeats: int
    outer: int
    tested: int
    inner: int

    def simplified(self) -> _Periods:
        runs_unbroken = self.tested == self.outer and self.tested % self.inner == 0
        if self.repeats > 1 and runs_unbroken:  # then one long outer period will do
            ticks = self.repeats * self.outer
            return attrs.evolve(self, repeats=1, outer=ticks, tested=ticks)
        return attrs.evolve(self, inner=min(self.inner, self.tested))


@attrs.frozen(kw_only=True, repr=False)
class _ResidueClass:
    """The multiples that fall `offset` ticks into an inner period.

    They occur in the outer periods `first_outer + k * outer_spacing`, for k = 0, 1, and so on.
    In the k-th of those, they occur in each inner period j for which `j + phase + k * drift` is a
    multiple of `inner_spacing`. The spacings and the drift are the same for every class.
    """

    offset: int
    first_outer: int
    phase: int


class _ExactMultiples(Points):
    def __init__(self, counter: Points, n: int, periods: _Periods) -> None:
        start = periods.start
        start_value = counter.count(start)
        inner_gain = counter.count(start + periods.inner) - start_value
        outer_gain = counter.count(start + periods.outer) - start_value
        if min(periods.inner, inner_gain) > _MAX_RESIDUE_CLASSES:
            raise NotModelled(
                f"the steps repeat only every {periods.inner:,} batches; "
                "use intervals that divide each other."
            )

        # Inner periods cannot change the counter's remainder by `inner_gcd`, so the outer periods
        # must bring that to 0. Neither kind can change its remainder by `outer_gcd`.
        inner_gcd = math.gcd(inner_gain, n)
        outer_gcd = math.gcd(outer_gain, inner_gcd)
        self._periods = periods
        self._inner_spacing = n // inner_gcd
        self._outer_spacing = inner_gcd // outer_gcd
        # Multiplying by a modular inverse turns a gain into the periods that it takes.
        inner_inverse = pow(inner_gain // inner_gcd, -1, self._inner_spacing)
        outer_inverse = pow(outer_gain // outer_gcd, -1, self._outer_spacing)
        self._drift = outer_gain // outer_gcd * inner_inverse % self._inner_spacing

        self.residue_classes: list[_ResidueClass] = []
        for tick in between(counter, start, start + periods.inner).tolist():
            value = counter.count(tick)
            if value % outer_gcd:
                continue
            first_outer = -value // outer_gcd * outer_inverse % self._outer_spacing
            value_there = value + first_outer * outer_gain
            phase = value_there // inner_gcd * inner_inverse % self._inner_spacing
            self.residue_classes.append(
                _ResidueClass(offset=tick - start, first_outer=first_outer, phase=phase)
            )

        # After this many outer periods the counter's remainder is back where it began.
        outers_to_repeat = n // math.gcd(n, outer_gain)
        self.full_period = periods.outer * min(periods.repeats, outers_to_repeat)
        self._tick_spacing = self._inner_spacing * periods.inner  # within one class
        self._outer_bits = n.bit_length() if periods.repeats > 1 else 0
        largest_product = 4 * n * max(n, periods.inner)
        self._overflows_int64 = largest_product > LIMIT

    def count(self, tick: IntOrArray) -> IntOrArray:
        if self._overflows_int64 and type(tick) is not int:
            return _map_as_ints(self.count, tick)
        periods = self._periods
        elapsed = clamp(tick - periods.start, 0)
        outer, ticks_into = divmod(elapsed, periods.outer)
        ticks_tested = clamp(ticks_into, 0, periods.tested)
        return self._count_before(outer) + self._count_inside(outer, ticks_tested)

    def nth(self, rank: IntOrArray) -> IntOrArray:
        if self._overflows_int64 and type(rank) is not int:
            return _map_as_ints(self.nth, rank)
        outer = _last_below(self._count_before, rank, self._outer_bits)
        index_in_outer = rank - 1 - self._count_before(outer)

        # Inside an outer period the pattern repeats, so search only one repeat of it.
        spacing = self._tick_spacing
        repeats, index = divmod(index_in_outer, self._count_inside(outer, spacing))
        count_inside = functools.partial(self._count_inside, outer)
        ticks_into = _last_below(count_inside, index + 1, spacing.bit_length()) + 1

        outer_start = self._periods.start + outer * self._periods.outer
        return outer_start + repeats * spacing + ticks_into

    def cycles(self, tick: int) -> Cycles:
        periods = self._periods
        outer_start = tick - (tick - periods.start) % periods.outer
        outer_end = outer_start + periods.outer
        next_rank = self.count(tick) + 1
        # Do not look beyond this outer period, where `nth` may no longer be right.
        quiet_until = outer_end
        if next_rank <= self.count(outer_end):
            quiet_until = self.nth(next_rank) - 1
        return {outer_start + periods.tested: self._tick_spacing, quiet_until: 1}

    def definition(self) -> tuple[object, ...]:
        spacings = (self._inner_spacing, self._outer_spacing)
        return self._periods, spacings, self._drift, self._outer_bits, self.residue_classes

    def _count_before(self, outer: IntOrArray) -> IntOrArray:
        """The multiples in all the outer periods before this one."""
        periods = self._periods
        spacing = self._inner_spacing
        count = 0
        for residue in self.residue_classes:
            outers = ceil_div(outer - residue.first_outer, self._outer_spacing)
            last_inner = (periods.tested - residue.offset) // periods.inner
            # From a to b there are b // spacing - (a - 1) // spacing multiples of the spacing.
            # Here a is `phase + k * drift` and b is `a + last_inner`, summed over k.
            count += _floor_sum(residue.phase + last_inner, self._drift, outers, divisor=spacing)
            count -= _floor_sum(residue.phase - 1, self._drift, outers, divisor=spacing)
        return count

    def _count_inside(self, outer: IntOrArray, ticks: IntOrArray) -> IntOrArray:
        """The multiples in the first `ticks` of an outer period."""
        count = 0
        for residue in self.residue_classes:
            k, remainder = divmod(outer - residue.first_outer, self._outer_spacing)
            first_inner = -(residue.phase + k * self._drift) % self._inner_spacing
            first_tick = residue.offset + first_inner * self._periods.inner
            multiples = (ticks - first_tick) // self._tick_spacing + 1
            count += _zero_unless(remainder == 0, multiples)
        return count


def _map_as_ints(function: Callable[[int], int], values: Array) -> Array:
    """Apply a function to each element as a Python int, which cannot overflow."""
    return np.array([function(value) for value in values.tolist()], dtype=np.int64)


def _zero_unless(condition: IntOrArray, value: IntOrArray) -> IntOrArray:
    """`value if condition else 0`, for ints and for arrays."""
    if isinstance(condition, np.ndarray):
        return np.where(condition, value, 0)
    return value if condition else 0


def _last_below(
    increasing: Callable[[IntOrArray], IntOrArray], target: IntOrArray, bits: int
) -> IntOrArray:
    """The greatest x below `2**bits` with `increasing(x) < target`, found one bit at a time."""
    x = target * 0  # zero, as an int or an array like the target
    for bit in reversed(range(bits)):
        step = 1 << bit
        is_still_below = increasing(x + step) < target
        x = x + _zero_unless(is_still_below, step)
    return x


def _floor_sum(first: IntOrArray, step: int, terms: IntOrArray, *, divisor: int) -> IntOrArray:
    """The sum of `(first + k * step) // divisor` for k in `range(terms)`, in logarithmic time.

    The sum counts the grid points under a line. Take off the whole rows and triangles, swap the
    axes, and the rest is the same problem with smaller numbers, as in Euclid's algorithm.

    >>> _floor_sum(1, 2, 4, divisor=3) == 1 // 3 + 3 // 3 + 5 // 3 + 7 // 3
    True
    """
    total = 0
    while True:
        whole_step, next_divisor = divmod(step, divisor)
        whole_first, first = divmod(first, divisor)
        triangle = terms * (terms - 1) // 2
        total = total + whole_step * triangle + whole_first * terms
        if not next_divisor:
            return total
        terms, first = divmod(next_divisor * terms + first, divisor)
        step = divisor
        divisor = next_divisor
