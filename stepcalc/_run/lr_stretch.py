"""What becomes of a curve that ends with the run, when a resume moves the run's end.

The learning rate goes on from its value, and a warm-up that has begun keeps its length. The curve
under way is stretched to its new end. The later curves of a chain are laid out afresh.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import attrs

from stepcalc._run.lr_curves import (
    ResolvedCurve,
    ResolvedPart,
    UnitConverter,
    decaying_part,
    find_milestones,
    multi_step_part,
    resolve_part,
)
from stepcalc.model.curves import Curve, typed_settings
from stepcalc.planning.rates import joined, limit_precision, rescaled
from stepcalc.points import Number


@attrs.frozen(kw_only=True, repr=False)
class EndMover:
    """Moves the end of one scheduler's curve.

    Attributes:
        curves: The curves of its chain, or its one curve.
        converter: That of the first curve, in the run after the resume.
        now: The axis's value at the resume.
    """

    curves: Sequence[Curve]
    converter: UnitConverter
    now: Number

    def move(self, old: ResolvedCurve) -> ResolvedCurve:
        run_end = self.converter.run_end
        index = self._index_under_way(old)
        if self._pivot(old, index) >= run_end:
            return old  # the run ends here, or inside the warm-up

        current = self._move_part(old, index)
        parts = [*old.parts[:index], current or old.parts[index]]
        while len(parts) < len(self.curves):
            parts.append(self._fresh_part(len(parts), start=parts[-1].handover))
        new = ResolvedCurve(parts=parts, run_end=run_end)

        is_last = index == len(parts) - 1
        is_cut_off = parts[-1].end is not None and not new.fits_run
        if not is_last and old.fits_run and (current is None or is_cut_off):
            return self._squeeze(old, index)
        return new

    def _index_under_way(self, old: ResolvedCurve) -> int:
        for index, part in enumerate(old.parts[:-1]):
            if self.now < part.handover:
                return index
            if self.now == part.handover and self._is_plateau(old, index):
                return index  # the learning rate has not left it yet
        return len(old.parts) - 1

    def _is_plateau(self, old: ResolvedCurve, index: int) -> bool:
        """Whether this curve is constant, and the next starts from the same learning rate."""
        curve = self.curves[index]
        part = old.parts[index]
        if curve.kind != "constant" or part.warmup_end > part.handover:
            return False
        # A part of the next curve may round to no length in only one of the two runs.
        pivot = self._pivot(old, index)
        upcoming = ResolvedCurve(parts=[self._fresh_part(index + 1, start=pivot)], run_end=pivot)
        if upcoming.end == pivot:
            return False
        return old.lr_at(part.handover) == upcoming.lr_at(pivot) == typed_settings(curve)["peak"]

    def _pivot(self, old: ResolvedCurve, index: int) -> Number:
        """The value up to which nothing changes: the resume, or the end of its warm-up."""
        part = old.parts[index]
        warmup_end = part.warmup_end
        if index < len(old.parts) - 1:
            warmup_end = min(warmup_end, part.handover)
        return max(self.now, warmup_end)

    def _converter_at(self, index: int, start: Number) -> UnitConverter:
        if index == 0:
            return attrs.evolve(self.converter, start=start)
        return self.converter.starting_at(start)

    def _fresh_part(self, index: int, *, start: Number) -> ResolvedPart:
        converter = self._converter_at(index, start)
        return resolve_part(self.curves[index], converter, end=self._new_end(index, converter))

    def _new_end(self, index: int, converter: UnitConverter) -> Number | None:
        until = self.curves[index].until
        if until is None:
            return None
        if index == len(self.curves) - 1:
            return max(converter.start, converter.run_end)
        return converter.after_start(until)

    def _move_part(self, old: ResolvedCurve, index: int) -> ResolvedPart | None:
        """The curve under way with its new end, or None if it is too late for that end."""
        part = old.parts[index]
        settings = typed_settings(self.curves[index])
        end = self._new_end(index, self._converter_at(index, part.start))
        if end is None:
            return self._move_milestones(part, index)

        if index < len(old.parts) - 1:
            if settings.get("warmup") == settings["until"]:
                return part  # it is all warm-up
            pivot = self._pivot(old, index)
            if self._is_plateau(old, index):
                return attrs.evolve(part, end=max(pivot, end))
            if end <= pivot:
                return None
            if end <= part.warmup_end:  # it still hands over inside its warm-up
                return attrs.evolve(part, end=end)
        return self._with_end(part, index, end)

    def _move_milestones(self, part: ResolvedPart, index: int) -> ResolvedPart:
        """Those that are reached stay. The others move, but not into the past."""
        if not part.milestones:
            return part
        curve = self.curves[index]
        fresh = find_milestones(curve, self._converter_at(index, part.start))
        milestones = [
            old if old <= self.now else max(self.now, new)
            for old, new in zip(part.milestones, fresh)
        ]
        return multi_step_part(
            curve, milestones, start=part.start, warmup_end=part.warmup_end, end=None
        )

    def _with_end(self, part: ResolvedPart, index: int, end: Number) -> ResolvedPart:
        """Stretch what is left of a curve after its warm-up, so that it lasts until `end`."""
        pivot = max(self.now, part.warmup_end)
        has_finished = self.now >= max(part.warmup_end, part.handover)
        if has_finished or end <= pivot:
            return part

        curve = self.curves[index]
        converter = self._converter_at(index, part.start)
        if _has_fixed_decay(curve) and self.now <= part.decay_start:
            return decaying_part(
                curve, converter, warmup_end=part.warmup_end, end=end, earliest_decay=self.now
            )
        if pivot < part.handover:
            factor = Fraction(end - pivot, part.handover - pivot)
            return self._rescale(part, pivot, factor)

        # The warm-up had left no room for the rest, so take that from a run of the new length.
        fresh = resolve_part(curve, converter, end=end)
        if fresh.warmup_end >= end:
            return part
        factor = Fraction(end - pivot, end - fresh.warmup_end)
        rest = rescaled(fresh.segments, old=fresh.warmup_end, new=pivot, factor=factor)
        return attrs.evolve(part, segments=joined([*part.segments, *rest]), end=end)

    def _squeeze(self, old: ResolvedCurve, index: int) -> ResolvedCurve:
        """For a chain whose `until`s no longer fit: each curve keeps its share of what is left."""
        run_end = self.converter.run_end
        pivot = self._pivot(old, index)
        factor = Fraction(run_end - pivot, old.run_end - pivot)
        parts = list(old.parts[:index])
        for old_part in old.parts[index:]:
            part = self._rescale(old_part, pivot, factor)
            if part.end is not None:  # so that a fixed decay gets its length back
                part = self._with_end(part, len(parts), part.end)
            parts.append(part)
        return ResolvedCurve(parts=parts, run_end=run_end)

    def _rescale(self, part: ResolvedPart, pivot: Number, factor: Number) -> ResolvedPart:
        """Stretch all that comes after `pivot` by `factor`."""

        def move(value: Number) -> Number:
            if value <= pivot:
                return value
            return limit_precision(pivot + (value - pivot) * factor)

        segments = rescaled(part.segments, old=pivot, new=pivot, factor=factor)
        if self.now < pivot:  # otherwise they are past, and would pile up with each resume
            earlier = [segment for segment in part.segments if segment.begin < pivot]
            segments = earlier + segments
        return attrs.evolve(
            part,
            segments=segments,
            start=move(part.start),
            warmup_end=move(part.warmup_end),
            decay_start=move(part.decay_start),
            end=None if part.end is None else move(part.end),
            milestones=[move(milestone) for milestone in part.milestones],
        )


def _has_fixed_decay(curve: Curve) -> bool:
    return curve.kind == "warmup_stable_decay" and not typed_settings(curve)["decay"].share
