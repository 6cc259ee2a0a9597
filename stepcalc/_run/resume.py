"""`resume`: the rest of a Run from a checkpoint, with any changes."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from stepcalc._run import checks as advice
from stepcalc._run.done_events import progress, with_done
from stepcalc._run.planner import RunOrigin, plan_of
from stepcalc._run.resolved import ResolvedRun, resolve_run
from stepcalc.amounts import AmountLike
from stepcalc.errors import ConfigError, NotModelled, short_repr
from stepcalc.model.cadences import Cadence
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batching
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change, Run
from stepcalc.planning.events import When
from stepcalc.planning.plan import Plan, as_plan, assemble, internals
from stepcalc.planning.results import LostWork, Resume


def resume(
    plan: Plan,
    checkpoint: When,
    *,
    batch: Batching | None = None,
    length: AmountLike | None = None,
    lr: float | Curve | Scheduler | Mapping[str, float | Curve | Scheduler] | None = None,
    events: Mapping[str, Cadence | AmountLike] | None = None,
    keep: str = "samples",
) -> Resume:
    """The rest of the run from an event, a Position or an amount, on the same clock.

    A new `batch` goes on at the next unread sample, and keeps the end's place in the data
    (keep="samples") or its number of "updates". A new `length` overrides both, and counts from the
    original start. A new `lr`, or one for each optimizer's name, runs from the resume point;
    otherwise the rate goes on from its value. New `events` add to the run's or replace their
    cadences. They count from the original start, and fire from the resume on.

    >>> plan = sc.plan(sc.Run(data=sc.Data(100), batch=sc.Batch(10), length="2 epochs"))
    >>> [sc.resume(plan, "5 updates", batch=sc.Batch(5), keep=keep).plan.end.updates for keep in ("samples", "updates")]
    [35, 20]
    """
    origin, run = internals(as_plan(plan, "resume")).origin, plan.run
    if run is None or not isinstance(origin, RunOrigin):
        raise ConfigError(
            f"sc.resume needs the plan of a Run; for this one use {origin.resume_with}."
        )
    if checkpoint is None or isinstance(checkpoint, LostWork):
        fix = "pass lost_work(...).checkpoint, and if that is None, nothing was saved yet, so start the run again"
        raise ConfigError(
            f"resume(checkpoint={short_repr(checkpoint)}): that is no event, Position or amount; {fix}."
        )
    resolved = origin.resolved
    stop, done = progress(plan, run, checkpoint)
    at = resolved.clock.updates.first_tick_at(
        stop.updates
    )  # gradients are not saved, so an open window starts again
    before = assemble(
        origin,
        internals(plan).clock,
        with_done(internals(plan).rules, done, at, plan.end.batches),
        internals(plan).lr_schedules,
        at,
        run,
    )
    change = Change(
        at=at, batch=batch, length=length, lr=_rates(lr, run), events=events or {}, keep=keep
    )
    if change.batch == resolved.layout.phase_at(at).batch and resolved.layout.phases[-1].at <= at:
        change = attrs.evolve(change, batch=None)
    rest, new = before, resolved
    if change.batch or change.length or change.lr or change.events:
        if type(origin) is not RunOrigin:
            fix = "resume the plan that they were made from, then ask for them again"
            raise NotModelled(f"a change would move the device calls; {fix}.")
        new = _changed(resolved, change, done)
        rest = plan_of(new, with_done(new.rules, done, at, new.clock.end), at)
    epoch, first_sample = new.layout.place(at)
    width = new.layout.phase_at(at).batch.micro * new.layout.phase_at(at).batch.replicas
    outcome = Resume(
        plan=rest,
        before=before,
        epoch=epoch,
        first_sample=first_sample,
        skip_batches=None if first_sample % width else first_sample // width,
        repeated_samples=stop.samples - before.start.samples,
        unseen_samples=_unseen(resolved, new, at),
    )
    return attrs.evolve(outcome, defects=tuple(advice.resume_findings(new, outcome, change)))


def _changed(resolved: ResolvedRun, change: Change, done: Mapping[str, int]) -> ResolvedRun:
    """The resolved with this change in place of any later ones."""
    run, at = resolved.run, change.at
    kept = [each for each in run.changes if each.at <= at]
    base = (
        resolved if len(kept) == len(run.changes) else resolve_run(attrs.evolve(run, changes=kept))
    )
    new = ResolvedRun(attrs.evolve(run, changes=[*kept, change]), base, change)
    old = {rule.name: rule.ticks.count(at) for rule in base.rules}
    in_order = all(
        rule.ticks.count(at) == old.get(rule.name, 0) >= done.get(rule.name, 0)
        for rule in new.rules
    )
    if not in_order or any(each.done for each in kept if each.at == at):
        new.run = attrs.evolve(run, changes=[*kept, attrs.evolve(change, done=done)])
    return new


def _unseen(old: ResolvedRun, new: ResolvedRun, at: int) -> int:
    """The samples of an interrupted epoch that it would have read, and now does not."""
    epoch, read = old.layout.place(at)
    if not (old.run.data.samples and read):
        return 0
    return max(0, old.layout.real_samples(epoch) - new.layout.real_samples(epoch))


def _rates(lr: object, run: Run) -> Mapping[str, object]:
    if lr is None or isinstance(lr, Mapping):
        return lr or {}
    names = [optimizer.name for optimizer in run.optimizers]
    if len(names) > 1:
        raise ConfigError(
            f"resume(lr={short_repr(lr)}): the run has several optimizers; name one, as in lr={{{names[0]!r}: ...}}."
        )
    return {names[0]: lr}
