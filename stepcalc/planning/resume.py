"""`resume`: the rest of a Run from a checkpoint, with any changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from stepcalc.amounts import AmountLike
from stepcalc.errors import ConfigError, NotModelled, brief
from stepcalc.model.cadences import Cadence
from stepcalc.model.curves import Curve
from stepcalc.model.data import Batching
from stepcalc.model.optimizers import Scheduler
from stepcalc.model.run import Change, Run
from stepcalc.planning import advice
from stepcalc.planning.clock import Position
from stepcalc.planning.course import Course, course_of
from stepcalc.planning.disk import LostWork
from stepcalc.planning.events import Event, Rule, When, tick_of
from stepcalc.planning.outcome import Resume
from stepcalc.planning.plan import Plan, assemble, rules_after
from stepcalc.planning.runs import RunOrigin, plan_of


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
    if not isinstance(plan, Plan):
        raise ConfigError(f"resume(plan={brief(plan)}): that is not a Plan; pass sc.plan(run), or a Resume's .plan.")
    origin, run = plan._origin, plan.run
    if run is None or not isinstance(origin, RunOrigin):
        raise ConfigError(f"sc.resume needs the plan of a Run; for this one use {origin.resume_with}.")
    if checkpoint is None or isinstance(checkpoint, LostWork):
        fix = "pass lost_work(...).checkpoint, and if that is None, nothing was saved yet, so start the run again"
        raise ConfigError(f"resume(checkpoint={brief(checkpoint)}): that is no event, Position or amount; {fix}.")
    course = origin.course
    tick, rules = _progress(plan, course, checkpoint)
    at = int(course.clock.updates.latest(tick))  # gradients are not saved, so an open window starts again
    before = assemble(origin, plan._clock, rules, plan._rates, at, run)
    change = Change(at=at, batch=batch, length=length, lr=_rates(lr, run), events=events or {}, keep=keep)
    if change.batch == course.layout.phase_at(at).batch and course.layout.phases[-1].at <= at:
        change = attrs.evolve(change, batch=None)
    rest, new = before, course
    if change.batch or change.length or change.lr or change.events:
        if type(origin) is not RunOrigin:
            fix = "resume the plan that they were made from, then ask for them again"
            raise NotModelled(f"a change would move the device calls; {fix}.")
        kept = [each for each in run.changes if each.at <= at]
        base = course if len(kept) == len(run.changes) else course_of(attrs.evolve(run, changes=kept))
        new = Course(attrs.evolve(run, changes=[*kept, change]), base, change)
        rest = plan_of(new, _done_as(rules, new, inside=tick > at), at)
    epoch, first_sample = new.layout.place(at)
    width = new.layout.phase_at(at).batch.micro * new.layout.phase_at(at).batch.replicas
    outcome = Resume(
        plan=rest,
        before=before,
        epoch=epoch,
        first_sample=first_sample,
        skip_batches=None if first_sample % width else first_sample // width,
        repeated_samples=plan._clock.position(tick).samples - before.start.samples,
        unseen_samples=_unseen(course, new, at),
    )
    return attrs.evolve(outcome, defects=tuple(advice.resume_findings(new, outcome, change)))


def _unseen(old: Course, new: Course, at: int) -> int:
    """The samples of an interrupted epoch that it would have read, and now does not."""
    epoch, read = old.layout.place(at)
    if not (old.run.data.samples and read):
        return 0
    return max(0, old.layout.real_samples(epoch) - new.layout.real_samples(epoch))


def _progress(plan: Plan, course: Course, checkpoint: When) -> tuple[int, Sequence[Rule]]:
    """The checkpoint's tick, and the plan's rules with what had happened by then marked as done."""
    tick = checkpoint.batches if isinstance(checkpoint, Position) else tick_of(checkpoint, plan._clock)
    # A change can make more fall due at its own tick, all of it after a checkpoint from before the change.
    position, counts = course.joints.get(tick, (None, {}))
    if checkpoint == position != plan._clock.position(tick):
        return tick, [attrs.evolve(rule, done=counts.get(rule.name, 0)) for rule in plan._rules]
    rules = rules_after(plan, checkpoint)
    if isinstance(checkpoint, Event) and not counts:
        return tick, rules
    if isinstance(checkpoint, Event) and checkpoint.index < counts.get(checkpoint.name, 0):
        return tick, [attrs.evolve(rule, done=min(rule.done, counts.get(rule.name, 0))) for rule in rules]
    # What this plan already skips, at its start or inside its first window, stays done.
    skipped = [own.done if tick >= plan.start.batches else 0 for own in plan._rules]
    return tick, [attrs.evolve(rule, done=max(rule.done, n)) for rule, n in zip(rules, skipped)]


def _done_as(rules: Sequence[Rule], course: Course, *, inside: bool) -> list[Rule]:
    """The new course's rules, with as many events of each name done as before, if it has that many."""
    done = {rule.name: rule.done for rule in rules}
    most = {rule.name: rule.ticks.count(course.clock.end) for rule in course.rules} if inside else done
    return [attrs.evolve(rule, done=min(done.get(rule.name, 0), most.get(rule.name, 0))) for rule in course.rules]


def _rates(lr: object, run: Run) -> Mapping[str, object]:
    if lr is None or isinstance(lr, Mapping):
        return lr or {}
    names = [optimizer.name for optimizer in run.optimizers]
    if len(names) > 1:
        raise ConfigError(
            f"resume(lr={brief(lr)}): the run has several optimizers; name one, as in lr={{{names[0]!r}: ...}}."
        )
    return {names[0]: lr}
