"""Draw the data: learning rates, the global batch, events, and the lines through all three."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import attrs
import numpy as np

from stepcalc.planning.plan import internals
from stepcalc.planning.results import Resume
from stepcalc.plotting.labels import PLAIN_TEXT, Legend, use_round_ticks
from stepcalc.plotting.sampling import Series, Subject, View
from stepcalc.plotting.styles import line_key, optimizer_linestyle
from stepcalc.points import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
    from matplotlib.transforms import Transform

_ORIGINAL_ALPHA = 0.45  # the run that a resume interrupts is drawn faintly
_REMARK_ALPHA = 0.6
_DOTS: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3}
_EVENT_HEIGHT = 0.7  # of the distance between two rows


def draw_learning_rates(axes: Axes, views: Sequence[View], optimizers: Sequence[str]) -> Legend:
    """Draw a line for each optimizer. It breaks off wherever the learning rate is unknown."""
    legend: Legend = {}
    for view in views:
        for optimizer, schedule in internals(view.plan).lr_schedules.items():
            line = _draw_line(axes, view, view.learning_rate(schedule), drawstyle="steps-post")
            line.set(label=optimizer)
            label = f"lr of {optimizer}"
            if view.name is None:
                line.set(color=f"C{optimizers.index(optimizer)}")
                if _has_several_optimizers(view):
                    legend[label] = line
            elif _has_several_optimizers(view):  # the colour says which plan it is
                linestyle = optimizer_linestyle(optimizer, views)
                line.set(linestyle=linestyle)
                legend[label] = line_key(axes.title.get_color(), linestyle)

    if not np.isfinite(axes.dataLim.y1):  # no line has a point
        _leave_empty(axes, "no learning rate is known")
        return {}
    axes.set_ylabel("learning rate")
    axes.yaxis.set_major_formatter("{x:.4g}")
    _start_y_at_zero(axes)
    return legend


def _has_several_optimizers(view: View) -> bool:
    return len(view.clock.optimizers) > 1


def draw_global_batch(axes: Axes, views: Sequence[View]) -> Legend:
    """Draw the size of a full update as a line, and short updates as dots."""
    legend: Legend = {}
    for view in views:
        line = _draw_line(axes, view, view.global_batch(), drawstyle="steps-post")
        if view.is_original:
            legend["original"] = line
        elif "original" in legend:
            legend["resumed"] = line
    for view in views:
        short_updates = view.short_updates()
        if len(short_updates.x):
            dots = _draw_line(axes, view, short_updates)
            dots.set(label="short update", **_DOTS)
            key = line_key(view.color if view.name is None else axes.title.get_color())
            key.set(**_DOTS)
            legend["short update"] = key
    axes.set_ylabel("tokens/update" if views[0].batch_unit == "tokens" else "global batch")
    use_round_ticks(axes.yaxis, max_intervals=4)
    _start_y_at_zero(axes)
    return legend


def draw_events(axes: Axes, views: Sequence[View], names: Sequence[str]) -> None:
    """Draw a row of short strokes for each name."""
    if not names:
        _leave_empty(axes, "no events")
        return
    for row, name in enumerate(names):
        _draw_event_row(axes, views, name=name, row=row)
    axes.set_yticks(range(len(names)))
    axes.set_yticklabels(names, **PLAIN_TEXT)
    axes.set_ylim(len(names) - 0.4, -0.6)  # upside down, so that the first row is on top
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(False)


def _draw_event_row(axes: Axes, views: Sequence[View], *, name: str, row: int) -> None:
    """The plans share the row, one above the other."""
    height = _EVENT_HEIGHT / len(views)
    is_empty = True
    for index, view in enumerate(views):
        positions = view.event_positions(name)
        if len(positions):
            is_empty = False
        top = row - _EVENT_HEIGHT / 2 + index * height
        # One line that NaNs break into strokes draws much faster than a line for each stroke.
        stroke = [top, top + height, np.nan]
        strokes = Series(np.repeat(positions, len(stroke)), np.tile(stroke, len(positions)))
        line = _draw_line(axes, view, strokes)
        line.set(label=name, linewidth=1, solid_capstyle="butt", snap=True)
    if is_empty:
        _write_remark(axes, "none", y=row, transform=axes.get_yaxis_transform())


def draw_guides(panels: Sequence[Axes], views: Sequence[View], subject: Subject) -> Legend:
    """Draw vertical lines through every panel, at the resume and at the ends of epochs."""
    legend: Legend = {}
    if isinstance(subject, Resume):
        resume_x = _resume_x(views)
        legend.update(_draw_guide(panels, resume_x, label="resume", linestyle="--", alpha=0.8))
        views = [_up_to_resume(view, subject) for view in views]

    every = max(view.epochs_per_line() for view in views)
    label = "epoch end" if every == 1 else f"every {every:,} epochs"
    ends_by_view = [view.x(view.epoch_ends(every)) for view in views]
    if isinstance(subject, Mapping):
        epochs_x = _shared_epoch_ends(views, ends_by_view)
    else:
        epochs_x = np.concatenate(ends_by_view)
    legend.update(_draw_guide(panels, epochs_x, label=label, linestyle=":", alpha=0.5))
    return legend


def _shared_epoch_ends(views: Sequence[View], ends_by_view: Sequence[Array]) -> Array:
    """The x of the epoch ends, or nothing if they differ: a line does not say whose it is."""
    all_ends = np.unique(np.concatenate(ends_by_view))
    for view, ends in zip(views, ends_by_view):
        left, right = view.x([view.start, view.stop])
        ends_in_view = all_ends[(left < all_ends) & (all_ends <= right)]
        if not np.array_equal(ends_in_view, ends):
            return np.zeros(0)
    return all_ends


def _resume_x(views: Sequence[View]) -> Array:
    """The x of the resume, or nothing if a zoom leaves it out."""
    view = views[-1]
    if view.is_original or view.start != view.plan.start.batches:
        return np.zeros(0)
    return view.x([view.start])


def _up_to_resume(view: View, resume: Resume) -> View:
    """Cut the original run off at the resume, since its later epochs never happen."""
    if not view.is_original:
        return view
    return attrs.evolve(view, stop=min(view.stop, resume.before.start.batches))


def _draw_guide(
    panels: Sequence[Axes], x: Array, *, label: str, linestyle: Literal["--", ":"], alpha: float
) -> Legend:
    legend: Legend = {}
    if not len(x):
        return legend
    for axes in panels:
        legend[label] = axes.vlines(
            x,
            ymin=0,
            ymax=1,
            transform=axes.get_xaxis_transform(),
            label=label,
            color=axes.title.get_color(),  # visible in a light style and in a dark one
            linestyles=linestyle,
            linewidth=0.8,
            alpha=alpha,
            zorder=1,
        )
    return legend


def _draw_line(axes: Axes, view: View, series: Series, drawstyle: str = "default") -> Line2D:
    # The line style and the marker are spelled out, or a style's property cycle would vary them.
    (line,) = axes.plot(
        series.x,
        series.y,
        drawstyle=drawstyle,
        color=view.color,
        alpha=_ORIGINAL_ALPHA if view.is_original else 1.0,
        linestyle="-",
        marker="",
    )
    line.set_linewidth(line.get_linewidth() * view.thickness)
    return line


def _leave_empty(axes: Axes, reason: str) -> None:
    _write_remark(axes, reason, y=0.5, transform=axes.transAxes)
    axes.set_yticks([])


def _write_remark(axes: Axes, text: str, *, y: float, transform: Transform) -> None:
    axes.text(
        x=0.5,
        y=y,
        s=text,
        transform=transform,
        horizontalalignment="center",
        verticalalignment="center",
        alpha=_REMARK_ALPHA,
    )


def _start_y_at_zero(axes: Axes) -> None:
    top = axes.dataLim.y1 or 1.0
    axes.set_ylim(-0.05 * top, 1.1 * top)
