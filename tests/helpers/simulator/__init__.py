"""A naive training run, followed one batch at a time: the oracle for `sc.plan`.

It reads the fields of a Run and follows the manual's rules with plain loops. It imports nothing
from stepcalc, and must stay that way, so that the two cannot share a mistake.

Each module builds on those above it:

    rows            the counters at one tick
    loader          the batches of one epoch
    cadences        the ticks at which a cadence fires
    counters        optimizer steps, and the tick at which an amount is reached
    phases          which batch size is in force
    reading         the loop that reads batch after batch
    curves          a curve's learning rate
    learning_rates  when schedulers step and SWA averages, and the learning rate at each tick
    simulation      all of it together
"""

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.reading import read_rows
from tests.helpers.simulator.rows import TooFar
from tests.helpers.simulator.simulation import Simulation

__all__ = ["Counters", "Simulation", "TooFar", "read_rows"]
