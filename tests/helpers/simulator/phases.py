"""The phases of a run's batch size, and the tick at which each is reached."""

from fractions import Fraction

import attrs

from tests.helpers.simulator.counters import Counters
from tests.helpers.simulator.rows import ROWS, kind


@attrs.frozen(kw_only=True)
class Phase:
    """A batch that is used once the counter `unit` has reached `start`, written as `amount`."""

    unit: str
    start: Fraction
    batch: object
    amount: object


def written_phases(batching):
    """The (start, batch) pairs of one Batch, a ramp or a mapping. A start of 0 is None."""
    if kind(batching) == "Batch":
        return [(None, batching)]
    pairs = _ramp_levels(batching) if kind(batching) == "Ramp" else batching.items()
    return [(start if start.value else None, batch) for start, batch in pairs]


def list_phases(run, written):
    return [_build_phase(run, start, batch) for start, batch in written]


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
    if amount is None:
        return Phase(unit="batches", start=0, batch=batch, amount=None)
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
    return Phase(unit=unit, start=start, batch=batch, amount=amount)


def _steps_to_updates(run, unit, steps):
    if unit == "steps" and run.global_step == "updates":
        return steps
    one_row_per_update = [{"updates": update, "is_update": True} for update in range(ROWS + 1)]
    return Counters(run, one_row_per_update, ROWS, flush=False).first_tick_at(unit, steps)


def tick_reached(phase, rows):
    """The first of `rows` that has reached the phase's start, or None."""
    if rows[-1][phase.unit] < phase.start:
        return None
    return next(tick for tick, row in enumerate(rows) if row[phase.unit] >= phase.start)
