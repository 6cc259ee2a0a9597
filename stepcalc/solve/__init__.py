"""Work backwards from the outcome that you want to the settings that give it, or come closest."""

from stepcalc.solve._batches import BatchOptions, batches
from stepcalc.solve._dividing import DivisorOptions, dividing
from stepcalc.solve._intervals import IntervalOptions, intervals

__all__ = ["BatchOptions", "DivisorOptions", "IntervalOptions", "batches", "dividing", "intervals"]
