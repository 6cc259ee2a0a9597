"""From a curve's amounts to legs over a counter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

import attrs
import numpy as np

from stepcalc.amounts import Amount
from stepcalc.model.curves import ENDLESS, Curve
from stepcalc.planning.clock import Clock
from stepcalc.planning.rates import Segment, joined, rescaled
from stepcalc.points import NEVER, Number


@attrs.frozen
class Ruler:
    """Measures amounts on the `axis` of a curve that starts at reading `zero`, tick `origin`.

    `reaching(unit, value)` gives a clock that goes that far, since a curve may outlast its run.
    """

    clock: Clock
    reaching: Callable[[str, Number], Clock]
    axis: str
    origin: int
    zero: Number

    def _convert(self, unit: str, value: Number) -> Number:
        clock = self.reaching(unit, value)
        return max(self.zero, clock.value_at(self.axis, min(clock.tick(unit, value), NEVER)))

    def after(self, amount: Amount) -> Number:
        """The reading at which the amount has passed since the curve's start."""
        if amount.share and amount.value == 1:
            return max(self.zero, self.clock.value_at(self.axis, self.clock.end))
        unit, size = self.clock.absolute(amount, min(self.origin, self.clock.end))
        if unit == self.axis and not amount.share:
            return self.zero + size
        return (
            self._convert(unit, self.clock.value_at(unit, self.origin) + size)
            if size
            else self.zero
        )

    def before(self, amount: Amount, end: Number) -> Number:
        """The reading that lies the amount before `end`."""
        unit, size = self.clock.absolute(amount, min(self.origin, self.clock.end))
        if unit == self.axis and not amount.share:
            return end - size
        clock = self.reaching(self.axis, end)
        return self._convert(unit, max(0, clock.value_at(unit, clock.tick(self.axis, end)) - size))

    def from_reading(self, zero: Number) -> Ruler:
        clock = self.reaching(self.axis, zero)
        return attrs.evolve(
            self, origin=max(self.origin, min(clock.tick(self.axis, zero), NEVER)), zero=zero
        )


@attrs.frozen
class Shape:
    """A curve in numbers. Its first warm-up ends at reading `warm`, its last at `bend`, and the curve at `end`."""

    legs: Sequence[Segment]
    warm: Number
    bend: Number
    end: Number | None

    def stretched(self, reading: Number, end: Number, fresh: Shape) -> Shape:
        """From this reading or the end of the warm-up, stretch what is left so that it lasts to `end`."""
        pivot = max(reading, self.bend)
        # If the warm-up left the rest no length, there is nothing to stretch, so take that of the `fresh` shape.
        source, low = (
            (fresh, fresh.bend) if reading < self.bend >= (self.end or 0) else (self, pivot)
        )
        if source.end is None or pivot >= end or low >= source.end:
            return self
        later = rescaled(source.legs, low, pivot, Fraction(end - pivot, source.end - low))
        return attrs.evolve(self, legs=joined([*self.legs, *later]), end=end)


def shape_of(curve: Curve, ruler: Ruler) -> Shape:
    shapes = [_single(curve.parts[0], ruler)]
    for part in curve.parts[1:]:
        assert shapes[-1].end is not None
        ruler = ruler.from_reading(shapes[-1].end)
        shapes.append(_single(part, ruler))
    return attrs.evolve(
        shapes[-1],
        legs=joined([leg for shape in shapes for leg in shape.legs]),
        warm=shapes[0].warm,
    )


def fall(
    begin: Number, end: Number, high: float, low: float, shape: str, parameter: float = 0.0
) -> list[Segment]:
    """Go from `high` to `low`, and stay there. A fall of no length is at its end value at once."""
    legs = [Segment(begin, high, low, shape, begin, end - begin, parameter)] if end > begin else []
    return [*legs, Segment(max(begin, end), low)]


def _single(curve: Curve, ruler: Ruler) -> Shape:
    settings, kind, zero = curve.settings, curve.kind, ruler.zero
    peak, floor = settings["peak"], settings.get("floor", 0.0)
    warm = ruler.after(settings["warmup"]) if "warmup" in settings else zero
    end = ruler.after(curve.until) if curve.until else None
    if kind in ENDLESS:
        leg = _endless(curve, ruler, warm)
        legs, top = [leg], _value(leg, warm) if kind == "cyclic" else peak
        if end is not None:
            legs.append(Segment(max(warm, end), _value(leg, max(warm, end))))
        return Shape(
            joined([Segment(zero, top, 0.0, "linear up", zero, warm - zero), *legs]),
            warm,
            warm,
            end,
        )
    assert end is not None
    if kind == "one_cycle":
        # As in torch, a part's last step already has its end value.
        last = 1 if ruler.axis not in ("epochs", "samples", "tokens") else 0
        warm = max(zero, zero + settings["rise"] * (end - zero) - last)
        rise = Segment(zero, peak, settings["start"], f"{settings['shape']} up", zero, warm - zero)
        return Shape(
            joined([rise, *fall(warm, end - last, peak, floor, settings["shape"])]), warm, warm, end
        )
    begin = (
        max(warm, ruler.before(settings["decay"], end)) if kind == "warmup_stable_decay" else warm
    )
    shape = {"polynomial": "power", "warmup_stable_decay": settings.get("shape")}.get(kind) or kind
    legs = fall(begin, end, peak, floor, shape, settings.get("power", 0.0))
    if settings.get("cycles", 1) > 1 and end > begin:
        legs[0] = attrs.evolve(
            legs[0], width=Fraction(end - begin, settings["cycles"]), part="fraction"
        )
    return Shape(
        joined(
            [Segment(zero, peak, 0.0, "linear up", zero, warm - zero), Segment(warm, peak), *legs]
        ),
        warm,
        warm,
        end,
    )


def _endless(curve: Curve, ruler: Ruler, warm: Number) -> Segment:
    settings, peak = curve.settings, curve.settings["peak"]
    scale = settings.get("timescale") or settings.get("every") or settings.get("period")
    width = ruler.after(scale) - ruler.zero if scale else 0
    if not width:
        return Segment(warm, peak)
    if curve.kind == "inverse_sqrt":
        return Segment(warm, peak, 0.0, "inverse sqrt", warm, width)
    if curve.kind == "step_decay":
        return Segment(
            warm, peak, 0.0, "exponential", ruler.zero, width, settings["factor"], "whole"
        )
    return Segment(
        warm, peak, settings["floor"], "triangle", warm, width, float(settings["rise"]), "fraction"
    )


def _value(leg: Segment, x: Number) -> float:
    """A leg's value at a reading that need not be whole."""
    moved = attrs.evolve(leg, begin=0, origin=leg.origin - x)
    return float(np.max(moved.values(np.zeros(1, dtype=np.int64))))
