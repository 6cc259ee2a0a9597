"""`plot`: a plan's rate, batch size and events. Only this module knows matplotlib, and loads it late."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import numpy as np

from stepcalc._math.periodic import Uncounted
from stepcalc.amounts import parse_unit
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.fields import Where, name, sequence_of
from stepcalc.model.run import is_built_in
from stepcalc.planning.events import When
from stepcalc.planning.plan import Plan, event_ticks, internals
from stepcalc.planning.results import Resume
from stepcalc.plotting.sampling import View, views_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["plot"]

_PLAIN: dict[str, Any] = {
    "parse_math": False,
    "usetex": False,
}  # for text that holds a user's names


def plot(
    subject: Plan | Resume,
    *,
    x: str = "updates",
    start: When | None = None,
    until: When | None = None,
    events: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes, Axes]:
    """Draw the rates, the batch size and a row of ticks for each event, and return those three matplotlib axes.

    A resume is drawn over the run that it interrupts. `x` is any unit of the plan, and `start` and `until`
    zoom in. `events` names the rows: by default all but the built-in ones that happen at every update.
    `axes` are three of your own to draw on.

    >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs", events={"log": "5 updates"}))
    >>> rate, batch, events = sc.plot(plan, x="samples")
    >>> events.get_xlabel(), [label.get_text() for label in events.get_yticklabels()]
    ('samples', ['log'])
    """
    if not isinstance(subject, (Plan, Resume)):
        raise ConfigError(
            f"plot({short_repr(subject)}): that is not a Plan or a Resume; pass sc.plan(run)."
        )
    views = views_of(subject, parse_unit(x, "plot(x=...)"), start, until)
    plans = [view.plan for view in views]
    optimizers = list(
        dict.fromkeys(each for plan in plans for each in internals(plan).lr_schedules)
    )
    rows = _rows(plans, events)
    panels = rate_axes, batch_axes, event_axes = _panels(axes, bool(optimizers), len(rows))

    legend = {**_draw_rates(rate_axes, views, optimizers), **_draw_batches(batch_axes, views)}
    _draw_events(event_axes, views, rows)
    legend.update(_draw_guides(panels, views, subject))
    _label_x(panels, views)
    title = internals(plans[-1]).origin.title.partition(" (")[0]  # an aside would not fit
    _caption(rate_axes, title + ", resumed" * isinstance(subject, Resume), legend)
    return panels


def _rows(plans: Sequence[Plan], chosen: object) -> Sequence[str]:
    known = list(dict.fromkeys(event for plan in plans for event in plan.events))
    if chosen is None:
        return [
            event
            for event in known
            if not is_built_in(event) or any(_stands_out(plan, event) for plan in plans)
        ]
    rows = sequence_of(name)(chosen, Where("plot", "events", chosen))
    for event in rows:
        if event not in known:
            raise ConfigError(
                f"plot(events=...): the plan has no event {short_repr(event)}; {choices(event, known)}"
            )
    return rows


def _stands_out(plan: Plan, event: str) -> bool:
    """Whether a built-in event needs a row: epochs have their lines, and one at every update shows nothing."""
    if event == "epoch_end" or event not in plan.events:
        return False
    ticks = event_ticks(plan, event)
    return isinstance(ticks, Uncounted) or ticks.count(plan.end.batches) < plan.end.updates


def _panels(given: object, has_rates: bool, rows: int) -> tuple[Axes, Axes, Axes]:
    try:
        import matplotlib as mpl
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError(
            "sc.plot needs matplotlib, the 'plot' extra; run: pip install matplotlib"
        ) from error
    if given is None:
        from matplotlib import pyplot

        em = (
            mpl.rcParams["font.size"] / 72
        )  # inches, so that rows keep clear of each other in any style
        heights = [15 * em if has_rates else 2 * em, 8 * em, 1.8 * em * max(1, rows)]
        size = mpl.rcParams["figure.figsize"][0] * 1.25, sum(heights) + 9 * em
        layout = {"height_ratios": heights}
        given = pyplot.subplots(
            3, sharex=True, figsize=size, gridspec_kw=layout, constrained_layout=True
        )[1]
    found = tuple(given) if isinstance(given, (list, tuple, np.ndarray)) else ()
    if len(found) != 3 or not all(isinstance(each, Axes) for each in found):
        raise ConfigError(
            f"plot(axes={short_repr(given)}): give three axes, as from plt.subplots(3, sharex=True)[1]."
        )
    return found[0], found[1], found[2]


def _look(view: View, colour: int = 0) -> dict[str, Any]:
    return {
        "color": f"C{colour}",
        "alpha": 0.45 if view.original else 1.0,
        "linestyle": "-",
        "marker": "",
    }


def _draw_rates(axes: Axes, views: Sequence[View], optimizers: Sequence[str]) -> dict[str, Any]:
    if not optimizers:
        _leave_empty(axes, "no rate is known")
        return {}
    legend = {}
    for view in views:
        for optimizer, rate in internals(view.plan).lr_schedules.items():
            look = _look(view, optimizers.index(optimizer))
            (line,) = axes.step(*view.rate(rate), where="post", label=optimizer, **look)
            legend[f"rate of {optimizer}"] = line
    axes.set_ylabel("learning rate")
    axes.yaxis.set_major_formatter("{x:.4g}")
    _from_zero(axes)
    return legend if len(internals(views[-1].plan).clock.optimizers) > 1 else {}


def _draw_batches(axes: Axes, views: Sequence[View]) -> dict[str, Any]:
    legend = {}
    for view in views:
        (line,) = axes.step(*view.batch(), where="post", **_look(view))
        if len(views) > 1 or view.original:
            legend["original" if view.original else "resumed"] = line
    for view in views:
        where, sizes = view.short_updates()
        if len(where):
            dots = {**_look(view), "linestyle": "", "marker": "o", "markersize": 3}
            (legend["short update"],) = axes.plot(where, sizes, label="short update", **dots)
    axes.set_ylabel("global batch")
    _in_whole_numbers(axes.yaxis, 4)
    _from_zero(axes)
    return legend


def _draw_events(axes: Axes, views: Sequence[View], rows: Sequence[str]) -> None:
    if not rows:
        _leave_empty(axes, "no events")
        return
    height = 0.7 / len(views)
    for row, event in enumerate(rows):
        found = [view.events(event) for view in views]
        for lane, (view, where) in enumerate(zip(views, found)):
            top = row - 0.35 + lane * height
            strokes = (
                np.repeat(where, 3),
                np.tile([top, top + height, np.nan], len(where)),
            )  # one line draws fastest
            axes.plot(
                *strokes, linewidth=1, solid_capstyle="butt", snap=True, label=event, **_look(view)
            )
        if not any(map(len, found)):
            axes.text(
                0.5,
                row,
                "none",
                transform=axes.get_yaxis_transform(),
                ha="center",
                va="center",
                alpha=0.6,
            )
    axes.set_yticks(range(len(rows)))
    axes.set_yticklabels(rows, **_PLAIN)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.tick_params(axis="y", which="both", length=0)
    axes.grid(False)


def _draw_guides(
    panels: Sequence[Axes], views: Sequence[View], subject: Plan | Resume
) -> dict[str, Any]:
    """Upright lines through every panel: the epochs of the run as it really goes, and the resume."""
    guides = []
    if isinstance(subject, Resume):
        stop = subject.before.start.batches
        views = [
            attrs.evolve(view, high=min(view.high, stop)) if view.original else view
            for view in views
        ]
        where = [
            view.x([view.low])
            for view in views
            if not view.original and view.low == view.plan.start.batches
        ]
        guides.append(("resume", np.concatenate([[], *where]), {"linestyles": "--", "alpha": 0.8}))
    step = max(view.epoch_step() for view in views)
    ends = np.concatenate([view.x(view.epoch_ends(step)) for view in views])
    guides.append(
        (
            "epoch end" if step == 1 else f"every {step:,} epochs",
            ends,
            {"linestyles": ":", "alpha": 0.5},
        )
    )
    legend = {}
    for (label, where, look), axes in itertools.product(guides, panels):
        if len(where):
            upright = {
                "transform": axes.get_xaxis_transform(),
                "color": axes.title.get_color(),
                "zorder": 1,
            }
            legend[label] = axes.vlines(where, 0, 1, label=label, linewidth=0.8, **upright, **look)
    return legend


def _label_x(panels: Sequence[Axes], views: Sequence[View]) -> None:
    unit, edges = views[0].unit, np.concatenate([view.x([view.low, view.high]) for view in views])
    low, high = edges.min(), edges.max()
    high = (
        max(high, low * (1 + 1e-12)) if high > low else low + max(1.0, low * 1e-12)
    )  # floats must tell them apart
    margin = (high - low) / 50
    for axes in panels:
        axes.set_xlim(low - margin, high + margin)
        _in_whole_numbers(axes.xaxis, 6, integer=unit != "epochs")
    panels[-1].set_xlabel("global_step" if unit == "steps" else unit, **_PLAIN)


def _caption(axes: Axes, title: str, legend: dict[str, Any]) -> None:
    """The legend goes above the panels, where it can hide nothing, and the title above that."""
    from matplotlib import rcParams

    columns = 5
    if legend:
        place: dict[str, Any] = {
            "loc": "lower left",
            "bbox_to_anchor": (0, 1),
            "borderaxespad": 0,
            "frameon": False,
        }
        drawn = axes.legend(legend.values(), legend, ncol=columns, fontsize="small", **place)
        for text in drawn.get_texts():
            text.set(**_PLAIN)
    lines = math.ceil(len(legend) / columns)
    axes.set_title(
        title, pad=rcParams["axes.titlepad"] + 1.4 * lines * rcParams["font.size"], **_PLAIN
    )


def _leave_empty(axes: Axes, reason: str) -> None:
    axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", alpha=0.6)
    axes.set_yticks([])


def _from_zero(axes: Axes) -> None:
    top = axes.dataLim.y1 or 1.0
    axes.set_ylim(-0.05 * top, 1.1 * top)


def _in_whole_numbers(axis: Any, bins: int, *, integer: bool = True) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10], integer=integer))
    axis.set_major_formatter(_short)


def _short(value: float, _position: object = None) -> str:
    """A number as amounts are written.

    >>> [_short(value) for value in (0.5, 2500, 2.5e6, 3e11)]
    ['0.5', '2,500', '2.5M', '300B']
    """
    power = min(4, int(math.log10(value)) // 3) if value >= 10**6 else 0
    return f"{value / 1000**power:,.13g}{' kMBT'[power]}".rstrip()
