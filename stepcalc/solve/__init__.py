"""Work backwards from the outcome that you want to the settings that give it, or come closest."""

from stepcalc.solve._batches import BatchOptions, batches
from stepcalc.solve._checkpoints import CheckpointOptions, checkpoint_interval
from stepcalc.solve._dividing import DivisorOptions, dividing
from stepcalc.solve._intervals import IntervalOptions, intervals

__all__ = [
    "BatchOptions",
    "CheckpointOptions",
    "DivisorOptions",
    "IntervalOptions",
    "batches",
    "checkpoint_interval",
    "dividing",
    "intervals",
]
