"""The stage that decides when each batch size starts, from the phases that the user wrote."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from stepcalc._run.batches import BatchChange, Layout, build_layout, continue_layout
from stepcalc._run.optimizer_steps import extended_clock, is_step_unit, step_unit
from stepcalc.amounts import RUN, Amount, updates
from stepcalc.errors import ConfigError, NotModelled, error_context
from stepcalc.model.cadences import Every, Times, cadence_amounts
from stepcalc.model.data import Batch, Batching, Data, batch_phases
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Change, Format1Run, Run, counted_optimizers
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Epochs
from stepcalc.points import ALL, LIMIT, NEVER

_AT_ONCE = Amount(0, "batches")
_SOME_EPOCHS = Epochs([(0, 0)], 1)


@attrs.frozen(kw_only=True, eq=False)
class BatchSchedule:
    """The batch sizes of a run.

    Attributes:
        written: All the phases of the last `batch` that the user gave.
        changes: Those that `layout` was last built from. A share is still a share in them, so
            that it can move when the length does.
        layout: The batches, updates and epochs that they make.
    """

    written: Sequence[BatchChange]
    changes: Sequence[BatchChange]
    layout: Layout


def resolve_batches(run: Run, length: Amount) -> BatchSchedule:
    changes = [BatchChange(start, batch) for start, batch in batch_phases(run.batch)]
    converted = _in_data_units(run, changes, length)
    layout = build_layout(run.data, converted, format_1=isinstance(run, Format1Run))
    return BatchSchedule(written=changes, changes=changes, layout=layout)


def resume_batches(
    run: Run, change: Change, previous: BatchSchedule, *, length: Amount, goal_moved: bool
) -> BatchSchedule:
    """The batch sizes after a resume. Those before it stay as they were."""
    current = previous.layout.phase_at(change.at).batch
    written = previous.written
    if change.batch:
        written = changes = _new_phases(change.batch, current)
    else:
        changes = [BatchChange(_AT_ONCE, current), *_changes_after(previous, change.at)]
        has_shares = any(start.share for start, _ in changes)
        ended_with_flush = previous.layout.counters["updates"].latest(change.at) != change.at
        if not goal_moved or not (has_shares or ended_with_flush):
            return previous
    layout = continue_layout(previous.layout, _in_data_units(run, changes, length), change.at)
    return BatchSchedule(written=written, changes=changes, layout=layout)


def is_in_force(run: Run, change: Change, previous: BatchSchedule, *, length: Amount) -> bool:
    """Whether a resume's batch only repeats the phases that the run has, however it is spelled."""
    assert change.batch
    current = previous.layout.phase_at(change.at).batch
    phases = _new_phases(change.batch, current)
    if all(phase.batch != current for phase in phases):
        return False
    # Laying these out again could undo a share that had passed before the length grew.
    if _normalize(phases) == _normalize(previous.written):
        return True

    without_batch = attrs.evolve(change, batch=None)
    goal_moved = change.length is not None
    kept = resume_batches(run, without_batch, previous, length=length, goal_moved=goal_moved)
    replaced = resume_batches(run, change, previous, length=length, goal_moved=goal_moved)
    return _future(kept.layout, change.at) == _future(replaced.layout, change.at)


def _future(layout: Layout, tick: int) -> tuple[object, ...]:
    """All that decides the batches after a tick."""
    to_come = [(phase.at, phase.batch) for phase in layout.phases_to_come(tick)]
    return layout.data_position(tick), layout.phase_at(tick).batch, to_come


def _normalize(phases: Sequence[BatchChange]) -> dict[Amount, Batch]:
    """Zero is the same in any unit."""
    return {start if start.value else _AT_ONCE: batch for start, batch in phases}


def _new_phases(batching: Batching, current: Batch) -> list[BatchChange]:
    return [
        BatchChange(start, _with_sequence_length(batch, current.sequence_length))
        for start, batch in batch_phases(batching)
    ]


def _changes_after(schedule: BatchSchedule, tick: int) -> list[BatchChange]:
    pairs = zip(schedule.changes, schedule.layout.change_ticks)
    return [change for change, change_tick in pairs if change_tick > tick]


def _with_sequence_length(batch: Batch, sequence_length: int | None) -> Batch:
    """A resume's new batch keeps the run's sequence length unless it has one itself."""
    if not batch.sequence_length:
        return attrs.evolve(batch, sequence_length=sequence_length)
    if not sequence_length:
        raise ConfigError(
            f"resume(batch={batch!r}): the run so far counted no tokens; "
            "give the run's first Batch a sequence_length too."
        )
    return batch


def _in_data_units(run: Run, changes: Sequence[BatchChange], length: Amount) -> list[BatchChange]:
    """The changes with each start in batches, updates, samples, tokens or epochs."""
    units = _unit_checker(run, changes[0].batch)
    if run.data.epoch:
        with error_context(f"Data(epoch='{run.data.epoch}')"):
            units.unit(run.data.epoch.unit)

    converted = []
    for start, batch in changes:
        if not start.value:
            converted.append(BatchChange(_AT_ONCE, batch))
            continue
        if start.share:
            start = _share_of_length(start, length)
        with error_context(f"the phase at '{start}'"):
            unit = units.unit(start.unit)
        if is_step_unit(unit):
            start = _steps_to_updates(run, start, unit)
        converted.append(BatchChange(start, batch))
    return converted


def _unit_checker(run: Run, batch: Batch) -> Clock:
    """A clock that knows which units the run counts, and no more."""
    counters = {"tokens": ALL} if batch.sequence_length else {}
    names = [optimizer.name for optimizer in run.optimizers]
    has_epochs = run.data.samples or run.data.epoch
    return Clock(counters, names, epochs=_SOME_EPOCHS if has_epochs else None, end=0)


def _share_of_length(start: Amount, length: Amount) -> Amount:
    if start.unit not in (RUN, length.unit):
        raise ConfigError(
            f"batch: '{start}' depends on the phases themselves; "
            f"use a bare share, which counts the length's {length.unit}."
        )
    return Amount(start.value * length.value, length.unit)


def _steps_to_updates(run: Run, start: Amount, unit: str) -> Amount:
    """The update that reaches a number of steps, which must not depend on the batch size."""
    if unit == "steps":
        names = counted_optimizers(run)
        optimizers = [optimizer for optimizer in run.optimizers if optimizer.name in names]
    else:
        optimizers = [
            optimizer for optimizer in run.optimizers if step_unit(optimizer.name) == unit
        ]
    if not optimizers:  # global_step counts updates
        return updates(start.value)
    if not all(map(_steps_by_updates_alone, optimizers)):
        raise NotModelled(
            f"batch: '{start}' counts an optimizer whose step frequency is not in updates; "
            "use updates here."
        )

    # Count their steps in a run whose every tick is an update.
    clock = extended_clock(
        attrs.evolve(run, optimizers=optimizers, global_step="all", changes=()),
        build_layout(Data(), [BatchChange(_AT_ONCE, Batch(1))]),
        unit=unit,
        value=start.value,
        end=NEVER,
    )
    return updates(min(clock.tick(unit, start.value), LIMIT))


def _steps_by_updates_alone(optimizer: Optimizer) -> bool:
    for rule in optimizer.every.rules:
        if isinstance(rule, (Every, Times)) and rule.per == "epoch":
            return False
    amounts = cadence_amounts(optimizer.every)
    return all(amount.unit == "updates" and not amount.share for amount in amounts)
