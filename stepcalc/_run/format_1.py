"""Which Runs stored in format 1 must keep the rules that they were trained under.

Format 1 placed a part of an epoch differently where a phase changes the batch. That can move the
phases, the end and the events, so a checkpoint would be off the plan, or at another sample.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import attrs

from stepcalc._run.resolved import ResolvedRun, resolve_change, resolve_run
from stepcalc.amounts import Amount
from stepcalc.errors import StepcalcError
from stepcalc.model.cadences import Cadence, Every, cadence_amounts
from stepcalc.model.data import Batch
from stepcalc.model.optimizers import SWA, Scheduler
from stepcalc.model.run import Format1Run, Run

_LR_SAMPLES = 50  # evenly spaced ticks at which two learning rates are compared


def migrate(run: Run) -> Run:
    """The Run itself if today's rules plan it as format 1's did, or else a `Format1Run`."""
    batchings = [run.batch, *(change.batch for change in run.changes if change.batch)]
    if all(isinstance(batching, Batch) for batching in batchings):
        return run

    as_trained = Format1Run(**attrs.asdict(run, recurse=False))
    try:
        stages = zip(_each_stage(as_trained), _each_stage(run))
        is_unchanged = all(itertools.starmap(_is_same_plan, stages))
    except StepcalcError:  # an old resume may be no update of today's plan
        is_unchanged = False
    return run if is_unchanged else as_trained


def comparable(run: Run) -> Run:
    """The Run without what differs between releases when the same code builds and resumes it."""
    length = run.length
    changes = []
    for change in run.changes:
        # Format 1 did not record the tokens that a new sequence length keeps.
        keeps_tokens = change.batch and change.length == length and length.unit == "tokens"
        changes.append(attrs.evolve(change, length=None) if keeps_tokens else change)
        length = change.length or length
    settings = attrs.asdict(run, recurse=False)
    settings["changes"] = changes
    return Run(**settings)


def _each_stage(run: Run) -> Iterator[ResolvedRun]:
    """The run as it first was, and after each of its changes."""
    resolved = resolve_run(attrs.evolve(run, changes=()))
    yield resolved
    for change in run.changes:
        resolved = resolve_change(run, change, resolved)
        yield resolved


def _is_same_plan(old: ResolvedRun, new: ResolvedRun) -> bool:
    """In doubt the answer is no, since the old rules are always safe for an old run."""
    if old.clock.end != new.clock.end or _phases(old) != _phases(new):
        return False
    old_epochs = old.layout.epochs
    new_epochs = new.layout.epochs
    if not old_epochs or not new_epochs or old_epochs.breakpoints == new_epochs.breakpoints:
        return True
    if _has_events_inside_epochs(new):
        return False

    # A curve over the epochs differs most where their pace changes.
    end = new.clock.end
    ticks = [tick for tick, _ in new_epochs.breakpoints if tick < end]
    ticks += range(0, end, end // _LR_SAMPLES + 1)
    return _lrs_at(old, ticks) == _lrs_at(new, ticks)


def _phases(resolved: ResolvedRun) -> list[tuple[int, Batch]]:
    return [(phase.at, phase.batch) for phase in resolved.layout.phases]


def _lrs_at(resolved: ResolvedRun, ticks: list[int]) -> list[float]:
    schedules = resolved.lr_schedules().values()
    return [schedule.lr_at(tick) for schedule in schedules for tick in ticks]


def _has_events_inside_epochs(resolved: ResolvedRun) -> bool:
    """Whether any event may be due at a part of an epoch."""
    cadences = list(resolved.cadences.values())
    for lr in resolved.lrs.values():
        cadences.append(lr.optimizer.every)
        if isinstance(lr.source, Scheduler) and lr.source.every:
            cadences.append(lr.source.every)
        if lr.optimizer.swa and _swa_is_inside_epochs(lr.optimizer.swa):
            return True
    return any(map(_is_inside_epochs, cadences))


def _swa_is_inside_epochs(swa: SWA) -> bool:
    cadences = [swa.every if isinstance(swa.every, Cadence) else Every(swa.every)]
    if isinstance(swa.lr, Scheduler) and swa.lr.every:
        cadences.append(swa.lr.every)
    return _is_part_of_an_epoch(swa.start) or any(map(_is_inside_epochs, cadences))


def _is_inside_epochs(cadence: Cadence) -> bool:
    if any(map(_is_part_of_an_epoch, cadence_amounts(cadence))):
        return True
    # Whole epochs that count from a start in another unit fall inside epochs too.
    periodic = [rule for rule in cadence.rules if isinstance(rule, Every)]
    starts = [rule.start for rule in periodic if rule.amount.unit == "epochs"]
    return any(start and start.value and start.unit != "epochs" for start in starts)


def _is_part_of_an_epoch(amount: Amount) -> bool:
    return amount.unit == "epochs" and (amount.share or amount.value.denominator != 1)
