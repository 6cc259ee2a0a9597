"""A timing's plot: progress against hours, with the time that goes on lost work shaded."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING

from stepcalc.analysis.timing.result import Timing, lost_spans
from stepcalc.analysis.timing.table import timing_title
from stepcalc.durations import format_duration
from stepcalc.planning.plan import internals
from stepcalc.plotting.labels import format_tick
from stepcalc.tables import pluralize

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HOUR = timedelta(hours=1)
_POINTS = 1000  # along the time axis, besides each job's end
_MAX_JOB_ENDS = 1000  # more would only blur
_LOST_COLOR = "C3"
_HEADROOM = 1.04


def draw_progress(axes: Axes, timing: Timing, unit: str) -> None:
    clock = internals(timing.plan).clock
    total = sum(timing.breakdown.values(), timedelta(0))
    times, ticks = zip(*sorted(_progress(timing, total), key=lambda point: point[0]))
    values = [float(clock.value_at(unit, tick)) for tick in ticks]
    axes.plot([time / _HOUR for time in times], values, color="C0", label="progress")

    spans = [(start / _HOUR, length / _HOUR) for start, length in lost_spans(timing)]
    if spans:
        axes.broken_barh(
            spans,
            (0, 1),
            transform=axes.get_xaxis_transform(),
            facecolor=_LOST_COLOR,
            alpha=0.3,
            linewidth=0,
            snap=False,  # or a short loss would be drawn a whole pixel wide
            label=f"lost work, {timing.breakdown['lost'] / total:.1%} of the time",
        )
        axes.legend(loc="upper left")

    if total:
        axes.set_xlim(0, total / _HOUR)
    if max(values) > min(values):
        axes.set_ylim(min(values), min(values) + (max(values) - min(values)) * _HEADROOM)
    axes.set_xlabel("hours")
    axes.set_ylabel(unit)
    axes.yaxis.set_major_formatter(format_tick)
    summary = f"{format_duration(total)}, in {pluralize(len(timing.jobs), 'job')}"
    if timing.quantile(0) != timing.quantile(1):
        summary += " (the median trial)"
    axes.set_title(f"{timing_title(timing.plan)}: {summary}", loc="left", parse_math=False)


def _progress(timing: Timing, total: timedelta) -> Iterator[tuple[timedelta, int]]:
    """Times and ticks. Each job's end has two, so that the line drops straight to its save."""
    for index in range(_POINTS + 1):
        time = total * index / _POINTS
        yield time, timing.at(time).batches
    if len(timing.jobs) > _MAX_JOB_ENDS:
        return
    end = timedelta(0)
    for job in timing.jobs[:-1]:
        end += job.duration
        yield end, job.reached.batches
        yield end, job.saved.batches
