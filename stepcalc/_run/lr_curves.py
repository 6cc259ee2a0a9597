"""From a learning-rate curve, written in amounts, to segments over one counter: its axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

import attrs
import numpy as np

from stepcalc.amounts import Amount
from stepcalc.model.curves import ENDLESS_KINDS, Curve, typed_settings
from stepcalc.planning.clock import Clock
from stepcalc.planning.rates import Segment, joined, rescaled
from stepcalc.points import NEVER, Number

# On these axes, one optimizer step is not a distance of 1.
_DATA_AXES = ("epochs", "samples", "tokens")


@attrs.frozen(kw_only=True)
class UnitConverter:
    """Converts a curve's amounts to values of its axis.

    Attributes:
        clock: The run's counters.
        extend_clock: Gives a clock that reaches some value of some unit after the run's end.
        axis: The unit that the curve runs on.
        start_tick: Where the curve starts.
        start: The axis's value there.
    """

    clock: Clock
    extend_clock: Callable[[str, Number], Clock]
    axis: str
    start_tick: int
    start: Number

    @property
    def run_end(self) -> Number:
        return self.clock.value_at(self.axis, self.clock.end)

    def after_start(self, amount: Amount) -> Number:
        """The value at which the amount has passed since the curve's start."""
        if amount.share and amount.value == 1:
            return max(self.start, self.run_end)
        unit, size = self._size(amount)
        if unit == self.axis and not amount.share:
            return self.start + size
        if size == 0:
            return self.start
        return self._convert(unit, self.clock.value_at(unit, self.start_tick) + size)

    def before(self, amount: Amount, end: Number) -> Number:
        """The value that lies the amount before `end`."""
        unit, size = self._size(amount)
        if unit == self.axis and not amount.share:
            return end - size
        clock = self._clock_reaching(self.axis, end)
        end_in_unit = clock.value_at(unit, clock.tick(self.axis, end))
        return self._convert(unit, max(0, end_in_unit - size))

    def starting_at(self, start: Number) -> UnitConverter:
        """The converter for the next curve of a chain."""
        clock = self._clock_reaching(self.axis, start)
        tick = min(clock.tick(self.axis, start), NEVER)
        return attrs.evolve(self, start_tick=max(self.start_tick, tick), start=start)

    def _size(self, amount: Amount) -> tuple[str, Number]:
        """A share is one of what is left of the run from the curve's start."""
        return self.clock.absolute(amount, min(self.start_tick, self.clock.end))

    def _convert(self, unit: str, value: Number) -> Number:
        clock = self._clock_reaching(unit, value)
        tick = min(clock.tick(unit, value), NEVER)
        return max(self.start, clock.value_at(self.axis, tick))

    def _clock_reaching(self, unit: str, value: Number) -> Clock:
        if value <= self.clock.value_at(unit, self.clock.end):
            return self.clock
        return self.extend_clock(unit, value)  # a curve may outlast its run


@attrs.frozen(kw_only=True)
class ResolvedCurve:
    """A curve in values of its axis.

    Attributes:
        segments: Its formulas, in order.
        warmup_end: Where its warm-up ends.
        last_warmup_end: The same, or in a chain, where the warm-up of the last curve ends.
        end: Where it ends, or None if it goes on for ever.
    """

    segments: Sequence[Segment]
    warmup_end: Number
    last_warmup_end: Number
    end: Number | None

    def stretched(self, now: Number, end: Number, fresh: ResolvedCurve) -> ResolvedCurve:
        """Stretch what is left after `now` and after the warm-up, so that it lasts until `end`.

        `fresh` is the same curve as a new run of that length would have it.
        """
        start = max(now, self.last_warmup_end)
        source = self
        source_start = start
        if now < self.last_warmup_end and (self.end or 0) <= self.last_warmup_end:
            # The warm-up had left no room for the rest, so there is nothing to stretch.
            source = fresh
            source_start = fresh.last_warmup_end
        if source.end is None or start >= end or source_start >= source.end:
            return self

        factor = Fraction(end - start, source.end - source_start)
        rest = rescaled(source.segments, old=source_start, new=start, factor=factor)
        return attrs.evolve(self, segments=joined([*self.segments, *rest]), end=end)


def single_curve(
    segments: Sequence[Segment], *, warmup_end: Number, end: Number | None
) -> ResolvedCurve:
    return ResolvedCurve(
        segments=joined(segments), warmup_end=warmup_end, last_warmup_end=warmup_end, end=end
    )


def resolve_curve(curve: Curve, converter: UnitConverter) -> ResolvedCurve:
    first = last = _resolve_part(curve.parts[0], converter)
    segments = list(first.segments)
    for part in curve.parts[1:]:
        assert last.end is not None  # a chain's earlier curves have an until
        converter = converter.starting_at(last.end)
        last = _resolve_part(part, converter)
        segments += last.segments
    return ResolvedCurve(
        segments=joined(segments),
        warmup_end=first.warmup_end,
        last_warmup_end=last.warmup_end,
        end=last.end,
    )


