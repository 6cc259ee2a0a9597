"""Learning rates as closed forms over a counter. These are the only floats in a plan."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import attrs
import numpy as np

from stepcalc.planning.events import as_array
from stepcalc.points import ALL, LIMIT, NEVER, Array, Number, Points, clamp, lcm

_CHUNK = 2**14  # elements at a time, so that temporaries stay in the processor's cache

# Each shape maps progress p and the leg's parameter to a height between 0 (low) and 1 (high).
_SHAPES: dict[str, Callable[[Array, float], Array]] = {
    "linear up": lambda p, _: p,
    "linear": lambda p, _: 1.0 - p,
    "cosine up": lambda p, _: 0.5 - 0.5 * np.cos(math.pi * p),
    "cosine": lambda p, _: 0.5 + 0.5 * np.cos(math.pi * p),
    "sqrt up": lambda p, _: 1.0 - np.sqrt(np.maximum(1.0 - p, 0.0)),
    "sqrt": lambda p, _: 1.0 - np.sqrt(p),
    "power": lambda p, power: np.power(np.maximum(1.0 - p, 0.0), power),
    "inverse sqrt": lambda p, _: 1.0 / np.sqrt(1.0 + p),
    "exponential": lambda p, factor: np.power(factor, p),
    "triangle": lambda p, rise: np.where(
        p < rise, p / (rise or 1.0), (1.0 - p) / (1.0 - rise or 1.0)
    ),
}


@attrs.frozen
class Segment:
    """From `begin` on, the rate at x is low + (high - low) * shape((x - origin) / width).

    With no shape it is `high`. `part` may keep just the "whole" or the "fraction" part of the
    progress, which is split exactly, so that a stair or a restart is never a step off.
    """

    begin: Number
    high: float
    low: float = 0.0
    shape: str = ""
    origin: Number = 0
    width: Number = 1
    parameter: float = 0.0
    part: str = ""

    def progress(self, x: Array) -> Array:
        base = math.ceil(self.begin)
        offset = base - self.origin
        if not self.part:
            return ((x - base) + float(offset)) / float(self.width)
        pace, lead = 1 / Fraction(self.width), offset / Fraction(self.width)
        over = lcm(pace.denominator, lead.denominator)
        times, plus = int(pace * over), int(lead * over)
        fits = max((int(x.max()) - base + 1) * times + abs(plus), over) <= LIMIT
        scaled = (x - base if fits else x.astype(object) - base) * times + plus
        return (scaled // over if self.part == "whole" else scaled % over / over).astype(np.float64)

    def values(self, x: Array) -> Array | float:
        if not self.shape:
            return self.high
        return self.low + (self.high - self.low) * _SHAPES[self.shape](
            self.progress(x), self.parameter
        )


def rescaled(legs: Sequence[Segment], old: Number, new: Number, factor: Number) -> list[Segment]:
    """The legs from `old` on, moved to start at `new` and stretched by `factor`."""
    first = max(0, bisect_right([leg.begin for leg in legs], old) - 1)
    return [
        attrs.evolve(
            leg,
            begin=_limit_precision(new + max(0, leg.begin - old) * factor),
            origin=_limit_precision(new + (leg.origin - old) * factor),
            width=_limit_precision(leg.width * factor),
        )
        for leg in legs[first:]
    ]


def _limit_precision(number: Number) -> Number:
    """Each stretch adds digits to a fraction, so after many it is rounded, far below what a float can show."""
    return number if number.denominator < 2**512 else Fraction(round(number * 2**256), 2**256)


def joined(legs: Sequence[Segment]) -> list[Segment]:
    """The legs in order, where each overrides those before it that begin no earlier."""
    kept: list[Segment] = []
    for leg in legs:
        while kept and kept[-1].begin >= leg.begin:
            kept.pop()
        kept.append(leg)
    return kept


def _runs(begins: Sequence[int], x: Array) -> Iterator[tuple[int, slice]]:
    """Split sorted x by the last of `begins` that each element has reached."""
    first, last = (max(1, bisect_right(begins, int(x[i]))) for i in (0, -1))
    edges = [0, *(x.searchsorted(begins[first:last]).tolist() if first < last else ()), len(x)]
    for i, low, high in zip(range(first - 1, last), edges, edges[1:]):
        if low < high:
            yield i, slice(low, high)


class LRPhase:
    """From tick `begin`, `legs` at the reading that `axis` had at the last of the scheduler's `ticks`.

    `in_step` promises that the axis is the optimizer's own steps and that the scheduler follows
    each group of `in_step` of them. Rates then come straight from step numbers, which is much faster.
    """

    def __init__(
        self,
        begin: int,
        legs: Sequence[Segment],
        axis: Points = ALL,
        ticks: Points = ALL,
        in_step: int = 0,
    ) -> None:
        self.begin, self.legs, self.axis, self.ticks, self.in_step = (
            begin,
            joined(legs),
            axis,
            ticks,
            in_step,
        )
        self._begins = [math.ceil(leg.begin) for leg in self.legs]

    def value_at(self, ticks: Array) -> Array:
        return self.axis.count(clamp(self.ticks.latest(ticks), self.begin))

    def write(self, x: Array, out: Array) -> None:
        for i, part in _runs(self._begins, x):
            out[part] = self.legs[i].values(x[part])


class LRSchedule:
    """One optimizer's rate through a run. `steps` is its counter, and `regimes` are in order."""

    def __init__(self, steps: Points, regimes: Sequence[LRPhase]) -> None:
        self.steps, self.phases = steps, tuple(regimes)
        self._begins = [regime.begin for regime in regimes]
        self._steps_before = [
            steps.count(begin) if begin < NEVER else NEVER for begin in self._begins
        ]

    def at(self, ticks: Array) -> Array:
        """The rate in force at each of some sorted ticks."""
        out = np.empty(len(ticks))
        for i, part in _runs(self._begins, ticks):
            self.phases[i].write(self.phases[i].value_at(ticks[part]), out[part])
        return out

    def breakpoints(self) -> list[int]:
        """The ticks at which the curve changes its shape, which a sample of it must not miss."""
        return [
            max(each.begin, each.axis.first_tick_at(begin))
            for each in self.phases
            for begin in each._begins
        ]

    def lr_at(self, tick: int) -> float:
        regime, out = self.phases[max(0, bisect_right(self._begins, tick) - 1)], np.empty(1)
        regime.write(np.array([regime.value_at(tick)], dtype=np.int64), out)
        return float(out[0])

    def used(self, earlier: range) -> Array:
        """The rate of each step, given as the number of steps before it."""
        if earlier.step < 0:
            return self.used(earlier[::-1])[::-1].copy()
        out = np.empty(len(earlier))
        for first in range(0, len(earlier), _CHUNK):
            before, chunk = as_array(earlier[first : first + _CHUNK]), out[first : first + _CHUNK]
            for i, part in _runs(self._steps_before, before):
                regime, x = self.phases[i], before[part]
                if regime.in_step != 1:
                    x = (
                        x - x % regime.in_step
                        if regime.in_step
                        else regime.value_at(self.steps.nth(x + 1) - 1)
                    )
                regime.write(x, chunk[part])
        return out
