"""Tell several plans apart: a colour and a line width for each, and dashes for its optimizers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import attrs
import numpy as np

from stepcalc.plotting.labels import Legend
from stepcalc.plotting.sampling import View

if TYPE_CHECKING:
    from matplotlib.lines import Line2D
    from matplotlib.typing import ColorType

LineStyle = Literal["-", "--", ":", "-."]

_LINESTYLES: Sequence[LineStyle] = ("-", "--", ":", "-.")
_THICKEST = 2.4  # times the style's line width
_THINNEST = 0.8


def with_plan_styles(views: Sequence[View], names: Sequence[str | None]) -> list[View]:
    """Style each plan by its place in `names`, so that it keeps its colour in any zoom.

    Each is thinner than the one before, so that it cannot hide that one.
    """
    colors = _colors(len(names))
    thicknesses = np.linspace(_THINNEST, _THICKEST, len(names))[::-1].tolist()
    styled = []
    for view in views:
        index = names.index(view.name)
        styled.append(attrs.evolve(view, color=colors[index], thickness=thicknesses[index]))
    return styled


def _colors(count: int) -> list[str]:
    """The style's own colours, or a rainbow if it has too few."""
    from matplotlib import colormaps, colors, rcParams

    style_colors = rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(style_colors):
        return [f"C{index}" for index in range(count)]
    rainbow = colormaps["turbo"](np.linspace(0.05, 0.95, count))  # its ends are nearly black
    return [colors.to_hex(color) for color in rainbow]


def optimizer_linestyle(optimizer: str, views: Sequence[View]) -> LineStyle:
    """The same dashes for an optimizer's name in every plan that has several."""
    names: list[str] = []
    for view in views:
        if len(view.clock.optimizers) > 1:
            names += view.clock.optimizers
    index = list(dict.fromkeys(names)).index(optimizer)
    return _LINESTYLES[index % len(_LINESTYLES)]


def name_legend(views: Sequence[View]) -> Legend:
    return {view.name: line_key(view.color) for view in views if view.name is not None}


def line_key(color: ColorType, linestyle: LineStyle = "-") -> Line2D:
    """A line that is only for the legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], color=color, linestyle=linestyle)
