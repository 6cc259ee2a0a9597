"""The stage that decides when each batch size starts, from the phases that the user wrote."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import attrs

from stepcalc._run.batches import BatchChange, Layout, RampStep
from stepcalc._run.optimizer_steps import extended_clock, is_step_unit, step_unit
from stepcalc._run.placement import build_layout, continue_layout
from stepcalc.amounts import RUN, Amount, updates
from stepcalc.errors import ConfigError, NotModelled, error_context
from stepcalc.model.batching import Batching, written_phases
from stepcalc.model.cadences import Every, Times, cadence_amounts
from stepcalc.model.data import Batch, Data
from stepcalc.model.optimizers import Optimizer
from stepcalc.model.run import Change, Format1Run, Run, counted_optimizers
from stepcalc.planning.clock import Clock
from stepcalc.planning.epochs import Epochs
from stepcalc.points import ALL, LIMIT, NEVER

_AT_ONCE = Amount(0, "batches")
_SOME_EPOCHS = Epochs([(0, 0)], 1)


@attrs.frozen(kw_only=True, eq=False, repr=False)
class BatchSchedule:
    """The batch sizes of a run.

    Attributes:
        written: All the phases of the last `batch` that the user gave.
        changes: Those that `layout` was last built from. A share is still a share in them, so
            that it can move when the length does.
        replicas: The replicas that a resume has since moved them to, if one has. The batches
            stay as they were written, so that the roundings of several moves do not add up.
        layout: The batches, updates and epochs that they make.
    """

    written: Sequence[BatchChange]
    changes: Sequence[BatchChange]
    replicas: int | None = None
    layout: Layout

    def written_batch_at(self, tick: int) -> Batch:
        """The batch from a tick on, before any move to other replicas. The past is not known."""
        source = self.layout.phase_sources[self.layout.phase_index(tick)]
        return self.changes[source.change].batch_after(source.steps_taken)

    def written_batches(self) -> list[Batch]:
        """The same for every phase since the last change, whether or not the run reaches it."""
        return [batch for change in self.changes for batch in _batches(change)]


def resolve_batches(run: Run, length: Amount) -> BatchSchedule:
    changes = _to_changes(run.batch)
    converted = _in_data_units(run, changes, length)
    layout = build_layout(run.data, converted, format_1=isinstance(run, Format1Run))
    return BatchSchedule(written=changes, changes=changes, layout=layout)


def resume_batches(
    run: Run, change: Change, previous: BatchSchedule, *, length: Amount, goal_moved: bool
) -> BatchSchedule:
    """The batch sizes after a resume. Those before it stay as they were."""
    written = previous.written
    replicas = None
    if change.batch:
        written = changes = _new_phases(change.batch, previous.layout.phase_at(change.at).batch)
    else:
        changes = _changes_from(previous, change.at)
        replicas = change.replicas or previous.replicas
        has_shares = any(map(_has_shares, changes))
        ended_with_flush = previous.layout.counters["updates"].latest(change.at) != change.at
        follows_the_goal = goal_moved and (has_shares or ended_with_flush)
        if not change.replicas and not follows_the_goal:
            return previous
    converted = _in_data_units(run, _on_replicas(changes, replicas), length)
    layout = continue_layout(previous.layout, converted, change.at)
    return BatchSchedule(written=written, changes=changes, replicas=replicas, layout=layout)


def is_in_force(run: Run, change: Change, previous: BatchSchedule, *, length: Amount) -> bool:
    """Whether a resume's batch or replicas only repeat what the run has, in any spelling."""
    if not change.batch:
        to_come = _changes_from(previous, change.at)
        return _on_replicas(to_come, change.replicas) == _on_replicas(to_come, previous.replicas)

    current = previous.layout.phase_at(change.at).batch
    phases = _new_phases(change.batch, current)
    if not any(current in _batches(phase) for phase in phases):
        return False
    # Laying these out again could undo a share that had passed before the length grew.
    if _normalize(phases) == _normalize(_on_replicas(previous.written, previous.replicas)):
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


def _normalize(phases: Sequence[BatchChange]) -> dict[Amount, BatchChange]:
    """The phases in one spelling. Zero is the same in any unit, and a lone ramp is its sizes."""
    if len(phases) == 1:
        (ramp,) = phases
        steps = [BatchChange(after, batch) for after, batch in ramp.ramp_steps]
        phases = [BatchChange(ramp.start, ramp.batch), *steps]
    return {
        phase.start if phase.start.value else _AT_ONCE: phase._replace(start=_AT_ONCE)
        for phase in phases
    }


def _to_changes(batching: Batching) -> list[BatchChange]:
    changes = []
    for start, phase in written_phases(batching):
        if isinstance(phase, Batch):
            changes.append(BatchChange(start, phase))
            continue
        first, *later = (RampStep(after, batch) for after, batch in phase.phases())
        changes.append(BatchChange(start, first.batch, ramp_steps=later))
    return changes


