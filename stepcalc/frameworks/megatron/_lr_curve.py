"""The scheduler's formula, as segments over the samples that it has counted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

import attrs

from stepcalc.frameworks.megatron._scheduler import Scheduler
from stepcalc.planning.rates import Segment, joined
from stepcalc.points import Array


@attrs.frozen(slots=False, kw_only=True)
class _Product(Segment):
    """A segment of the curve, times a multiplier that may itself be changing."""

    curve: Segment
    multiplier: Segment

    def values(self, x: Array | int) -> Array | float:
        return self.curve.values(x) * self.multiplier.values(x)


def lr_segments(scheduler: Scheduler, peak: float) -> list[Segment]:
    floor = scheduler.optimizer_min_lr
    warmup = Fraction(scheduler.warmup)
    segments = []
    begin = 0
    if warmup:
        segments.append(Segment(0, peak, scheduler.warmup_init, shape="linear up", width=warmup))
        begin = math.floor(warmup) + 1

    if scheduler.style == "constant":
        segments.append(Segment(begin, peak))
    else:
        segments += _decay(scheduler, begin=begin, peak=peak, floor=floor)
        segments.append(Segment(scheduler.decay_end + 1, floor))

    if scheduler.rescale:
        return _multiply(joined(segments), joined(list(_multipliers(scheduler))))
    return segments


def _decay(scheduler: Scheduler, *, begin: int, peak: float, floor: float) -> Iterator[Segment]:
    warmup = Fraction(scheduler.warmup)
    if scheduler.style == "inverse-square-root":
        yield from _inverse_sqrt(max(warmup, Fraction(1)), begin=begin, peak=peak, floor=floor)
    elif scheduler.style == "WSD":
        yield Segment(begin, peak)
        if scheduler.wsd_length:
            yield _wsd_decay(scheduler, scheduler.wsd_length, begin=begin, peak=peak, floor=floor)
    else:
        width = scheduler.decay_end - warmup
        yield Segment(begin, peak, floor, shape=scheduler.style, offset=warmup, width=width)


def _inverse_sqrt(warmup: Fraction, *, begin: int, peak: float, floor: float) -> Iterator[Segment]:
    yield Segment(begin, peak)  # a count of 0 is taken as 1
    begin = max(begin, 1)
    yield Segment(begin, peak, shape="inverse sqrt", offset=warmup, width=warmup)
    if floor:
        reaches_floor = math.ceil(warmup * (Fraction(peak) / Fraction(floor)) ** 2)
        yield Segment(max(begin, reaches_floor), floor)


def _wsd_decay(
    scheduler: Scheduler, length: int, *, begin: int, peak: float, floor: float
) -> Segment:
    start = scheduler.decay_end - length
    decay = Segment(max(begin, start + 1), peak, floor, offset=start, width=length)
    if scheduler.wsd_style == "exponential":
        # It is 2 * 0.5**progress - 1: the first half of a fall that is twice as deep.
        return attrs.evolve(decay, shape="exponential", parameter=0.5, min_lr=2 * floor - peak)
    if scheduler.wsd_style == "minus_sqrt":
        return attrs.evolve(decay, shape="sqrt")
    return attrs.evolve(decay, shape=scheduler.wsd_style)


def _multipliers(scheduler: Scheduler) -> Iterator[Segment]:
    width = scheduler.rescale_warmup
    (_, previous), *changes = scheduler.rescale
    yield Segment(0, previous)
    for start, multiplier in changes:
        if width:
            yield Segment(start, multiplier, previous, shape="linear up", offset=start, width=width)
        yield Segment(start + width, multiplier)
        previous = multiplier


def _multiply(curve: Sequence[Segment], multipliers: Sequence[Segment]) -> list[Segment]:
    products: list[Segment] = []
    for begin in sorted({segment.begin for segment in [*curve, *multipliers]}):
        products.append(
            _Product(
                begin=begin,
                max_lr=math.nan,  # only its two factors are read
                curve=[segment for segment in curve if segment.begin <= begin][-1],
                multiplier=[segment for segment in multipliers if segment.begin <= begin][-1],
            )
        )
    return products
