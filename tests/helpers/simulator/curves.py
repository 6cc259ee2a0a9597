"""A curve's learning rate, as a function of the counter that it runs on."""

import math
from fractions import Fraction

import attrs

from tests.helpers.simulator.rows import ROWS, TooFar

ENDLESS_KINDS = ("constant", "inverse_sqrt", "step_decay", "multi_step", "cyclic")
_LAST_RELIABLE_TICK = ROWS - 100  # the last simulated epoch is unfinished

# Each falls from 1 to 0 as progress goes from 0 to 1.
DECAY_SHAPES = {
    "linear": lambda progress: float(1 - progress),
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "sqrt": lambda progress: 1 - math.sqrt(progress),
}


@attrs.frozen(kw_only=True)
class Axis:
    """The counter `unit` that a curve runs on, and the conversion of other units to it.

    `counters` are the run's. `extended` go on past its end without the closing flush.
    """

    unit: str
    counters: object
    extended: object

    @property
    def final_value(self):
        return self.counters.final_row[self.unit]

    def value_at(self, tick):
        return self.counters.rows[tick][self.unit]

    def row_at(self, unit, value):
        """The row at which a counter reaches this value, which may be after the run's end."""
        counters = self.counters
        if value > counters.final_row[unit]:
            counters = self.extended
        tick = counters.due_tick(unit, value)
        if tick > _LAST_RELIABLE_TICK:
            raise TooFar
        return counters.rows[tick]

    def measure(self, amount, start_tick):
        """An amount's unit and size. A share is of the run from `start_tick` on."""
        return self.counters.measure(amount, min(start_tick, self.counters.end))

    def value_after(self, amount, start_tick, start):
        """The value once `amount` has passed since `start_tick`, where the value was `start`."""
        if amount.share and amount.value == 1:
            return max(start, self.final_value)
        unit, size = self.measure(amount, start_tick)
        if unit == self.unit and not amount.share:
            return start + size
        if size == 0:
            return start
        counters = self.counters
        if start_tick > counters.end:
            counters = self.extended
        row = self.row_at(unit, counters.rows[start_tick][unit] + size)
        return max(start, row[self.unit])

    def value_before(self, amount, start_tick, end):
        """The value at which `amount` is left until the value `end`."""
        unit, size = self.measure(amount, start_tick)
        if unit == self.unit and not amount.share:
            return end - size
        end_in_unit = self.row_at(self.unit, end)[unit]
        return self.row_at(unit, max(0, end_in_unit - size))[self.unit]


@attrs.frozen(kw_only=True)
class CurvePart:
    """A single curve whose amounts have all become values of its axis."""

    kind: str
    settings: dict
    start: Fraction
    warmup_end: Fraction
    decay_start: Fraction
    decay_end: Fraction
    end: Fraction  # infinite for an endless curve with no `until`
    interval: Fraction  # its timescale, `every` or period
    milestones: list

    def lr(self, value):
        if value < self.warmup_end:
            return self._warmup_lr(Fraction(value - self.start, self.warmup_end - self.start))
        if self.kind in ENDLESS_KINDS:
            held_from = max(self.warmup_end, self.end)
            return self._endless_lr(min(value, held_from))
        return self._decay_lr(value)

    def _warmup_lr(self, progress):
        peak = self.settings["peak"]
        if self.kind == "one_cycle":
            initial_lr = self.settings["start"]
            height = DECAY_SHAPES[self.settings["shape"]](1 - progress)
            return initial_lr + (peak - initial_lr) * height
        first_lr = self.settings.get("warmup_from", 0)
        last_lr = self.lr(self.warmup_end) if self.kind == "cyclic" else peak
        return first_lr + (last_lr - first_lr) * progress

    def _endless_lr(self, value):
        peak = self.settings["peak"]
        if self.kind == "multi_step":
            reached = [milestone for milestone in self.milestones if milestone <= value]
            return peak * self.settings["factor"] ** len(reached)
        if self.kind == "constant" or self.interval == 0:
            return peak
        if self.kind == "step_decay":
            decays = (value - self.start) // self.interval
            return peak * self.settings["factor"] ** decays
        intervals = Fraction(value - self.warmup_end, self.interval)
        if self.kind == "inverse_sqrt":
            return peak / math.sqrt(1 + intervals)
        progress = intervals % 1
        rise = self.settings["rise"]
        if progress < rise:
            return self._between_floor_and_peak(progress / rise)
        return self._between_floor_and_peak((1 - progress) / (1 - rise))

    def _decay_lr(self, value):
        if value < self.decay_start:
            return self.settings["peak"]
        if value >= self.decay_end:
            return self.settings["floor"]
        progress = Fraction(value - self.decay_start, self.decay_end - self.decay_start)
        progress = progress * self.settings.get("cycles", 1) % 1
        if self.kind == "polynomial":
            return self._between_floor_and_peak(float(1 - progress) ** self.settings["power"])
        shape = self.settings.get("shape", self.kind)
        return self._between_floor_and_peak(DECAY_SHAPES[shape](progress))

    def _between_floor_and_peak(self, height):
        floor = self.settings["floor"]
        return floor + (self.settings["peak"] - floor) * float(height)


