"""Plots of a plan. Only this package uses matplotlib, and it imports it only to draw."""

from stepcalc.plotting.figure import plot

__all__ = ["plot"]
