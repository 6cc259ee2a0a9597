"""From a learning-rate curve, written in amounts, to segments over one counter: its axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction

import attrs

from stepcalc.amounts import Amount
from stepcalc.model.curves import ENDLESS_KINDS, Curve, typed_settings
from stepcalc.planning.clock import Clock
from stepcalc.planning.rates import Segment, joined
from stepcalc.points import NEVER, Number

# These measure data, so one optimizer step is not a distance of 1.
DATA_UNITS = ("epochs", "samples", "tokens")


@attrs.frozen(kw_only=True, repr=False)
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


@attrs.frozen(kw_only=True, repr=False)
class ResolvedPart:
    """A single curve, or one curve of a chain, in values of its axis.

    Attributes:
        segments: Its formulas, in order. After a resume, those that are past may be missing.
        start: Where it starts.
        warmup_end: Where its warm-up ends.
        decay_start: Where its plateau ends. Without one, that is where its warm-up ends.
        end: Where it ends, or None if it goes on for ever.
        milestones: Where a `multi_step` curve drops, in the order in which they were written.
    """

    segments: Sequence[Segment] = attrs.field(converter=joined)
    start: Number
    warmup_end: Number
    decay_start: Number
    end: Number | None
    milestones: Sequence[Number] = ()

    @property
    def handover(self) -> Number:
        """The end, where it is known to have one, as a chain's earlier curves do."""
        assert self.end is not None
        return self.end


@attrs.frozen(kw_only=True, repr=False)
class ResolvedCurve:
    """A curve in values of its axis.

    Attributes:
        parts: The curves of a chain, or the one curve.
        run_end: The end of the run that it was laid out for.
    """

    parts: Sequence[ResolvedPart]
    run_end: Number

    @property
    def segments(self) -> list[Segment]:
        segments: list[Segment] = []
        for part in self.parts:
            segments += part.segments
        return joined(segments)

    @property
    def warmup_end(self) -> Number:
        return self.parts[0].warmup_end

    @property
    def last_warmup_end(self) -> Number:
        return self.parts[-1].warmup_end

    @property
    def end(self) -> Number | None:
        return self.parts[-1].end

    @property
    def fits_run(self) -> bool:
        """Whether the last curve gets past its warm-up before the run ends."""
        return self.last_warmup_end < self.run_end

    def lr_at(self, x: Number) -> float:
        begun = [segment for segment in self.segments if segment.begin <= x]
        return _lr_at(begun[-1], x)


def endless_curve(segments: Sequence[Segment], *, start: Number = 0) -> ResolvedCurve:
    """A curve with no warm-up, which does not depend on the run's end."""
    part = ResolvedPart(
        segments=segments, start=start, warmup_end=start, decay_start=start, end=None
    )
    return ResolvedCurve(parts=[part], run_end=NEVER)


def resolve_curve(curve: Curve, converter: UnitConverter) -> ResolvedCurve:
    parts: list[ResolvedPart] = []
    for part in curve.parts:
        if parts:
            converter = converter.starting_at(parts[-1].handover)
        end = converter.after_start(part.until) if part.until else None
        parts.append(resolve_part(part, converter, end=end))
    return ResolvedCurve(parts=parts, run_end=converter.run_end)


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


def _warmup(curve: Curve, start: Number, end: Number, *, to_lr: float) -> Segment:
    return _rise(start, end, from_lr=typed_settings(curve).get("warmup_from", 0.0), to_lr=to_lr)


def resolve_part(curve: Curve, converter: UnitConverter, *, end: Number | None) -> ResolvedPart:
    """A single curve, from the converter's start to `end`."""
    warmup_end = converter.start
    if "warmup" in curve.settings:
        warmup_end = converter.after_start(typed_settings(curve)["warmup"])

    if curve.kind == "multi_step":
        milestones = find_milestones(curve, converter)
        return multi_step_part(
            curve, milestones, start=converter.start, warmup_end=warmup_end, end=end
        )
    if curve.kind in ENDLESS_KINDS:
        return _endless_part(curve, converter, warmup_end=warmup_end, end=end)
    assert end is not None
    if curve.kind == "one_cycle":
        return _one_cycle(curve, converter, end)
    return decaying_part(curve, converter, warmup_end=warmup_end, end=end)


