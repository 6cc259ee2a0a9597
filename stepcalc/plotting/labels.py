"""The text around the data: axis ticks, the legend and the title."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Dict

import numpy as np

from stepcalc.plotting.sampling import View
from stepcalc.points import clamp

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

Legend = Dict[str, "Artist"]

# For text that holds a user's names, in which a dollar sign must not start a formula.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}

_MAX_LEGEND_COLUMNS = 5
_LEGEND_WIDTH = 105  # in characters
_LEGEND_KEY_WIDTH = 8  # the line before a label and the gap after it, in characters
_LEGEND_ROW_HEIGHT = 1.4  # times the font size
_MIN_RELATIVE_WIDTH = 1e-12  # floats could not tell the two ends of a narrower axis apart
_SUFFIXES = ((10**12, "T"), (10**9, "B"), (10**6, "M"))


def label_x_axis(panels: Sequence[Axes], views: Sequence[View]) -> None:
    """Give all panels the same limits and ticks, and name the unit under the last."""
    unit = views[0].unit
    edges = np.concatenate([view.x([view.start, view.stop]) for view in views])
    left = edges.min()
    right = edges.max()
    if right > left:
        right = max(right, left * (1 + _MIN_RELATIVE_WIDTH))
    else:
        right = left + max(1.0, left * _MIN_RELATIVE_WIDTH)
    margin = (right - left) / 50

    for axes in panels:
        axes.set_xlim(left - margin, right + margin)
        use_round_ticks(axes.xaxis, max_intervals=6, integer=unit != "epochs")
    label = "global_step" if unit == "steps" else unit
    panels[-1].set_xlabel(label, **PLAIN_TEXT)


def add_legend_and_title(axes: Axes, entries: Sequence[tuple[str, Artist]], title: str) -> None:
    """Put the legend above the axes, where it hides nothing, and the title above the legend."""
    from matplotlib import rcParams

    labels = [label for label, _ in entries]
    column_width = max(map(len, labels), default=0) + _LEGEND_KEY_WIDTH
    columns = clamp(_LEGEND_WIDTH // column_width, 1, _MAX_LEGEND_COLUMNS)
    if entries:
        box = axes.legend(
            handles=[artist for _, artist in entries],
            labels=["" for _ in labels],  # set below, or one that starts with "_" is left out
            loc="lower left",
            bbox_to_anchor=(0, 1),
            borderaxespad=0,
            ncol=columns,
            fontsize="small",
            frameon=False,
        )
        for text, label in zip(box.get_texts(), labels):
            text.set(text=label, **PLAIN_TEXT)
    legend_rows = math.ceil(len(entries) / columns)
    legend_height = _LEGEND_ROW_HEIGHT * legend_rows * rcParams["font.size"]
    axes.set_title(title, pad=rcParams["axes.titlepad"] + legend_height, **PLAIN_TEXT)


def use_round_ticks(axis: Axis, *, max_intervals: int, integer: bool = True) -> None:
    from matplotlib.ticker import MaxNLocator

    locator = MaxNLocator(max_intervals, steps=[1, 2, 2.5, 5, 10], integer=integer)
    axis.set_major_locator(locator)
    axis.set_major_formatter(format_tick)


def format_tick(value: float, _position: object = None) -> str:
    """Write a number as amounts are written.

    Examples:
        >>> [format_tick(value) for value in (0.5, 2500, 2.5e6, 3e11)]
        ['0.5', '2,500', '2.5M', '300B']
    """
    for size, suffix in _SUFFIXES:
        if value >= size:
            return f"{value / size:,.13g}{suffix}"
    return f"{value:,.13g}"
