"""`sc.resume`: the rest of a Run from a checkpoint, with any changes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping
from typing import Literal, cast

import attrs

from stepcalc._run.batch_schedule import is_in_force
from stepcalc._run.done_events import find_progress, plan_rest
from stepcalc._run.length import tokens_to_keep
from stepcalc._run.planner import RunOrigin, run_internals
from stepcalc._run.resolved import ResolvedRun, resolve_change, resolve_run
from stepcalc._run.resume_checks import check_resume
from stepcalc.amounts import AmountLike
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.model.batching import BatchingLike
from stepcalc.model.cadences import Cadence
from stepcalc.model.curves import Curve
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change, Run, changes_batch, with_change
from stepcalc.planning.moments import When
from stepcalc.planning.origin import moves_events, resolved_run
from stepcalc.planning.plan import Plan, as_plan, internals
from stepcalc.planning.results import LostWork, Resume, finish_resume


def resume(
    plan: Plan,
    checkpoint: When | None,
    *,
    batch: BatchingLike | None = None,
    length: AmountLike | None = None,
    lr: float | Curve | Scheduler | Mapping[str, float | Curve | Scheduler] | None = None,
    events: Mapping[str, Cadence | AmountLike] | None = None,
    keep: Literal["samples", "updates"] = "samples",
    replicas: int | None = None,
) -> Resume:
    """Plan the rest of a run from a checkpoint, with or without changes.

    Args:
        plan: The plan of the run that saved the checkpoint. It may itself be a resumed one.
        checkpoint: The checkpoint's Event, a Position or an amount. None, which `sc.lost_work`
            gives if nothing was saved yet, is an error.
        batch: A new batch, phases or a ramp. It goes on at the next unread sample, and replaces
            any phases to come. The batch, phases or ramp already in force change nothing.
        length: A new length, counted from the original start. It overrides `keep`.
        lr: A new learning rate or curve, or one for each optimizer's name. It runs from the
            checkpoint. Without one, the learning rate goes on from its value.
        events: Events to add, or new cadences for the run's. They count from the original start,
            and fire from the checkpoint on.
        keep: What a new batch leaves as it is: the place in the data where the run ends
            ("samples"), or its number of "updates". If the length is in tokens and the sequence
            length changes, "samples" keeps the tokens.
        replicas: A new number of replicas for every phase still to come, in place of `batch`.
            Each keeps its micro-batch, and gets the accumulation that keeps its global batch
            size. If none does, it gets the nearest, and `sc.check` says so.

    Returns:
        The rest of the run, whose counters go on from the checkpoint's, and where the data
        loader has to start.

    Raises:
        ConfigError: The checkpoint is not on the plan, the plan is not that of a Run, or the run
            is already past the new length.
        NotModelled: A change would move the plan's device calls.

    Examples:
        >>> import stepcalc as sc
        >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs"))
        >>> sc.resume(plan, "5 updates", batch=sc.Batch(5)).plan.end.updates
        35
        >>> sc.resume(plan, "5 updates", batch=sc.Batch(5), keep="updates").plan.end.updates
        20
        >>> print(sc.resume(plan, "5 updates", replicas=2).plan.batch_at("5 updates"))
        10 x 2 replicas x 1 accumulated = 20 samples
    """
    origin = internals(as_plan(plan, "resume")).origin
    old = resolved_run(origin)
    if old is None:
        raise ConfigError(
            f"sc.resume needs the plan of a Run; for this one use {origin.resume_with}."
        )
    if checkpoint is None or isinstance(checkpoint, LostWork):
        raise ConfigError(
            f"resume(checkpoint={short_repr(checkpoint)}): that is no event, Position or amount; "
            "pass lost_work(...).checkpoint, and if that is None, nothing was saved yet, "
            "so start the run again."
        )

    progress = find_progress(plan, old.run, checkpoint)
    # Gradients are not saved, so an open accumulation window starts again.
    start = old.clock.updates.first_tick_at(progress.position.updates)
    before = plan_rest(internals(plan), old.run, start=start, done=progress.done)

    change = Change(
        at=start,
        batch=batch,
        length=length,
        lr=_lr_by_optimizer(lr, old.run),
        events=events or {},
        keep=keep,
        replicas=replicas,
    )
    base = old
    replaces_later_batch = False
    if _changes_anything(change):
        later = _changes_after(old.run, start)
        base = _without_last_changes(old, len(later))
        replaces_later_batch = changes_batch(change) and any(map(changes_batch, later))
        change = _settle_batch(base, change)

    new = old
    rest = before
    if _changes_anything(change) or replaces_later_batch:
        if moves_events(origin):
            raise NotModelled(
                "a change would move the device calls; "
                "resume the plan that they were made from, then ask for them again."
            )
        new = _apply_change(base, change, progress.done)
        source = cast(RunOrigin, origin).source  # any other origin with a Run moves its events
        rest = plan_rest(run_internals(new, source), new.run, start=start, done=progress.done)

    epoch, first_sample = new.layout.data_position(start)
    new_batch = new.batch_at(start)
    skip_batches, remainder = divmod(first_sample, new_batch.micro * new_batch.replicas)
    result = Resume(
        plan=rest,
        before=before,
        epoch=epoch,
        first_sample=first_sample,
        skip_batches=None if remainder else skip_batches,
        repeated_samples=progress.position.samples - before.start.samples,
        unseen_samples=_unseen_samples(old, new, start),
    )
    checks = functools.partial(check_resume, change=change, old=base, new=new)
    return finish_resume(result, resumed_from=plan, checks=checks)


def _lr_by_optimizer(
    lr: float | Curve | Scheduler | Mapping[str, float | Curve | Scheduler] | None, run: Run
) -> Mapping[str, float | Curve | Scheduler]:
    if lr is None:
        return {}
    if isinstance(lr, Mapping):
        return lr
    name = run.optimizers[0].name
    if len(run.optimizers) > 1:
        raise ConfigError(
            f"resume(lr={short_repr(lr)}): the run has several optimizers; "
            f"name one, as in lr={{{name!r}: ...}}."
        )
    return {name: lr}


def _changes_anything(change: Change) -> bool:
    return bool(changes_batch(change) or change.length or change.lr or change.events)


def _changes_after(run: Run, tick: int) -> list[Change]:
    """The changes that a new one at this tick replaces, the last first."""
    return list(itertools.takewhile(lambda change: change.at > tick, reversed(run.changes)))


def _without_last_changes(resolved: ResolvedRun, count: int) -> ResolvedRun:
    if not count:
        return resolved
    run = resolved.run
    return resolve_run(attrs.evolve(run, changes=run.changes[:-count]))


def _settle_batch(old: ResolvedRun, change: Change) -> Change:
    """The change to record: without a batch that is in force, and with any tokens that it keeps."""
    if not changes_batch(change):
        return change
    if is_in_force(old.run, change, old.batches, length=change.length or old.target.length):
        return attrs.evolve(change, batch=None, replicas=None)
    tokens = tokens_to_keep(change, old.target, layout=old.layout, clock=old.clock)
    if tokens:
        return attrs.evolve(change, length=tokens)
    return change


def _apply_change(old: ResolvedRun, change: Change, done: Mapping[str, int]) -> ResolvedRun:
    """The run with this change after all of its own."""
    run = old.run
    new = resolve_change(with_change(run, change), change, old)

    at_same_tick = itertools.takewhile(lambda other: other.at == change.at, reversed(run.changes))
    already_recorded = any(earlier.done for earlier in at_same_tick)
    if already_recorded or _reorders_events(old, new, done):
        recorded = attrs.evolve(change, done=done)
        return attrs.evolve(new, run=with_change(run, recorded))
    return new


def _reorders_events(old: ResolvedRun, new: ResolvedRun, done: Mapping[str, int]) -> bool:
    """Whether the order of the new run's events no longer says which of them were done."""
    old_counts = {rule.name: rule.ticks.count(new.start) for rule in old.rules}
    for rule in new.rules:
        count = rule.ticks.count(new.start)
        if count != old_counts.get(rule.name, 0):  # the change made one due at its own tick
            return True
        if count < done.get(rule.name, 0):  # the run goes back to the start of a window
            return True
    return False


def _unseen_samples(old: ResolvedRun, new: ResolvedRun, tick: int) -> int:
    """The samples of an interrupted epoch that it would have read, and now does not."""
    epoch, samples_read = old.layout.data_position(tick)
    if not old.run.data.samples or not samples_read:
        return 0
    newly_unread = new.layout.unread(epoch) - old.layout.unread(epoch)
    return max(0, newly_unread) // new.layout.phase_at(tick).sample_size