@attrs.frozen
class ResolvedCurve:
    """The parts of a chain, or the one part of a single curve."""

    axis: Axis
    parts: list

    def lr(self, value):
        started = [part for part in self.parts if part.start <= value]
        return started[-1].lr(value)


def resolve_curve(curve, *, optimizer, start_tick, counters, extended):
    """Lay out a curve that starts at `start_tick` and belongs to the optimizer of this name."""
    curves = curve.settings.get("curves", [curve])
    axis = Axis(unit=_axis_unit(curves, optimizer), counters=counters, extended=extended)
    parts = [resolve_part(curves[0], axis, start_tick, axis.value_at(start_tick))]
    for next_curve in curves[1:]:
        handover = parts[-1].end
        start_tick = max(start_tick, axis.row_at(axis.unit, handover)["batches"])
        parts.append(resolve_part(next_curve, axis, start_tick, handover))
    return ResolvedCurve(axis, parts)


def _axis_unit(curves, optimizer):
    for curve in curves:
        if "on" in curve.settings:
            return curve.settings["on"]
    for curve in curves:
        interval = curve.settings.get("every") or curve.settings.get("period")
        if interval and not interval.share:
            return interval.unit
        milestones = curve.settings.get("milestones")
        if milestones and all(m.unit == milestones[0].unit and not m.share for m in milestones):
            return milestones[0].unit
    return f"{optimizer} steps"


def resolve_part(curve, axis, start_tick, start, end=None):
    """Lay out a single curve. An `end` takes the place of its `until`."""
    settings = curve.settings

    warmup_end = start
    if "warmup" in settings:
        warmup_end = axis.value_after(settings["warmup"], start_tick, start)

    if end is None:
        end = _natural_end(curve, axis, start_tick, start)

    interval = 0
    for name in ("timescale", "every", "period"):
        if name in settings:
            interval = axis.value_after(settings[name], start_tick, start) - start

    decay_start = warmup_end
    decay_end = end
    if curve.kind == "warmup_stable_decay":
        decay_start = max(warmup_end, axis.value_before(settings["decay"], start_tick, end))
    elif curve.kind == "one_cycle":
        warmup_end = _one_cycle_peak(curve, axis.unit, start, end)
        decay_start = warmup_end
        decay_end = end - _one_cycle_lead(axis.unit)

    return CurvePart(
        kind=curve.kind,
        settings=settings,
        start=start,
        warmup_end=warmup_end,
        decay_start=decay_start,
        decay_end=decay_end,
        end=end,
        interval=interval,
        milestones=[
            axis.value_after(milestone, start_tick, start)
            for milestone in settings.get("milestones", ())
        ],
    )


def _natural_end(curve, axis, start_tick, start):
    if "until" in curve.settings:
        return axis.value_after(curve.settings["until"], start_tick, start)
    if curve.kind in ENDLESS_KINDS:
        return math.inf
    return max(start, axis.final_value)


def _one_cycle_peak(curve, unit, start, end):
    """Where a one-cycle curve from `start` to `end` stops rising."""
    rise = curve.settings["rise"] * (end - start)
    return max(start, start + rise - _one_cycle_lead(unit))


def _one_cycle_lead(unit):
    """On a counter of steps it turns and ends one step early, as torch's OneCycleLR does."""
    return 0 if unit in ("epochs", "samples", "tokens") else 1
