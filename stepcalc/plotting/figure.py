"""`plot`: check its arguments, make the figure, and have each panel drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, overload

import numpy as np

from stepcalc.amounts import parse_unit
from stepcalc.analysis.side_by_side import Name, check_named_plans, deserves_a_row
from stepcalc.analysis.timing.result import Timing
from stepcalc.errors import ConfigError, choices, short_repr
from stepcalc.model.fields import Where, name, sequence_of
from stepcalc.planning.moments import When
from stepcalc.planning.plan import Plan, internals
from stepcalc.planning.results import Resume
from stepcalc.plotting.labels import add_legend_and_title, label_x_axis
from stepcalc.plotting.panels import (
    draw_events,
    draw_global_batch,
    draw_guides,
    draw_learning_rates,
)
from stepcalc.plotting.progress import draw_progress
from stepcalc.plotting.sampling import Subject, build_views
from stepcalc.plotting.styles import name_legend, with_plan_styles

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Heights are multiples of the font size, so that rows keep clear of each other in any style.
_LR_HEIGHT = 15
_EMPTY_LR_HEIGHT = 2
_BATCH_HEIGHT = 8
_EVENT_ROW_HEIGHT = 1.8
_MIN_STROKE_HEIGHT = 0.7  # of each plan's share of a row
_MARGINS_HEIGHT = 9
_POINTS_PER_INCH = 72
_WIDTH = 1.25  # of the style's default


@overload
def plot(
    subject: Timing, *, x: str = "updates", axes: Sequence[Axes] | None = None
) -> tuple[Axes]: ...


@overload
def plot(
    subject: Plan | Resume | Mapping[Name, Plan | Resume],
    *,
    x: str = "updates",
    start: When | None = None,
    until: When | None = None,
    events: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
) -> tuple[Axes, Axes, Axes]: ...


def plot(
    subject: Plan | Resume | Timing | Mapping[Name, Plan | Resume],
    *,
    x: str = "updates",
    start: When | None = None,
    until: When | None = None,
    events: Sequence[str] | None = None,
    axes: Sequence[Axes] | None = None,
) -> tuple[Axes, ...]:
    """Draw the learning rate, the global batch size and the events of one plan or several.

    A long run is sampled, so it takes no longer to draw than a short one. It needs matplotlib.

    Args:
        subject: A Plan, or a Resume, which is drawn over the run that it interrupts. Or plans by
            name, as `sc.side_by_side` takes them, each of which gets a colour. Or a Timing,
            which is drawn as progress against hours, with the lost work shaded.
        x: The unit of the x axis: any that the plan counts, such as "samples" or "epochs".
            With "tokens", the batch size is drawn in tokens too. For a Timing, the progress's unit.
        start: Zoom in, from this amount, Event or Position.
        until: Zoom in, up to this amount, Event or Position. With several plans, both are read
            on the first plan that gets so far.
        events: The names of the events that get a row. By default all do, apart from epoch ends
            and the built-in events that happen at every update.
        axes: Three matplotlib axes to draw on, or one for a Timing. By default, a new figure's.

    Returns:
        The axes of the learning rate, of the batch size and of the events. A Timing has one.

    Examples:
        >>> import stepcalc as sc
        >>> events = {"log": "5 updates"}
        >>> run = sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs", events=events)
        >>> lr_axes, batch_axes, event_axes = sc.plot(sc.plan(run), x="samples")
        >>> event_axes.get_xlabel()
        'samples'
        >>> [label.get_text() for label in event_axes.get_yticklabels()]
        ['log']
    """
    if isinstance(subject, Timing):
        if start is not None or until is not None or events is not None:
            raise ConfigError(
                "plot(timing): start, until and events are for plans; zoom in with set_xlim."
            )
        return _plot_timing(subject, x, axes)

    # All arguments are checked first, so that an error leaves no empty figure behind.
    checked = _check_subject(subject)
    views = build_views(checked, parse_unit(x, "plot(x=...)"), start=start, until=until)
    plans = [view.plan for view in views]
    optimizers = _optimizers_with_lr(plans)
    rows = _event_rows(plans, events)

    _require_matplotlib()
    if axes is None:
        axes = _new_axes(has_lr=bool(optimizers), event_rows=len(rows), plans=len(plans))
    lr_axes, batch_axes, event_axes = _validate_axes(axes, count=3)
    panels = (lr_axes, batch_axes, event_axes)

    if isinstance(checked, Mapping):
        views = with_plan_styles(views, list(checked))
    legend = draw_learning_rates(lr_axes, views, optimizers)
    legend.update(draw_global_batch(batch_axes, views))
    draw_events(event_axes, views, rows)
    legend.update(draw_guides(panels, views, checked))
    label_x_axis(panels, views)

    entries = [*name_legend(views).items(), *legend.items()]
    add_legend_and_title(lr_axes, entries, _title(checked, plans[-1]))
    return panels


def _plot_timing(timing: Timing, x: str, axes: Sequence[Axes] | None) -> tuple[Axes, ...]:
    unit = internals(timing.plan).clock.unit(parse_unit(x, "plot(x=...)"))
    _require_matplotlib()
    if axes is None:
        from matplotlib import pyplot, rcParams

        width, height = rcParams["figure.figsize"]
        axes = [pyplot.subplots(figsize=(width * _WIDTH, height), constrained_layout=True)[1]]
    panels = _validate_axes(axes, count=1)
    draw_progress(panels[0], timing, unit)
    return panels


def _check_subject(subject: object) -> Subject:
    if isinstance(subject, Mapping):
        return check_named_plans(subject, "plot")
    if not isinstance(subject, (Plan, Resume)):
        raise ConfigError(
            f"plot({short_repr(subject)}): that is not a Plan or a Resume; "
            "pass sc.plan(run), or several plans as {'name': plan}."
        )
    return subject


def _title(subject: Subject, last_drawn: Plan) -> str:
    if isinstance(subject, Mapping):
        return "Plans side by side"
    title = internals(last_drawn).origin.title
    if isinstance(subject, Resume) and ", resumed" not in title:
        return f"{title}, resumed"
    return title


def _optimizers_with_lr(plans: Sequence[Plan]) -> list[str]:
    names = [optimizer for plan in plans for optimizer in internals(plan).lr_schedules]
    return list(dict.fromkeys(names))


def _event_rows(plans: Sequence[Plan], chosen: Sequence[str] | None) -> Sequence[str]:
    """The names of the events to draw, from the top row down."""
    known = list(dict.fromkeys(event for plan in plans for event in plan.events))
    if chosen is None:
        return [event for event in known if any(deserves_a_row(plan, event) for plan in plans)]
    rows = sequence_of(name)(chosen, Where("plot", "events", chosen))
    for event in rows:
        if event not in known:
            raise ConfigError(
                f"plot(events=...): the plan has no event {short_repr(event)}; "
                f"{choices(event, known)}"
            )
    return rows


def _require_matplotlib() -> None:
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "sc.plot needs matplotlib, the 'plot' extra; run: pip install matplotlib"
        ) from error


def _new_axes(*, has_lr: bool, event_rows: int, plans: int) -> list[Axes]:
    from matplotlib import pyplot, rcParams

    font_inches = rcParams["font.size"] / _POINTS_PER_INCH
    row_height = max(_EVENT_ROW_HEIGHT, _MIN_STROKE_HEIGHT * plans)
    heights = [
        font_inches * (_LR_HEIGHT if has_lr else _EMPTY_LR_HEIGHT),
        font_inches * _BATCH_HEIGHT,
        font_inches * row_height * max(1, event_rows),
    ]
    width = rcParams["figure.figsize"][0] * _WIDTH
    height = sum(heights) + font_inches * _MARGINS_HEIGHT
    _, axes = pyplot.subplots(
        nrows=3,
        sharex=True,
        figsize=(width, height),
        gridspec_kw={"height_ratios": heights},
        constrained_layout=True,
    )
    return list(axes)


def _validate_axes(axes: object, count: int) -> tuple[Axes, ...]:
    from matplotlib.axes import Axes

    panels = tuple(axes) if isinstance(axes, (list, tuple, np.ndarray)) else (axes,)
    if len(panels) != count or not all(isinstance(panel, Axes) for panel in panels):
        wanted = "three axes, as from plt.subplots(3, sharex=True)[1]"
        if count == 1:
            wanted = "one for a Timing, as from plt.subplots()[1]"
        raise ConfigError(f"plot(axes={short_repr(axes)}): give {wanted}.")
    return panels
