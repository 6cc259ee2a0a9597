"""From batch phases as users write them to starts that the data alone decides."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from stepcalc._run.batches import Boundary, Layout
from stepcalc._run.optimizer_steps import far_clock
from stepcalc.amounts import RUN, Amount, updates
from stepcalc.errors import ConfigError, NotModelled, error_context
from stepcalc.model.cadences import cadence_amounts
from stepcalc.model.data import Batch, Data
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Run, counted_optimizers
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Epochs
from stepcalc.points import ALL, LIMIT, NEVER

AT_ONCE = Amount(0, "batches")
_SOME_EPOCHS = Epochs([(0, 0)], 1)


def schedule_of(run: Run, phases: Sequence[Boundary], length: Amount) -> list[Boundary]:
    """The phases with each start in batches, updates, samples, tokens or epochs."""
    data, counters = run.data, {"tokens": ALL} if phases[0][1].sequence_length else {}
    names = [each.name for each in run.optimizers]
    units = Clock(
        counters, names, _SOME_EPOCHS if data.samples or data.epoch else None, 0
    )  # only to check units
    if data.epoch:
        with error_context(f"Data(epoch='{data.epoch}')"):
            units.unit(data.epoch.unit)
    return [
        (_plain(run, start, length, units) if start.value else AT_ONCE, batch)
        for start, batch in phases
    ]


def _plain(run: Run, start: Amount, length: Amount, units: Clock) -> Amount:
    if start.share:
        if start.unit not in (RUN, length.unit):
            fix = f"use a bare share, which counts the length's {length.unit}"
            raise ConfigError(f"batch: '{start}' depends on the phases themselves; {fix}.")
        start = Amount(start.value * length.value, length.unit)
    with error_context(f"the phase at '{start}'"):
        unit = units.unit(start.unit)
    if not unit.endswith("steps"):
        return start
    needed = counted_optimizers(run) if unit == "steps" else [unit[: -len(" steps")]]
    optimizers = [each for each in run.optimizers if each.name in needed]
    if not optimizers:
        return updates(start.value)
    if not all(map(_ignores_the_data, optimizers)):
        raise NotModelled(
            f"batch: '{start}' counts an optimizer whose rhythm is not in updates; use updates here."
        )
    alone = attrs.evolve(run, optimizers=optimizers, global_step="all", changes=())
    clock = far_clock(
        alone, Layout(Data(), [(AT_ONCE, Batch(1))]), NEVER, 0, None, unit, start.value
    )
    return updates(min(clock.tick(unit, start.value), LIMIT))


def _ignores_the_data(optimizer: Optimizer) -> bool:
    restarts = any(getattr(rule, "per", "run") == "epoch" for rule in optimizer.every.rules)
    return not restarts and all(
        amount.unit == "updates" and not amount.share for amount in cadence_amounts(optimizer.every)
    )


def with_sequence_length(batch: Batch, length: int | None) -> Batch:
    """A resume's new batch keeps the run's sequence length unless it has its own."""
    if batch.sequence_length and not length:
        fix = "give the run's first Batch a sequence_length too"
        raise ConfigError(f"resume(batch={batch!r}): the run so far counted no tokens; {fix}.")
    return attrs.evolve(batch, sequence_length=batch.sequence_length or length)
