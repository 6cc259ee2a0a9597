"""Learning rates as formulas over a counter. They are the only floats in a plan.

A curve is a list of `Segment`s, such as a warm-up and then a cosine. An `LRPhase` ties a curve to
the counter that drives it. An `LRSchedule` is one optimizer's phases: a new one begins when a
resume or SWA replaces the scheduler.
"""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

import attrs
import numpy as np

from stepcalc.planning.arrays import as_array
from stepcalc.points import ALL, LIMIT, NEVER, Array, Number, Points, clamp, lcm

_CHUNK = 2**14  # steps at a time, so that temporary arrays stay in the processor's cache
_MAX_DENOMINATOR = 2**512
_ROUNDED_DENOMINATOR = 2**256


def _triangle(progress: Array, peak_at: float) -> Array:
    # Both sides are computed, so a side of no length must not divide by zero.
    rising = progress / (peak_at or 1.0)
    falling = (1.0 - progress) / (1.0 - peak_at or 1.0)
    if isinstance(progress, float):
        return rising if progress < peak_at else falling
    return np.where(progress < peak_at, rising, falling)


def _as_floats(numbers: Array | float) -> Array:
    if isinstance(numbers, np.ndarray):
        return numbers.astype(np.float64)
    return float(numbers)


def _remaining(progress: Array) -> Array:
    if isinstance(progress, float):
        return max(1.0 - progress, 0.0)
    return np.maximum(1.0 - progress, 0.0)


# Each shape maps the progress, and the segment's parameter, to a height from 0 to 1. One number
# goes through NumPy's functions too, so that it gives the same bits as an array.
_SHAPES: dict[str, Callable[[Array, float], Array]] = {
    "linear up": lambda progress, _: progress,
    "linear": lambda progress, _: 1.0 - progress,
    "cosine up": lambda progress, _: 0.5 - 0.5 * np.cos(math.pi * progress),
    "cosine": lambda progress, _: 0.5 + 0.5 * np.cos(math.pi * progress),
    "sqrt up": lambda progress, _: 1.0 - np.sqrt(_remaining(progress)),
    "sqrt": lambda progress, _: 1.0 - np.sqrt(progress),
    "power": lambda progress, power: np.power(_remaining(progress), power),
    "inverse sqrt": lambda progress, _: 1.0 / np.sqrt(1.0 + progress),
    "exponential": lambda progress, factor: np.power(factor, progress),
    "triangle": _triangle,
}


