"""The first, peak and last learning rate of a run, at a cost that does not grow with its length."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import attrs
import numpy as np

from stepcalc.planning.formatting import format_lr
from stepcalc.planning.rates import LRSchedule

_MAX_SAMPLES = 2048  # a run with no more steps than this is read in full


@attrs.frozen(kw_only=True)
class LRSummary:
    """Three of the learning rates that an optimizer's steps use. Any may be NaN, for unknown."""

    first: float
    peak: float
    last: float

    def texts(self) -> dict[str, str]:
        """Each of the three by name, as a table shows it."""
        peak = format_lr(self.peak)
        is_partly_known = math.isnan(self.last) and not math.isnan(self.peak)
        if is_partly_known:
            peak += " or more"
        return {"first": format_lr(self.first), "peak": peak, "last": format_lr(self.last)}

    def __str__(self) -> str:
        return ", ".join(f"{label} {text}" for label, text in self.texts().items())


def summarize_lrs(
    schedules: Mapping[str, LRSchedule], start: int, stop: int
) -> dict[str, LRSummary]:
    """A summary for each optimizer that steps between two ticks."""
    summaries = {}
    for optimizer, schedule in schedules.items():
        steps = range(schedule.steps.count(start), schedule.steps.count(stop))
        if steps:
            summaries[optimizer] = LRSummary(
                first=float(schedule.used(steps[:1])[0]),
                peak=_find_peak(schedule, steps),
                last=float(schedule.used(steps[-1:])[0]),
            )
    return summaries


def _find_peak(schedule: LRSchedule, steps: range) -> float:
    peaks = [_search_peak(schedule, part) for part in _parts_to_search(schedule, steps)]
    return float(np.fmax.reduce(peaks))  # fmax passes over NaN


def _parts_to_search(schedule: LRSchedule, steps: range) -> Iterator[range]:
    """The stretches between the curve's corners. Each rises, falls or goes in cycles."""
    corners = []
    if len(steps) > _MAX_SAMPLES:
        corners = [schedule.steps.count(tick) for tick in schedule.breakpoints()]
    inner_corners = {corner for corner in corners if corner in steps}
    edges = sorted({steps.start, steps.stop, *inner_corners})
    for left, right in zip(edges, edges[1:]):
        yield range(left, right)


def _search_peak(schedule: LRSchedule, steps: range) -> float:
    """Sample the steps, and then those around the best sample, until none is left out."""
    peak = float(schedule.used(steps[-1:])[0])  # a stride could pass over the top of a rise
    while True:
        stride = len(steps) // _MAX_SAMPLES + 1
        sampled = steps[::stride]
        lrs = schedule.used(sampled)
        if np.isnan(lrs).all():
            return peak
        best = int(np.nanargmax(lrs))
        peak = float(np.fmax(peak, lrs[best]))
        if stride == 1:
            return peak
        steps = steps[max(0, best - 1) * stride : (best + 1) * stride]
