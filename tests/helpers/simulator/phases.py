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


@attrs.frozen
class Climb:
    """A ramp, or what is left of one.

    Attributes:
        levels: Pairs of how long after the ramp's start a batch applies, and that batch.
        began: The unit, the value and the tick of that start, once it has begun.
    """

    levels: tuple
    began: tuple = None


def written_phases(batching):
    """The (start, Batch or Climb) pairs of one Batch, a ramp or a mapping. A start of 0 is None."""
    pairs = [(None, batching)] if kind(batching) in ("Batch", "Ramp") else batching.items()
    phases = []
    for start, batch in pairs:
        if kind(batch) == "Ramp" and batch.start == batch.final.global_size:
            batch = batch.final
        elif kind(batch) == "Ramp":
            batch = Climb(tuple(_ramp_levels(batch)))
        phases.append((start if start and start.value else None, batch))
    return phases


def batches_in(phases):
    """Every Batch of some (start, Batch or Climb) pairs."""
    for _, batch in phases:
        if isinstance(batch, Climb):
            yield from batches_in(batch.levels)
        else:
            yield batch


def on_replicas(batch, replicas):
    """The batch on other replicas, with the accumulation that is nearest. A tie goes up."""
    if replicas is None:
        return batch
    if isinstance(batch, Climb):
        levels = [(after, on_replicas(level, replicas)) for after, level in batch.levels]
        return attrs.evolve(batch, levels=tuple(levels))
    candidates = [
        attrs.evolve(batch, replicas=replicas, accumulation=accumulation)
        for accumulation in range(batch.replicas * batch.accumulation, 0, -1)
    ]
    return min(candidates, key=lambda moved: abs(moved.global_size - batch.global_size))


def list_phases(run, written):
    return [_build_phase(run, start, batch) for start, batch in written]


def begin_climb(run, phase, rows):
    """Where the ramp of a phase that has been reached begins, and a Phase for each level."""
    climb = phase.batch
    levels = list_phases(run, climb.levels)
    unit = levels[-1].unit
    began = climb.began
    if began is None:
        reached = tick_reached(phase, rows)
        tick = next(row["batches"] for row in rows[reached:] if row["is_update"])
        began = (phase.unit, phase.start, tick)
    began_unit, value, tick = began
    if began_unit != unit:
        value = rows[tick][unit]

    # The first level applies at once, even if it is what is left of a ramp.
    placed = [attrs.evolve(level, unit=unit, start=value + level.start) for level in levels]
    placed[0] = attrs.evolve(placed[0], start=0)
    return (unit, value, tick), placed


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