@attrs.frozen(slots=False)  # so that it can cache
class Segment:
    """One formula of a learning-rate curve, as a function of a counter's value x.

        lr = min_lr + (max_lr - min_lr) * shape(progress), where progress = (x - offset) / width

    Attributes:
        begin: The x from which it applies, until the next segment begins.
        max_lr: The learning rate at the top of the shape.
        min_lr: The learning rate at the bottom of the shape.
        shape: Such as "linear" or "cosine up". With none, the learning rate stays at `max_lr`.
        offset: The x at which the progress is 0.
        width: How far x goes for a progress of 1.
        parameter: The power, the decay factor, or the progress at which a triangle peaks.
        part: "whole" rounds the progress down, for a staircase. "fraction" keeps what is left
            over, for a cycle.

    Examples:
        >>> import numpy as np
        >>> from stepcalc.planning.rates import Segment
        >>> warmup = Segment(0, 1.0, shape="linear up", width=4)
        >>> warmup.values(np.arange(4)).tolist()
        [0.0, 0.25, 0.5, 0.75]
    """

    begin: Number
    max_lr: float
    min_lr: float = 0.0
    shape: str = ""
    offset: Number = 0
    width: Number = 1
    parameter: float = 0.0
    part: str = ""

    def values(self, x: Array | int) -> Array | float:
        """Return the learning rate at each x, or one number for one x or a constant."""
        if not self.shape:
            return self.max_lr
        height = _SHAPES[self.shape](self.progress(x), self.parameter)
        return self.min_lr + (self.max_lr - self.min_lr) * height

    def progress(self, x: Array | int) -> Array:
        """Return the progress at each x, as floats."""
        if self.part:
            return self._split_progress(x)
        # Subtract in integers first: late in a long run, a float cannot tell x from x + 1.
        first_x, head_start, width = self._float_terms
        return ((x - first_x) + head_start) / width

    def _split_progress(self, x: Array | int) -> Array:
        """Split the progress in integers, so that a stair or a restart is never a step off."""
        first_x, factor, offset, denominator = self._integer_terms
        if isinstance(x, np.ndarray):
            span = int(x.max()) - first_x + 1
            largest_numerator = span * factor + abs(offset)
            if max(largest_numerator, denominator) > LIMIT:
                x = x.astype(object)  # Python ints cannot overflow
        numerators = (x - first_x) * factor + offset
        if self.part == "whole":
            return _as_floats(numerators // denominator)
        return _as_floats(numerators % denominator / denominator)

    # Fractions are slow, so each segment converts its own only once.

    @functools.cached_property
    def _float_terms(self) -> tuple[int, float, float]:
        first_x = math.ceil(self.begin)
        return first_x, float(first_x - self.offset), float(self.width)

    @functools.cached_property
    def _integer_terms(self) -> tuple[int, int, int, int]:
        first_x = math.ceil(self.begin)
        slope = 1 / Fraction(self.width)
        first_progress = (first_x - self.offset) * slope
        denominator = lcm(slope.denominator, first_progress.denominator)
        return first_x, int(slope * denominator), int(first_progress * denominator), denominator


def rescaled(
    segments: Sequence[Segment], old: Number, new: Number, factor: Number
) -> list[Segment]:
    """The curve from x = `old` on, moved to begin at x = `new` and stretched by `factor`."""
    begins = [segment.begin for segment in segments]
    return [
        attrs.evolve(
            segment,
            begin=limit_precision(new + max(0, segment.begin - old) * factor),
            offset=limit_precision(new + (segment.offset - old) * factor),
            width=limit_precision(segment.width * factor),
        )
        for segment in segments[_index_at(begins, old) :]
    ]


def limit_precision(number: Number) -> Number:
    """Each rescaling adds digits to a fraction, so round it, far below what a float can show."""
    if number.denominator < _MAX_DENOMINATOR:
        return number
    return Fraction(round(number * _ROUNDED_DENOMINATOR), _ROUNDED_DENOMINATOR)


def joined(segments: Sequence[Segment]) -> list[Segment]:
    """The segments, without those that a later one overrides before they begin."""
    kept: list[Segment] = []
    for segment in segments:
        while kept and kept[-1].begin >= segment.begin:
            kept.pop()
        kept.append(segment)
    return kept


def _index_at(begins: Sequence[Number], x: Number) -> int:
    """Which piece applies at x: the last to have begun, or else the first."""
    return bisect_right(begins, x, 1) - 1


def _split_sorted(begins: Sequence[int], x: Array) -> Iterator[tuple[int, slice]]:
    """Split a sorted array by the piece that applies. Yields each piece's index and slice."""
    first = _index_at(begins, int(x[0]))
    last = _index_at(begins, int(x[-1]))
    if first == last:  # the usual case, which needs no search
        yield first, slice(None)
        return
    inner_begins = begins[first + 1 : last + 1]
    cuts = x.searchsorted(inner_begins).tolist()
    starts = [0, *cuts]
    stops = [*cuts, len(x)]
    for index, start, stop in zip(itertools.count(first), starts, stops):
        if start < stop:
            yield index, slice(start, stop)


class LRPhase:
    """A curve and the counter that drives it, from some tick on.

    Args:
        begin: The tick from which it applies.
        segments: The curve.
        axis: The counter that is the curve's x.
        ticks: When the scheduler steps. In between, the learning rate stays as it is.
        in_step: A promise that `axis` is the optimizer's own steps, and that the scheduler steps
            after every `in_step` of them. Then x follows from a step's number alone, which is
            much faster. 0 promises nothing.

    Examples:
        >>> from stepcalc.planning.rates import LRPhase, Segment
        >>> from stepcalc.points import Stride
        >>> phase = LRPhase(0, [Segment(0, 1.0, shape="linear", width=8)], ticks=Stride(2))
        >>> [phase.value_at(tick) for tick in range(5)]
        [0, 0, 2, 2, 4]
    """

    def __init__(
        self,
        begin: int,
        segments: Sequence[Segment],
        axis: Points = ALL,
        ticks: Points = ALL,
        in_step: int = 0,
    ) -> None:
        self.begin = begin
        self.segments = joined(segments)
        self.axis = axis
        self.ticks = ticks
        self.in_step = in_step
        self._segment_begins = [math.ceil(segment.begin) for segment in self.segments]

    def value_at(self, ticks: Array) -> Array:
        """Return the curve's x at each tick: what `axis` was at the scheduler's last step."""
        last_scheduler_step = self.ticks.latest(ticks)
        return self.axis.count(clamp(last_scheduler_step, self.begin))

    def lr_at(self, tick: int) -> float:
        """Return the learning rate that is set at a tick."""
        if self.in_step == 1 and tick >= self.begin:  # the scheduler never lags behind the axis
            x = self.axis.count(tick)
        else:
            x = self.value_at(tick)
        segment = self.segments[_index_at(self._segment_begins, x)]
        return float(segment.values(x))

    def write(self, x: Array, out: Array) -> None:
        """Write the learning rate at each of some sorted x into `out`."""
        for index, part in _split_sorted(self._segment_begins, x):
            out[part] = self.segments[index].values(x[part])

    def breakpoints(self) -> list[int]:
        """Return the tick at which each segment begins."""
        ticks = [self.axis.first_tick_at(x) for x in self._segment_begins]
        return [max(self.begin, tick) for tick in ticks]


class LRSchedule:
    """One optimizer's learning rate through a whole run.

    Args:
        steps: The optimizer's step counter.
        phases: The phases, in order.

    Examples:
        >>> from stepcalc.planning.rates import LRPhase, LRSchedule, Segment
        >>> from stepcalc.points import ALL
        >>> decay = Segment(0, 1.0, shape="linear", width=4)
        >>> LRSchedule(ALL, [LRPhase(0, [decay])]).used(range(4)).tolist()
        [1.0, 0.75, 0.5, 0.25]
    """

    def __init__(self, steps: Points, phases: Sequence[LRPhase]) -> None:
        self.steps = steps
        self.phases = tuple(phases)
        self._begin_ticks = tuple(phase.begin for phase in phases)

    def followed_by(self, steps: Points, phases: Sequence[LRPhase]) -> LRSchedule:
        """Return this schedule until the first of `phases` begins, and those from then on."""
        later = LRSchedule(steps, phases)
        kept = bisect_left(self._begin_ticks, phases[0].begin)
        # Only slices are copied, so a long chain of resumes does not slow the next one.
        later.phases = self.phases[:kept] + later.phases
        later._begin_ticks = self._begin_ticks[:kept] + later._begin_ticks
        return later

    @functools.cached_property
    def _begin_steps(self) -> list[int]:
        return [self.steps.count(tick) if tick < NEVER else NEVER for tick in self._begin_ticks]

    def lr_at(self, tick: int) -> float:
        """Return the learning rate that is set at a tick."""
        return self.phases[_index_at(self._begin_ticks, tick)].lr_at(tick)

    def at(self, ticks: Array) -> Array:
        """Return the learning rate that is set at each of some sorted ticks."""
        lrs = np.empty(len(ticks))
        for index, part in _split_sorted(self._begin_ticks, ticks):
            phase = self.phases[index]
            phase.write(phase.value_at(ticks[part]), lrs[part])
        return lrs

    def used(self, steps: range) -> Array:
        """Return the learning rate that each of some optimizer steps uses. The first step is 0."""
        if steps.step < 0:
            forwards = self.used(steps[::-1])
            return forwards[::-1].copy()
        lrs = np.empty(len(steps))
        for first in range(0, len(steps), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            self._write_used(as_array(steps[chunk]), lrs[chunk])
        return lrs

    def breakpoints(self) -> list[int]:
        """Return the ticks at which the curve changes its formula, which a plot must not miss."""
        return [tick for phase in self.phases for tick in phase.breakpoints()]

    def _write_used(self, steps: Array, out: Array) -> None:
        for index, part in _split_sorted(self._begin_steps, steps):
            phase = self.phases[index]
            x = self._x_for_steps(phase, steps[part])
            phase.write(x, out[part])

    def _x_for_steps(self, phase: LRPhase, steps: Array) -> Array:
        """The curve's x when each of these optimizer steps is taken."""
        if phase.in_step == 1:
            return steps
        if phase.in_step:
            return steps - steps % phase.in_step
        step_ticks = self.steps.nth(steps + 1)
        return phase.value_at(step_ticks - 1)  # the scheduler steps after the optimizer