def decay(
    start: Number, end: Number, *, from_lr: float, to_lr: float, shape: str, power: float = 0.0
) -> list[Segment]:
    """Go from one learning rate to another, and stay there. With no length, it is there at once."""
    if end <= start:
        return [Segment(start, to_lr)]
    falling = Segment(
        start, from_lr, min_lr=to_lr, shape=shape, offset=start, width=end - start, parameter=power
    )
    return [falling, Segment(end, to_lr)]


def _rise(
    start: Number, end: Number, *, to_lr: float, from_lr: float = 0.0, shape: str = "linear"
) -> Segment:
    return Segment(
        start, to_lr, min_lr=from_lr, shape=f"{shape} up", offset=start, width=end - start
    )


def _resolve_part(curve: Curve, converter: UnitConverter) -> ResolvedCurve:
    warmup_end = converter.start
    if "warmup" in curve.settings:
        warmup_end = converter.after_start(typed_settings(curve)["warmup"])
    end = converter.after_start(curve.until) if curve.until else None

    if curve.kind in ENDLESS_KINDS:
        return _endless_curve(curve, converter, warmup_end=warmup_end, end=end)
    assert end is not None
    if curve.kind == "one_cycle":
        return _one_cycle(curve, converter, end)
    return _decaying_curve(curve, converter, warmup_end=warmup_end, end=end)


def _decaying_curve(
    curve: Curve, converter: UnitConverter, *, warmup_end: Number, end: Number
) -> ResolvedCurve:
    settings = typed_settings(curve)
    peak = settings["peak"]
    decay_start = warmup_end
    shape: str = curve.kind
    if curve.kind == "polynomial":
        shape = "power"
    elif curve.kind == "warmup_stable_decay":
        shape = settings["shape"]
        decay_start = max(warmup_end, converter.before(settings["decay"], end))

    falling = decay(
        decay_start,
        end,
        from_lr=peak,
        to_lr=settings["floor"],
        shape=shape,
        power=settings.get("power", 0.0),
    )
    cycles = settings.get("cycles", 1)
    if cycles > 1 and end > decay_start:
        cycle_length = Fraction(end - decay_start, cycles)
        falling[0] = attrs.evolve(falling[0], width=cycle_length, part="fraction")

    warmup = _rise(converter.start, warmup_end, to_lr=peak)
    plateau = Segment(warmup_end, peak)
    return single_curve([warmup, plateau, *falling], warmup_end=warmup_end, end=end)


def _one_cycle(curve: Curve, converter: UnitConverter, end: Number) -> ResolvedCurve:
    settings = typed_settings(curve)
    peak = settings["peak"]
    shape = settings["shape"]
    start = converter.start
    # As in torch, the last step of the rise and of the fall already has its end value.
    one_step = 0 if converter.axis in _DATA_AXES else 1
    rise_length = settings["rise"] * (end - start)
    peak_at = max(start, start + rise_length - one_step)

    rising = _rise(start, peak_at, from_lr=settings["start"], to_lr=peak, shape=shape)
    falling = decay(peak_at, end - one_step, from_lr=peak, to_lr=settings["floor"], shape=shape)
    return single_curve([rising, *falling], warmup_end=peak_at, end=end)


def _endless_curve(
    curve: Curve, converter: UnitConverter, *, warmup_end: Number, end: Number | None
) -> ResolvedCurve:
    """A curve that needs no end. If it is given one, it keeps its value from there."""
    main = _endless_segment(curve, converter, warmup_end)
    warmup_lr = typed_settings(curve)["peak"]
    if curve.kind == "cyclic":  # a cycle need not start at its peak
        warmup_lr = _lr_at(main, warmup_end)

    segments = [_rise(converter.start, warmup_end, to_lr=warmup_lr), main]
    if end is not None:
        hold_from = max(warmup_end, end)
        segments.append(Segment(hold_from, _lr_at(main, hold_from)))
    return single_curve(segments, warmup_end=warmup_end, end=end)


def _endless_segment(curve: Curve, converter: UnitConverter, start: Number) -> Segment:
    settings = typed_settings(curve)
    peak = settings["peak"]
    timescale = settings.get("timescale") or settings.get("every") or settings.get("period")
    width = converter.after_start(timescale) - converter.start if timescale else 0
    if width == 0:
        return Segment(start, peak)
    if curve.kind == "inverse_sqrt":
        return Segment(start, peak, shape="inverse sqrt", offset=start, width=width)
    if curve.kind == "step_decay":
        return Segment(
            start,
            peak,
            shape="exponential",
            offset=converter.start,  # the stairs count from before the warm-up
            width=width,
            parameter=settings["factor"],
            part="whole",
        )
    return Segment(
        start,
        peak,
        min_lr=settings["floor"],
        shape="triangle",
        offset=start,
        width=width,
        parameter=float(settings["rise"]),
        part="fraction",
    )


def _lr_at(segment: Segment, x: Number) -> float:
    """A segment takes only whole numbers, so move it until x, which need not be one, is at 0."""
    moved = attrs.evolve(segment, begin=0, offset=segment.offset - x)
    lr = moved.values(np.zeros(1, dtype=np.int64))  # an array, or for a constant, one number
    return float(np.max(lr))