def _new_phases(batching: Batching, current: Batch) -> list[BatchChange]:
    inherit = functools.partial(_with_sequence_length, sequence_length=current.sequence_length)
    return [_with_each_batch(change, inherit) for change in _to_changes(batching)]


def _changes_from(schedule: BatchSchedule, tick: int) -> list[BatchChange]:
    """The batch or the rest of the ramp that is in force at a tick, and the changes to come."""
    layout = schedule.layout
    source = layout.phase_sources[layout.phase_index(tick)]
    under_way = BatchChange(
        _AT_ONCE,
        schedule.written_batch_at(tick),
        ramp_steps=schedule.changes[source.change].ramp_steps[source.steps_taken :],
        ramp_start=source.ramp_start,
    )
    pairs = zip(schedule.changes, layout.change_ticks)
    return [under_way, *(change for change, change_tick in pairs if change_tick > tick)]


def _has_shares(change: BatchChange) -> bool:
    return change.start.share or any(step.after.share for step in change.ramp_steps)


def _batches(change: BatchChange) -> list[Batch]:
    return [change.batch, *(step.batch for step in change.ramp_steps)]


def _with_each_batch(change: BatchChange, convert: Callable[[Batch], Batch]) -> BatchChange:
    steps = [RampStep(after, convert(batch)) for after, batch in change.ramp_steps]
    return change._replace(batch=convert(change.batch), ramp_steps=steps or ())


def _on_replicas(changes: Sequence[BatchChange], replicas: int | None) -> list[BatchChange]:
    """The changes with the accumulation that comes nearest to each global batch size."""

    def move(batch: Batch) -> Batch:
        if replicas is None:
            return batch
        fit = Batch.from_global(
            batch.global_size,
            micro=batch.micro,
            replicas=replicas,
            sequence_length=batch.sequence_length,
        )
        return fit.batch

    return [_with_each_batch(change, move) for change in changes]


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
    """The changes with each amount in batches, updates, samples, tokens or epochs."""
    units = _unit_checker(run, changes[0].batch)
    if run.data.epoch:
        with error_context(f"Data(epoch='{run.data.epoch}')"):
            units.unit(run.data.epoch.unit)

    converted = []
    for change in changes:
        start = _AT_ONCE
        if change.start.value:
            with error_context(f"the phase at '{change.start}'"):
                start = _resolve(change.start, units, length)
        steps = _ramp_steps_in_data_units(run, change._replace(start=start), units, length)
        converted.append(change._replace(start=_in_updates(run, start), ramp_steps=steps))
    return converted


def _ramp_steps_in_data_units(
    run: Run, change: BatchChange, units: Clock, length: Amount
) -> list[RampStep]:
    steps = []
    for after, batch in change.ramp_steps:
        if not after.value:
            steps.append(RampStep(_AT_ONCE, batch))
            continue
        with error_context(f"ramp(over='{change.ramp_steps[-1].after}')"):
            after = _resolve(after, units, length)
        starts_later = change.ramp_start.tick if change.ramp_start else change.start.value
        if starts_later and is_step_unit(after.unit) and _optimizers_in(run, after.unit):
            raise NotModelled(
                f"batch: a ramp that starts after 0 counts '{after.unit}' of optimizers; "
                "give its over in updates."
            )
        steps.append(RampStep(_in_updates(run, after), batch))
    return steps


def _resolve(amount: Amount, units: Clock, length: Amount) -> Amount:
    """An amount that is no share, in a unit that the run counts."""
    if amount.share:
        amount = _share_of_length(amount, length)
    unit = units.unit(amount.unit)
    return amount if unit == amount.unit else Amount(amount.value, unit)


def _unit_checker(run: Run, batch: Batch) -> Clock:
    """A clock that knows which units the run counts, and no more."""
    counters = {"tokens": ALL} if batch.sequence_length else {}
    names = [optimizer.name for optimizer in run.optimizers]
    has_epochs = run.data.samples or run.data.epoch
    return Clock(counters, names, epochs=_SOME_EPOCHS if has_epochs else None, end=0)


def _share_of_length(start: Amount, length: Amount) -> Amount:
    if start.unit not in (RUN, length.unit):
        raise ConfigError(
            "a share in that unit depends on the phases themselves; "
            f"use a bare share, which counts the length's {length.unit}."
        )
    return Amount(start.value * length.value, length.unit)


def _optimizers_in(run: Run, unit: str) -> list[Optimizer]:
    """The optimizers whose steps a unit of steps counts."""
    if unit == "steps":
        names = counted_optimizers(run)
        return [optimizer for optimizer in run.optimizers if optimizer.name in names]
    return [optimizer for optimizer in run.optimizers if step_unit(optimizer.name) == unit]


def _in_updates(run: Run, start: Amount) -> Amount:
    """Turn steps into the update that reaches them, which must not depend on the batch size."""
    unit = start.unit
    if not is_step_unit(unit):
        return start
    optimizers = _optimizers_in(run, unit)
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
