"""The phases of a run's batch size, and the tick at which each is reached."""

import math
from fractions import Fraction

import attrs

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.rows import ROWS, kind


@attrs.frozen(kw_only=True)
class Phase:
    """A batch that is used once the counter `unit` has reached `start`."""

    unit: str
    start: Fraction
    batch: object


def list_phases(run):
    """The phases of one Batch, of a ramp or of a mapping, in the order given."""
    if kind(run.batch) == "Batch":
        return [Phase(unit="batches", start=0, batch=run.batch)]
    if kind(run.batch) == "Ramp":
        return [_build_phase(run, start, batch) for start, batch in _ramp_levels(run.batch)]
    return [_build_phase(run, start, batch) for start, batch in run.batch.items()]


def _ramp_levels(ramp):
    samples_per_batch = ramp.final.micro * ramp.final.replicas
    final_size = samples_per_batch * ramp.final.accumulation
    sizes = range(ramp.start, final_size + 1, ramp.step)
    increases = max(1, len(sizes) - 1)
    for level, size in enumerate(sizes):
        start = attrs.evolve(ramp.over, value=ramp.over.value * Fraction(level, increases))
        yield start, attrs.evolve(ramp.final, accumulation=size // samples_per_batch)


def _build_phase(run, amount, batch):
    """Put the phase's start in a unit that the rows have before any optimizer has stepped."""
    unit = amount.unit
    start = amount.value
    if amount.share:
        unit = run.length.unit
        start *= run.length.value
    if start == 0:
        unit = "batches"
    elif unit.endswith("steps"):
        start = _steps_to_updates(run, unit, start)
        unit = "updates"
    return Phase(unit=unit, start=start, batch=batch)


def _steps_to_updates(run, unit, steps):
    if unit == "steps" and run.global_step == "updates":
        return steps
    one_row_per_update = [{"updates": update, "is_update": True} for update in range(ROWS + 1)]
    return Counters(run, one_row_per_update, ROWS, flush=False).first_tick_at(unit, steps)


def tick_reached(phase, rows, planned_epoch_end):
    """The first of `rows` that has reached the phase's start, or None.

    `planned_epoch_end` is where the current epoch ends if the batch stays as it is. It is None
    until a batch is in force.
    """
    if phase.unit != "epochs":
        return _first_tick_at(rows, phase.unit, phase.start)

    epoch, fraction = divmod(phase.start, 1)
    epoch_start = _first_tick_at(rows, "epoch", epoch)
    if epoch_start is None or fraction == 0:
        return epoch_start
    epoch_end = _first_tick_at(rows, "epoch", epoch + 1)
    if epoch_end is None:
        epoch_end = planned_epoch_end
    if epoch_end is None:
        return None
    tick = epoch_start + math.ceil(fraction * (epoch_end - epoch_start))
    return tick if tick < len(rows) else None


def _first_tick_at(rows, unit, value):
    for tick, row in enumerate(rows):
        if row[unit] >= value:
            return tick
    return None