def decaying_part(
    curve: Curve,
    converter: UnitConverter,
    *,
    warmup_end: Number,
    end: Number,
    earliest_decay: Number = 0,
) -> ResolvedPart:
    """A curve that falls to its floor. A plateau lasts at least until `earliest_decay`."""
    settings = typed_settings(curve)
    peak = settings["peak"]
    decay_start = warmup_end
    shape: str = curve.kind
    if curve.kind == "polynomial":
        shape = "power"
    elif curve.kind == "warmup_stable_decay":
        shape = settings["shape"]
        decay_start = max(warmup_end, earliest_decay, converter.before(settings["decay"], end))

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

    warmup = _warmup(curve, converter.start, warmup_end, to_lr=peak)
    plateau = Segment(warmup_end, peak)
    return ResolvedPart(
        segments=[warmup, plateau, *falling],
        start=converter.start,
        warmup_end=warmup_end,
        decay_start=decay_start,
        end=end,
    )


def _one_cycle(curve: Curve, converter: UnitConverter, end: Number) -> ResolvedPart:
    settings = typed_settings(curve)
    peak = settings["peak"]
    shape = settings["shape"]
    start = converter.start
    # As in torch, the last step of the rise and of the fall already has its end value.
    one_step = 0 if converter.axis in DATA_UNITS else 1
    rise_length = settings["rise"] * (end - start)
    peak_at = max(start, start + rise_length - one_step)

    rising = _rise(start, peak_at, from_lr=settings["start"], to_lr=peak, shape=shape)
    falling = decay(peak_at, end - one_step, from_lr=peak, to_lr=settings["floor"], shape=shape)
    return ResolvedPart(
        segments=[rising, *falling], start=start, warmup_end=peak_at, decay_start=peak_at, end=end
    )


def find_milestones(curve: Curve, converter: UnitConverter) -> list[Number]:
    return [converter.after_start(milestone) for milestone in typed_settings(curve)["milestones"]]


def multi_step_part(
    curve: Curve,
    milestones: Sequence[Number],
    *,
    start: Number,
    warmup_end: Number,
    end: Number | None,
) -> ResolvedPart:
    """A milestone inside the warm-up takes effect when the warm-up ends."""
    settings = typed_settings(curve)
    peak = settings["peak"]
    segments = [_warmup(curve, start, warmup_end, to_lr=peak), Segment(warmup_end, peak)]
    for drops, milestone in enumerate(sorted(milestones), start=1):
        if end is None or milestone <= max(warmup_end, end):
            lr = peak * settings["factor"] ** drops
            segments.append(Segment(max(warmup_end, milestone), lr))
    return ResolvedPart(
        segments=segments,
        start=start,
        warmup_end=warmup_end,
        decay_start=warmup_end,
        end=end,
        milestones=milestones,
    )


def _endless_part(
    curve: Curve, converter: UnitConverter, *, warmup_end: Number, end: Number | None
) -> ResolvedPart:
    """A curve that needs no end. If it is given one, it keeps its value from there."""
    main = _endless_segment(curve, converter, warmup_end)
    warmup_lr = typed_settings(curve)["peak"]
    if curve.kind == "cyclic":  # a cycle need not start at its peak
        warmup_lr = _lr_at(main, warmup_end)

    segments = [_warmup(curve, converter.start, warmup_end, to_lr=warmup_lr), main]
    if end is not None:
        hold_from = max(warmup_end, end)
        segments.append(Segment(hold_from, _lr_at(main, hold_from)))
    return ResolvedPart(
        segments=segments,
        start=converter.start,
        warmup_end=warmup_end,
        decay_start=warmup_end,
        end=end,
    )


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
    return float(moved.values(0))
